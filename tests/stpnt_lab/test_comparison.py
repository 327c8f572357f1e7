from pathlib import Path

import numpy as np
import pytest

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.cli import main
from stpnt_lab.inspection.alignment import Alignment
from tasks.tokenizer import fit_tokenizer

TEXT = "apple apple\ndwarf brick\n" * 3


def test_pieces_end_where_all_tokenizers_agree():
    known = ["né  à\nné"]
    word, char, bpe = (fit_tokenizer(kind, known, 256) for kind in ("word", "char", "bpe"))
    found = Alignment.of_text(" né  à\nén né  ", [word, char, bpe])
    assert found.pieces == [" né", "  à", "\n", "én", " né  "]
    counts = [np.diff(bounds).tolist() for bounds in found.bounds]
    assert counts == [[1] * 5, [3, 3, 1, 2, 5], [4, 4, 1, 3, 6]]
    assert found.is_known.tolist() == [True, True, True, False, True]
    assert Alignment.of_text("né", [char, bpe]).bounds[1].tolist() == [0, 1, 3]  # é is two bytes


def test_the_largest_differences_are_those_of_the_runs_own_losses(train, trained_run):
    other = train("model.layers=[gru]", out="gru")
    found = stpnt_lab.compare([trained_run, other], TEXT)
    first, second = (stpnt_lab.load(run).trace(TEXT).losses.numpy() for run in (trained_run, other))
    gaps, top = np.abs(first - second), found.differences.iloc[0]
    assert (top["position"], top["text"]) == (gaps.argmax(), TEXT[gaps.argmax()])
    assert TEXT[: gaps.argmax()].endswith(top["before"])
    np.testing.assert_allclose(found.differences["difference"], np.sort(gaps)[::-1], atol=1e-5)
    spaces = found.by_text.set_index("text").loc[" "]
    assert spaces["loss of gru"] == pytest.approx(second[5::12].sum())
    assert f"gru {second.mean():.4f}" in found.summary()[0]


def test_runs_with_different_tokenizers(train, trained_run):
    words = train("task.tokenizer=word", out="words")
    text = "apple apple\ncab dwarf\n"
    found = stpnt_lab.compare([words, trained_run], text)
    by_word, by_letter = (stpnt_lab.load(x).trace(text)[1].numpy() for x in (words, trained_run))
    assert list(found.losses.index) == ["apple", " apple", "\n", "cab", " dwarf", "\n"]
    assert found.losses.iloc[1].tolist() == pytest.approx([by_word[1], by_letter[5:11].sum()])
    assert found.losses.loc["cab"].isna().all() and "cab" not in set(found.differences["text"])
    bits = (by_word.sum() - by_word[3]) / np.log(2) / len(text.replace("cab", ""))
    assert f"words {bits:.4f}" in found.summary()[0]
    assert "on the 5 pieces that every run knows" in found.summary()[0]
    assert "favours words, for which spaces cost nothing" in " ".join(found.summary())
    assert "1 of 6 pieces hold a token that some run does not know" in " ".join(found.summary())

    with pytest.raises(SystemExit, match="0"):
        main(["inspect", "words", str(trained_run.folder), "--tokens", "48", "--start", "3"])
    folder = Path("words/figures/compare-validation")
    assert f"validation split of {trained_run.folder.name}" in (folder / "text.html").read_text()
    assert (folder / "comparison.png").is_file() and (folder / "differences.csv").is_file()


def test_toy_runs_of_other_seeds_read_the_same_examples():
    quick = ["train.max_steps=1", "task.test_examples=10", "task.valid_examples=10"]
    runs = [stpnt_lab.train("art", [*quick, f"seed={n}"], f"{n}/run") for n in (1, 2)]
    found = stpnt_lab.compare(runs, figures="none")
    assert list(found.runs) == ["1/run", "2/run"]
    assert found.runs["2/run"].tokens == stpnt_lab.inspect(runs[0]).tokens
    alone = stpnt_lab.inspect(runs[1], "".join(found.runs["2/run"].tokens))
    assert (found.runs["2/run"].untrained["0.write"] == alone.untrained["0.write"]).all()
    assert found.save("out").is_file()


def test_it_takes_two_different_runs(trained_run):
    with pytest.raises(UserError, match="two or more"):
        stpnt_lab.compare([trained_run])
    with pytest.raises(UserError, match="twice"):
        stpnt_lab.compare([trained_run, trained_run.folder])

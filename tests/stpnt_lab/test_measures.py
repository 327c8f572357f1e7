"""Bits per byte, word perplexity, sliding windows and loss by position, through whole commands."""

import json
import math
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stpnt_lab
from stpnt_lab import UserError, text_files
from stpnt_lab.cli import main
from stpnt_lab.experiments.text import hub_datasets
from stpnt_lab.experiments.text.corpus import load_corpus
from stpnt_lab.experiments.text.settings import TextSettings
from tasks.text_size import measure
from tasks.tokenizer import fit_tokenizer

BYTES = fit_tokenizer("bpe", ["ab é"], 258)


def words_in(text):
    return len(re.split(r"\s+", text))


def load(**settings):
    return load_corpus(TextSettings(**settings))


def documents_of(corpus, split):
    return ["".join(pieces) for pieces in corpus.texts[split].read()]


@given(st.lists(st.lists(st.text("aé日 \n\u2003"))))
def test_bytes_and_words_are_counted_as_the_harness_counts_them(documents):
    size, texts = measure(documents, BYTES), list(map("".join, documents))
    assert size.bytes == sum(len(text.encode()) for text in texts)
    assert size.words == sum(map(words_in, texts))
    assert size.lossless


@pytest.mark.parametrize(
    ("kind", "text", "lossless", "lost_words"),
    [
        ("char", "ab  b\n", True, 0),
        ("char", "ab az z\n", False, 2),
        ("word", "ab  b\n", False, 0),
        ("word", "ab zebra <unk> b\n", False, 1),
    ],
)
def test_what_a_tokenizer_loses_is_found(kind, text, lossless, lost_words):
    size = measure([[text]], fit_tokenizer(kind, ["ab b\n"]))
    assert (size.bytes, size.lossless, size.lost_words) == (len(text), lossless, lost_words)


def test_scores_are_divided_by_the_size_of_the_original_text(train, capsys):
    for split, text in {"train": "ab cd\n" * 99, "valid": "cd", "test": "ab naïveté cd"}.items():
        Path(f"{split}.txt").write_text(text, "utf-8")
    run = train("task.path=./*.txt", "task.tokenizer=word", "train.max_steps=1")
    for scores in run.results["test"], stpnt_lab.evaluate(run, file="test.txt")["text"]:
        assert scores["bits_per_byte"] == pytest.approx(3 * scores["bits_per_token"] / 15)
        assert scores["word_perplexity"] == pytest.approx(scores["perplexity"])
        assert scores["lost_share"] == 1 / 3
    with pytest.raises(SystemExit):
        main(["evaluate", str(run.folder)])
    assert "15 bytes; not comparable, as the tokens lose 33.3% of" in capsys.readouterr().out
    table = stpnt_lab.report(run).with_name("test-measures.md").read_text("utf-8")
    assert "word (not comparable, as the tokens lose 33.3% of the words)" in table


def test_a_table_says_which_cache_a_row_used(train):
    run = train("eval.cache=8", "train.max_steps=1")
    table = stpnt_lab.report(run).with_name("test.tex").read_text("utf-8")
    assert "run {[}neural cache of 8{]} &" in table


def test_a_limit_on_tokens_limits_the_text_that_is_measured(monkeypatch):
    monkeypatch.setattr(text_files, "PIECE", 200)
    Path("train.txt").write_text("one two\n" * 20)
    Path("test.txt").write_text("one  three\n" * 200)
    corpus = load(path="./*.txt", tokenizer="word", test_tokens=302)
    assert documents_of(corpus, "test") == ["one  three\n" * 100 + "one  three"]
    assert (corpus.sizes["test"].bytes, corpus.sizes["test"].lost_words) == (1110, 101)


@pytest.mark.parametrize("tokenizer", ["bpe", "word"])
@pytest.mark.parametrize("limit", [None, 25])
def test_held_out_documents_are_kept_as_they_were_written(tokenizer, limit):
    rows = [f"row  {n} is\tnäive {n * n}" for n in range(120)]
    Path("a.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    corpus = load(path="a.jsonl", tokenizer=tokenizer, test_tokens=limit)
    *whole, last = documents_of(corpus, "test")
    assert whole and set(whole) <= set(rows)
    assert any(row.startswith(last) if limit else row == last for row in rows)
    again = corpus.texts["test"].tokens(corpus.tokenizer)[:limit]
    assert again.tolist() == corpus.splits["test"].tolist()
    assert corpus.sizes["test"].bytes == len("".join([*whole, last]).encode())
    assert corpus.sizes["test"].lossless == (tokenizer == "bpe")


def test_a_sliding_window_gives_every_token_the_context_that_it_needs(trained_run):
    """Each line says a word twice, so 12 characters are enough."""
    apart = stpnt_lab.evaluate(trained_run, ["eval.carry_state=false", "eval.length=20"])
    sliding = stpnt_lab.evaluate(trained_run, ["eval.length=20", "eval.stride=4"])
    assert sliding["protocol"].items() >= {"stride": 4, "carry_state": False}.items()
    assert sliding["test"]["tokens"] == apart["test"]["tokens"]
    assert sliding["test"]["loss"] == pytest.approx(math.log(4) / 12, rel=0.3)
    assert apart["test"]["loss"] > 1.5 * sliding["test"]["loss"]
    assert apart["test"]["loss_at_1_to_1"] > 2 * apart["test"]["loss_at_9_to_16"]


@pytest.mark.parametrize("other", ["eval.carry_state=true", "eval.length=3"])
def test_a_stride_that_cannot_be_is_refused(trained_run, other):
    with pytest.raises(UserError, match=r"eval\.stride"):
        stpnt_lab.evaluate(trained_run, ["eval.stride=4", other])


@pytest.mark.parametrize("name", ["wikitext-2-raw", "wikitext-103", "wikitext-103-raw"])
def test_wikitext_is_the_same_text_from_the_hub_as_from_its_files(name, monkeypatch, capsys):
    import datasets

    def load_dataset(*dataset, streaming):
        assert dataset == ("Salesforce/wikitext", f"{name}-v1")
        rows = datasets.Dataset.from_dict({"text": ["", " = A = \n", "", " b c \n"]})
        return dict.fromkeys(["train", "validation", "test"], rows.to_iterable_dataset(2))

    monkeypatch.setenv("STPNT_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(hub_datasets, "_reach_hub", lambda: None)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    downloaded = load(corpus=name)

    Path(name).mkdir()
    for split in ("train", "valid", "test"):
        suffix = "raw" if name.endswith("raw") else "tokens"
        Path(name, f"wiki.{split}.{suffix}").write_text(" \n = A = \n \n b c \n")
    monkeypatch.setenv("STPNT_DATA", ".")
    assert load(corpus=name).fingerprint == downloaded.fingerprint
    assert f"wiki.test.{suffix} is not the usual test text of {name}" in capsys.readouterr().err


@pytest.mark.realdata
def test_wikitext_2_loses_only_white_space_to_its_own_vocabulary(capsys):
    size = load(corpus="wikitext-2", tokenizer="word").sizes["test"]
    assert (size.bytes, size.words, size.lost_words) == (1_256_449, 241_211 + 2, 0)
    assert "usual" not in capsys.readouterr().err

"""A pretrained model of transformers, scored on a run's text and shown in its report."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tokenizers
import torch
import transformers

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.cli import main
from tasks.tokenizer import fit_tokenizer

POSITIONS = 32


@pytest.fixture(scope="module")
def gpt2(text_file, tmp_path_factory):
    """A tiny one with large random weights, so that its context matters."""
    folder = tmp_path_factory.mktemp("gpt2")
    fitted = fit_tokenizer("bpe", [text_file.read_text()], 266, for_documents=True)
    inner = tokenizers.Tokenizer.from_str(fitted.saved)
    transformers.TokenizersBackend(
        tokenizer_object=inner, eos_token="<|endoftext|>"
    ).save_pretrained(folder)
    sizes = {"n_positions": POSITIONS, "n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 266}
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        **sizes, initializer_range=0.5, bos_token_id=265, eos_token_id=265
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def plain_loop(folder, text, length, stride, ended=False):
    """The total loss, by transformers alone."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    end = [tokenizer.eos_token_id]
    ids = torch.tensor([end + tokenizer(text).input_ids + (end if ended else [])])
    total, begin, done = 0.0, 0, 1
    while done < ids.shape[1]:
        window = ids[:, begin : begin + length + 1]
        logits = model(window[:, :-1]).logits[0].log_softmax(-1)
        total -= logits.gather(1, window[0, 1:, None])[done - begin - 1 :].sum().item()
        done, begin = begin + window.shape[1], begin + stride
    return total


def stpnt(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 0


@pytest.mark.parametrize(
    ("overrides", "length", "stride"),
    [
        ([], POSITIONS, 16),
        (["eval.carry_state=false"], 24, 24),
        (["eval.length=9", "eval.stride=4"], 9, 4),
    ],
)
def test_it_scores_the_runs_test_text_as_a_plain_loop_does(
    gpt2, trained_run, text_file, overrides, length, stride
):
    scores = stpnt_lab.evaluate_pretrained(gpt2, trained_run, overrides, split="test")["test"]
    text = text_file.read_text()[-1200:]
    assert scores["bytes"] == trained_run.results["test"]["bytes"] == len(text)
    wanted = plain_loop(gpt2, text, length, stride) / math.log(2) / len(text)
    assert scores["bits_per_byte"] == pytest.approx(wanted, rel=1e-5)


def test_each_document_is_read_alone(gpt2, config):
    texts = {"train": ["apple brick"], "valid": ["a"], "test": ["apple apple", "brick", "cloud é"]}
    for split, rows in texts.items():
        Path(f"{split}.jsonl").write_text("\n".join(json.dumps({"text": x}) for x in rows))
    scores = stpnt_lab.evaluate_pretrained(gpt2, config, ["task.path=./*.jsonl"])["test"]
    wanted = sum(plain_loop(gpt2, text, POSITIONS, 1, ended=True) for text in texts["test"])
    assert scores["loss"] * scores["tokens"] == pytest.approx(wanted, rel=1e-5)


def test_saved_scores_are_rows_of_the_report(gpt2, trained_run, capsys):
    shutil.copytree(trained_run, "run")
    for size in (1, 2):  # a repeat is not another seed
        windows = "eval.carry_state=false", "eval.length=12", f"eval.batch_size={size}"
        stpnt("evaluate", "run", *windows, "--save")
        stpnt("evaluate", "run", *windows, "--save", "--model", gpt2)
    stpnt("evaluate", "run", "eval.cache=8", "--save", "--split", "valid")
    assert "9 to 12" in capsys.readouterr().out
    stpnt("report", "run")
    assert "(pretrained)" in capsys.readouterr().out

    table = pd.read_csv("run/report/test-measures.csv").query("measure == 'bits_per_byte'")
    run = stpnt_lab.Run("run")
    scored = run.results, run.evaluations[1], run.pretrained_scores[1]
    assert list(table["mean"]) == pytest.approx([x["test"]["bits_per_byte"] for x in scored])
    assert list(table["protocol"]) == ["carried", "reset every 12", "reset every 12"]
    assert list(table["seeds"]) == [1, 1, 1]
    assert "carried, neural cache of 8" in Path("run/report/valid-measures.md").read_text("utf-8")
    lengths = pd.read_csv("run/report/test-lengths.csv").set_index("column")["seeds"]
    assert lengths.to_dict() == {"reset every 12": 1, "carried, neural cache of 8": 0}
    positions = pd.read_csv("run/report/test-positions.csv").query("row == '9 to 12'")
    assert list(positions["mean"]) == pytest.approx(
        [x["test"]["loss_at_9_to_12"] for x in scored[1:]]
    )
    assert Path("run/report/by-position.png").is_file()


def test_scores_on_other_text_are_not_saved(trained_run, text_file, capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", str(trained_run.folder), "--text", str(text_file), "--save"])
    assert "the run's own text" in capsys.readouterr().err
    assert trained_run.evaluations == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.length=33"], "at most 32"),
        (["eval.carry_state=true"], "cannot carry"),
        (["eval.cache=8"], "eval.cache"),
    ],
)
def test_a_protocol_that_it_cannot_follow_is_refused(gpt2, trained_run, overrides, message):
    with pytest.raises(UserError, match=message):
        stpnt_lab.evaluate_pretrained(gpt2, trained_run, overrides)


@pytest.mark.parametrize(
    ("kind", "message"), [("BertForMaskedLM", "sees the"), ("BertModel", "no weights")]
)
def test_a_model_that_does_not_predict_the_next_token_is_refused(gpt2, trained_run, kind, message):
    shutil.copytree(gpt2, "bert")
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.BertConfig(vocab_size=266, initializer_range=0.2, **sizes)
    getattr(transformers, kind)(config).save_pretrained("bert")
    with pytest.raises(UserError, match=message):
        stpnt_lab.evaluate_pretrained("bert", trained_run)


def test_a_models_own_code_is_not_run_even_if_the_runs_is_trusted(trained_run):
    stpnt("export", trained_run.folder, "model")
    Path("model/modeling_stpnt.py").write_text("open('ran', 'w').close()")
    with pytest.raises(UserError, match="no code of its own"):
        stpnt_lab.evaluate_pretrained("model", trained_run, trust_code=True)
    assert not Path("ran").exists()

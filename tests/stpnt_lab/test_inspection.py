import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import stpnt_lab
from stpnt_lab import UserError
from stpnt_lab.inspection import measures

TEXT = "apple apple\ndwarf dwarf\n" * 10


def test_the_window_is_the_weighted_mean_age():
    decay, write = torch.rand(70, 2, 3), torch.rand(70, 2, 3)
    decay[30] = 0
    for t, got in enumerate(measures.mean_age(decay, write)):
        weights = torch.stack([write[j] * decay[j + 1 : t + 1].prod(0) for j in range(t + 1)])
        wanted = (torch.arange(t, -1, -1)[:, None] * weights.sum(2)).sum(0) / weights.sum((0, 2))
        torch.testing.assert_close(got, wanted)


def test_the_window_of_steady_gates_and_after_a_reset():
    trace = {"0.decay": torch.tensor([[0.9, 1.0]]).repeat(400, 1), "0.write": torch.ones(400, 2)}
    window = measures.measures(trace, reset_every=300)["0.window"]
    assert window[299].tolist() == pytest.approx([0.9 / (1 - 0.9), 299 / 2], rel=1e-4)
    assert window[300].tolist() == [0, 0]


def test_article_starts_skip_section_titles_and_table_keys():
    lines = [
        "\n",
        "\n",
        "=",
        "A",
        "=",
        "\n",
        "\n",
        "=",
        "=",
        "B",
        "=",
        "=",
        "\n",
        "\n",
        "x",
        "\n",
        "=",
        "Goals",
        ";",
        "A",
        "=",
        "\n",
        "\n",
    ]
    tokens = [" x"] * 30 + [word if word == "\n" else f" {word}" for word in lines] + [" x"] * 50
    assert measures.article_starts(tokens).tolist() == [32]


def test_token_means():
    arrays = {"0.decay": np.array([[0.2, 1.0], [0.9, 0.9], [0.4, 1.0]])}
    means = measures.token_means(["a", "b", "a"], arrays, min_count=2)
    assert set(means["token"]) == {"a"}
    assert means.set_index("head")["mean"].to_dict() == pytest.approx(
        {"mean": 0.65, "0": 0.3, "1": 1}
    )


def test_arrays_are_the_models_own_and_freezing_costs(trained_run):
    found = stpnt_lab.inspect(trained_run, TEXT, device="cpu")
    tokens, losses, trace = stpnt_lab.load(trained_run, "cpu").trace(TEXT)
    assert found.tokens == tokens
    np.testing.assert_array_equal(found.arrays["0.decay"], trace["0.decay"])
    np.testing.assert_allclose(found.arrays["0.relative_gain"].mean(0), 1, atol=0.02)
    np.testing.assert_allclose(found.untrained["0.gain"], 1, atol=1e-6)
    worth = found.worth.set_index("gates")["loss"]
    assert worth["as trained"] == pytest.approx(losses.mean().item(), rel=1e-5)
    assert worth["both frozen"] > worth["as trained"]
    assert worth.nunique() == 4


@pytest.mark.parametrize("decay", ["head", "channel"])
def test_freezing_a_constant_gate_changes_nothing(decay, train):
    run = train(
        "model.layers=[stpnt-constant,linear]", f"model.decay={decay}", "model.preset=thesis"
    )
    found = stpnt_lab.inspect(run, TEXT)
    assert found.worth["loss"].tolist() == pytest.approx([found.losses.mean()] * 4, rel=1e-5)
    assert found.arrays["1.window"].max() < 24


def test_tokens_stay_text_and_the_page_holds_the_arrays(train):
    words = "<unk> $x$ </script><script>alert(1)</script> $\\bad{$ =1+1 猫 \x1b[2J"
    Path("odd.txt").write_text(f"{words}\n" * 200, "utf-8")
    run = train("task.path=odd.txt", "task.tokenizer=word")
    found = stpnt_lab.inspect(run, file="odd.txt")
    page = found.save("out").read_text("utf-8")
    assert page.count("<script") == page.count("</script>") == 2
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert "".join(data["vocabulary"][n] for n in data["ids"][:8]) == f" {words}\n"
    assert "$\\bad{$" in [label.get_text() for label in found.figure.axes[0].get_xticklabels()]
    assert ",' =1+1," in Path("out/tokens.csv").read_text("utf-8")

    view = next(v for v in data["views"] if v["measure"].startswith("λ") and v["head"] == "2")
    values = view["low"] + view["step"] * np.frombuffer(base64.b64decode(view["values"]), "<u2")
    np.testing.assert_allclose(values, np.load("out/arrays.npz")["0.decay"][:, 2], atol=1e-4)


def test_any_layer_that_leaves_a_trace_and_a_toy_task():
    run = stpnt_lab.train("art-stpn", ["train.max_steps=2", "task.test_examples=10"])
    found = stpnt_lab.inspect(run, "c9k8j3??k")
    assert found.tokens == list("c9k8j3??k")
    assert found.arrays["0.decay"].shape == (9, 11)
    assert found.save("out").is_file()
    with pytest.raises(UserError, match="only symbols"):
        stpnt_lab.inspect(run, "C9")


def test_a_model_without_a_trace_and_an_empty_text_are_named(train, trained_run):
    with pytest.raises(UserError, match="leaves a trace"):
        stpnt_lab.inspect(train("model.layers=[gru]"))
    with pytest.raises(UserError, match="this text has 0"):
        stpnt_lab.inspect(trained_run, "")

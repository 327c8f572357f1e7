import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.text import Text

import stpnt_lab
from stpnt.attention_matrix import implied_attention
from stpnt_lab import UserError
from stpnt_lab.cli import main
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
    window = measures.measures(trace, resets=[300])["0.window"]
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


def test_the_window_begins_anew_with_each_document(trained_run):
    found = stpnt_lab.inspect(trained_run, TEXT)
    line_end = found.experiment.tokenizer.encode("\n")[0]
    passage = replace(found.subject.passage, reset_every=None, reset_at=line_end)
    found.subject = replace(found.subject, passage=passage)
    window = found.arrays["0.window"]
    assert window.max() < 12 and not window[11::12].any() and window[10::12].all()


def test_the_table_of_heads_multiplies_the_decays():
    decay = np.array([[0.5, 0.25, 1, 0], [0.5, 1, 1, 1]], np.float32)
    decay = np.column_stack([decay, [0.99, 0.99]])
    table = measures.head_table({"0.decay": decay})
    assert table["head"].tolist() == [2, 4, 0, 1, 3]
    assert table["half_life"].tolist() == pytest.approx([np.inf, 68.97, 1, 1, 0], abs=0.02)


@pytest.mark.parametrize("carried", [False, True])
def test_attention_is_the_models_own_from_where_its_state_began(train, carried):
    run = train("model.layers=[stpnt-context,softmax]", f"train.carry_state={carried}")
    found = stpnt_lab.inspect(run, TEXT * 2, start=245, shown=15)
    model, tokenizer = stpnt_lab.load(run)
    # A line end leads the text, so token 245 is at 246. The state is reset every 24 tokens.
    begin = 0 if carried else 240
    ids = torch.tensor([tokenizer.lead + tokenizer.encode(TEXT * 2)])[:, begin:261]
    for depth, whole in enumerate(implied_attention(model, ids).values()):
        weights = whole.weights[0, :, -15:]
        held = weights[..., 46:] if carried else weights  # 200 tokens before the first shown
        wanted = weights[..., -15:] / held.abs().sum(-1, keepdim=True)
        np.testing.assert_allclose(found.attention[str(depth)], wanted, atol=1e-5)
    titles = [axes.get_title() for axes in found.figures["attention"].axes]
    assert {"layer 0, head 3 (implied)", "layer 1, head 0 (softmax)"} < set(titles)


@pytest.mark.parametrize(("width", "inches"), [("column", 3.25), ("page", 6.75)])
def test_figures_for_a_paper(trained_run, width, inches):
    found = stpnt_lab.inspect(trained_run, TEXT, width=width, heads=["0.1"])
    found.save("out")
    assert set(found.figures) == {"gates", "attention", "layer-0"}
    for name, figure in found.figures.items():
        pdf = Path(f"out/{name}.pdf").read_bytes()
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == 72 * inches
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
        texts = [x for x in figure.findobj(Text) if x.get_visible() and x.get_text()]
        assert min(text.get_fontsize() for text in texts) >= 7
        assert "".join(x.get_text() for x in texts).count("apple␣apple↵dwarf")


def test_0_99_and_0_9999_are_far_apart_in_colour():
    from stpnt_lab.inspection.gate_figures import overview

    decay = np.array([[0.5], [0.99], [0.9999], [1], [1.01]])
    mesh = overview(list("abcde"), {"0.decay": decay}, range(5)).axes[0].collections[0]
    half, two_nines, four_nines, one, grows = mesh.norm(mesh.get_array().flatten())
    assert two_nines - half > 0.35 and four_nines - two_nines > 0.35
    assert four_nines < one < 1 < grows


def test_the_command_draws_what_is_asked_and_leaves_no_older_figure(trained_run):
    def drawn(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", str(trained_run.folder), "--tokens", "9", "--out", "out", *options])
        return {path.name for path in Path("out").glob("*.p[nd][gf]")}

    assert drawn("--figures", "layer") == {"layer-0.png", "layer-0.pdf"}
    assert drawn() == {"gates.png"}
    assert drawn("--figures", "none") == set()
    assert np.load("out/arrays.npz")["shown.0.attention"].shape == (4, 9, 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": "wide"}, "column, page, or 2 to 20 inches"),
        ({"figures": ["memory"]}, "choose from main, all, none, gates"),
        ({"heads": ["0.4"]}, "there are 0.0 to 0.3"),
    ],
)
def test_a_bad_choice_of_figures_is_named_and_writes_nothing(trained_run, options, message):
    with pytest.raises(UserError, match=message):
        stpnt_lab.inspect(trained_run, TEXT, **options).save("out")
    assert not Path("out").exists()


def test_any_layer_that_leaves_a_trace_and_a_toy_task():
    run = stpnt_lab.train("art-stpn", ["train.max_steps=2", "task.test_examples=10"])
    found = stpnt_lab.inspect(run, "c9k8j3??k")
    assert found.tokens == list("c9k8j3??k")
    assert found.arrays["0.decay"].shape == (9, 11)
    assert found.save("out").is_file()
    with pytest.raises(UserError, match="only symbols"):
        stpnt_lab.inspect(run, "C9")


def test_a_model_without_a_trace_and_an_empty_text_are_named(train, trained_run):
    found = stpnt_lab.inspect(train("model.layers=[gru]"))
    assert "No layer leaves a trace" in found.save("out").read_text("utf-8")
    with pytest.raises(UserError, match="leaves a trace"):
        assert found.figure
    with pytest.raises(UserError, match="this text has 0"):
        stpnt_lab.inspect(trained_run, "")

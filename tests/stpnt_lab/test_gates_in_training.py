"""What TensorBoard is told of the gates and the gradient, and the snapshots of the weights."""

import math
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stpnt_lab
from stpnt_lab import Run, UserError
from stpnt_lab.config import read_config
from stpnt_lab.experiments.base import open_experiment
from stpnt_lab.messages import Interrupted
from stpnt_lab.training import monitor
from stpnt_lab.training.gate_statistics import gate_statistics, head_means, read_back
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer

NO_DROPOUT = [f"model.dropout.{kind}=0" for kind in ("input", "word", "residual", "output")]
MEASURES = ("decay/", "gain/", "half_life/", "train/gradient_norm")


def logged(run):
    events = EventAccumulator(str(run.events)).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if tag.startswith(MEASURES)]
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in tags}


def test_a_half_life_is_where_the_product_of_the_decays_halves():
    decay = torch.tensor([[[0.5, 1.0, 1.5], [1.0, 1.0, 1.5]]])  # head 0 halves every two tokens
    trace = {"0.decay": decay, "1.decay": torch.zeros(1, 2), "2.gain": torch.ones(1, 2, 99)}
    found = gate_statistics(read_back([head_means(trace)]))
    assert found["0.decay"] == [0.75, 1.0, 1.5]
    assert found["0.half_life"] == pytest.approx([2, math.inf, math.inf])
    assert 0 < found["1.half_life"][0] < 0.01
    assert found["2.gain"] == [1.0]


def test_fixed_decays_are_logged_by_layer_and_head(train):
    found = logged(train("model.layers=[softmax, retnet, linear]", "train.max_steps=20"))
    for head in range(4):
        decay = 1 - 2 ** (-5 - head)
        assert found[f"decay/layer_1/head_{head}"] == pytest.approx({10: decay, 20: decay})
        assert decay ** found[f"half_life/layer_1/head_{head}"][20] == pytest.approx(0.5, abs=1e-4)
        assert found[f"decay/layer_2/head_{head}"] == found[f"gain/layer_2/head_{head}"]
    assert not [tag for tag in found if "layer_0" in tag or tag.startswith("half_life/layer_2")]


@pytest.mark.parametrize(
    "options", [["train.clip=0.01"], ["train.clip=null", "train.accumulation=4"]]
)
def test_the_log_is_that_of_the_whole_batch_before_clipping(options, train):
    keys = ["model.layers=[stpnt-lstm, gla]", "train.carry_state=false", "train.max_steps=10"]
    run = train(*keys, *NO_DROPOUT, *options, "train.snapshots=10")
    model = stpnt_lab.load(run, "cpu").model
    model.load_state_dict(run.snapshot(9))
    inputs, targets, _ = open_experiment(run.config()).task.batch(9)
    logits, _, trace = model(inputs)
    torch.nn.functional.cross_entropy(logits.mT, targets).backward()
    norm = torch.cat([x.grad.flatten() for x in model.parameters()]).norm()

    found = {tag: values[10] for tag, values in logged(run).items()}
    assert found["train/gradient_norm"] == pytest.approx(float(norm), rel=1e-4)
    for layer in (0, 1):
        decay, gain = (trace[f"{layer}.{name}"][:, :, 3].detach() for name in ("decay", "gain"))
        decay = decay.mean(2) if layer == 1 else decay  # GLA has one for each channel
        wanted = decay.mean(), gain.mean(), math.log(0.5) / decay.log().mean()
        got = [found[f"{measure}layer_{layer}/head_3"] for measure in MEASURES[:3]]
        assert got == pytest.approx([float(x) for x in wanted], rel=1e-4)


def test_a_long_run_thins_the_gates_and_keeps_the_last(train, monkeypatch):
    monkeypatch.setattr(monitor, "GATE_POINTS", 3)
    found = logged(train("train.max_steps=60"))
    assert list(found["gain/layer_0/head_0"])[0::2] == [10, 50]
    assert list(found["gain/layer_0/head_0"])[-1] == 60
    assert len(found["train/gradient_norm"]) == 6


def test_a_logged_step_runs_the_same_compiled_graph(config, monkeypatch):
    graphs, plain = [], torch.compile

    def counting(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda x, **_: plain(x, backend=counting, fullgraph=True))
    settings = read_config(config, ["train.compile=true", "model.layers=[stpnt-context]"])
    experiment = open_experiment(settings)
    model, device = experiment.build_model(), torch.device("cpu")
    trainer = Trainer(model, experiment.task, settings, device, Processes())
    for number in range(10):
        trainer.step(number, 0.01)
    trainer.recent()
    assert trainer.compiled and len(graphs) == 1
    assert len(trainer.gates["0.half_life"]) == 4


def test_snapshots_change_no_weight_and_are_checked(train):
    run, plain = (
        train("train.snapshots=3", "train.validations=1"),
        train("train.validations=1", out="b"),
    )
    assert (run.snapshot_steps, plain.snapshot_steps) == ([0, 4, 8, 12], [])
    torch.testing.assert_close(run.snapshot(12), plain.weights(), atol=0, rtol=0)
    torch.manual_seed(0)
    torch.testing.assert_close(
        run.snapshot(0)["stack.blocks.0.layer.qkv.weight"],
        open_experiment(run.config()).build_model().stack.blocks[0].layer.qkv.weight,
    )
    with pytest.raises(UserError, match=r"step 5; it has \[0, 4, 8, 12\]"):
        run.snapshot(5)
    file = run.snapshots / "step-4.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(UserError, match=r"step-4\.safetensors is damaged"):
        run.snapshot(4)


def test_inspect_draws_the_gates_across_the_snapshots(train):
    run = train("train.snapshots=2", "train.validations=1")
    found = stpnt_lab.inspect(run, tokens=100)
    by_step = found.training.set_index(["step", "head"])
    windows = 2 * 32 ** ((torch.arange(4) + 0.5) / 4)  # as they are initialised
    assert by_step["decay"][0].tolist() == pytest.approx((1 - 1 / windows).tolist())
    assert by_step["gain_spread"][0].max() < 1e-6 < by_step["gain_spread"][12].min()
    last = found.heads.sort_values("head")["half_life"].tolist()
    assert by_step["half_life"][12].tolist() == pytest.approx(last)
    line = found.figures["training"].axes[0].lines[3]
    assert line.get_xydata()[:, 0].tolist() == [0, 6, 12] and line.get_ydata()[-1] == last[3]
    assert found.figures["training-text"].axes[0].collections[0].get_array().shape == (3, 64)


def test_a_resumed_run_has_the_snapshots_of_an_unbroken_one(train, monkeypatch):
    def step(self, number, *rest, plain=Trainer.step):
        if number == 4:
            signal.raise_signal(signal.SIGTERM)
        plain(self, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "step", step)
        train("train.snapshots=3")
    Run("run").write_snapshot(7, Run("run").snapshot(0))  # as a process that was killed leaves one
    resumed, whole = train("train.snapshots=3"), train("train.snapshots=3", out="whole")
    assert resumed.snapshot_steps == whole.snapshot_steps
    for step in whole.snapshot_steps:
        torch.testing.assert_close(resumed.snapshot(step), whole.snapshot(step), atol=0, rtol=0)


def test_weights_that_diverged_are_in_no_snapshot(train):
    with pytest.raises(UserError, match="diverged"):
        train("train.lr=1e30", "train.snapshots=12")
    run = Run("run")
    assert all(x.isfinite().all() for n in run.snapshot_steps for x in run.snapshot(n).values())

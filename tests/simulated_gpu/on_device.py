"""Every family on the simulated GPU. test_simulated_gpu.py runs this file with one."""

import os
import signal

import pytest
import simulator
import torch

import stpnt
import stpnt_lab
from stpnt_lab import hardware
from stpnt_lab.config import read_config
from stpnt_lab.experiments.base import open_experiment
from stpnt_lab.messages import Interrupted
from stpnt_lab.models.layers import LAYERS, with_resolved_layers
from stpnt_lab.training import gpu_paths as paths
from stpnt_lab.training import loop as fit
from stpnt_lab.training.gpu_paths import GpuPath, Verdict
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer

GPU = hardware.pick_device("cuda")
TINY = ["train.max_steps=4", "train.validations=2", "train.batch_size=4", "train.precision=float32"]
TEXT = ["task.path=text.txt", "task.length=8", "model.width=16", "model.heads=2", *TINY]
TOY = ["task.valid_examples=8", "task.test_examples=8", *TINY]
AGENT = ["train.max_steps=48", "train.validations=2", "agent.warm_up=16", "agent.update_every=16"]
AGENT += ["train.batch_size=4"]
GYM = ["task.valid_episodes=1", "task.test_episodes=1", "task.max_episode_steps=12", *AGENT]
MARKET = ["task.synthetic={bars: 400}", "task.features=[return]"]
BRIEF = ["agent.worlds=1", "agent.burn_in=2", "agent.sequence=2"]
ADAPTING = ["model.cache=12", "eval.cache=12", "eval.dynamic=true", "eval.dynamic_lr=0.01"]
ADAPTING += ["eval.dynamic_decay=0.01", "eval.dynamic_damping=1"]
FAMILIES = {
    "text": ("quickstart", TEXT),
    "thesis": ("quickstart", [*TEXT, "model.preset=thesis", "model.layers=[linear, softmax]"]),
    "cache": ("quickstart", [*TEXT, *ADAPTING, "model.layers=[stpnt-lstm, gru]"]),
    "recall": ("art", [*TOY, "task.pairs=3"]),
    "bare": ("art-stpn", [*TOY, "task.train_examples=16"]),
    "parity": ("parity", TOY),
    "copy": (
        "copy",
        [*TOY, "task.lengths=[1, 2]", "task.valid_lengths=null", "task.test_lengths=null"],
    ),
    "dqn": ("cartpole", [*GYM, "agent.updates=1"]),
    "encoder": ("cartpole-hidden", [*GYM, *BRIEF, "agent.updates=1"]),
    "table": ("maze", ["task.valid_episodes=1", "task.test_episodes=1", *AGENT[:2]]),
    "trader": ("trading", [*MARKET, *AGENT, *BRIEF]),
    "forecaster": ("trading", [*MARKET, *TINY, "task.strategy=forecaster", "task.length=4"]),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("".join(f"{n} and {n * n}\n" for n in range(60)))
    # test_trial.py tests the trial itself.
    monkeypatch.setattr(paths, "cached_trial", lambda *_: Verdict("faster", "untried"))


def test_the_device_refuses_mixed_arithmetic_and_counts_reads():
    x = torch.ones(3, device=GPU)
    with pytest.raises(RuntimeError, match="two devices"):
        x + torch.ones(3)
    simulator.counts.reads.clear()
    assert (float(x.sum()), x.tolist(), len(x[x > 0])) == (3, [1, 1, 1], 3)
    assert len(simulator.counts.reads) == 3


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_resumes_and_scores_as_on_the_cpu(family, monkeypatch):
    config, keys = FAMILIES[family]
    on_the_cpu = stpnt_lab.train(config, [*keys, "device=cpu", "train.compile=false"], "cpu")

    def stop_after_validating(*args, validate=fit._validate):
        os.kill(os.getpid(), signal.SIGTERM)
        return validate(*args)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(fit, "_validate", stop_after_validating)
        stpnt_lab.train(config, [*keys, "device=cuda"], "gpu")
    run = stpnt_lab.train(config, [*keys, "device=cuda"], "gpu")
    assert ("Simulated" in run.results["train"]["hardware"]) == (family != "table")
    torch.testing.assert_close(run.weights(), on_the_cpu.weights(), atol=2e-3, rtol=0)

    key = next(key for key in ("loss", "mean_return", "sharpe") if key in run.results["test"])
    again = stpnt_lab.evaluate(run, ["device=cuda"])
    assert again["test"][key] == pytest.approx(run.results["test"][key], rel=1e-4)
    assert again["test"][key] == pytest.approx(on_the_cpu.results["test"][key], rel=1e-2)
    if family in ("text", "thesis", "cache"):
        samples = [stpnt_lab.load(run, x).generate("7 and", 12) for x in ("cuda", "cpu")]
        assert samples[0] == samples[1]
    if family not in ("dqn", "encoder", "table"):  # `inspect` is not for these
        found = stpnt_lab.inspect(run, tokens=64, device="cuda", figures="none")
        assert found.save(run.figures / "inspect").is_file()


def trainer_for(name, keys, path):
    config = read_config(name, keys)
    config = with_resolved_layers(config)
    experiment = open_experiment(config)
    torch.manual_seed(0)
    model = experiment.build_model()
    return Trainer(model, experiment.task, config, GPU, Processes(), path)


def reads_in_a_step(trainer):
    trainer.step(0, 0.01)
    simulator.counts.reads.clear()
    simulator.counts.products.clear()
    trainer.step(1, 0.01)
    return simulator.counts.reads


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("layer", [name for name in LAYERS if name not in ("stpnt", "ponder")])
def test_only_a_layer_that_ponders_reads_back_in_a_step(layer, kernels):
    if ponders := layer.startswith("ponder-"):  # it never halts before its cap
        layer = f"{{kind: {layer}, max_ponder: 3, halting_bias: -9}}"
    keys = [*TEXT, f"model.layers=[{layer}]", "train.average=0.5"]
    reads = reads_in_a_step(trainer_for("quickstart", keys, GpuPath(kernels)))
    assert len(reads) == (8 * 3 if ponders else 0)  # whether to halt, at each step of each token


def test_the_gates_and_the_gradient_norm_are_read_back_only_at_a_log():
    trainer = trainer_for("quickstart", [*TEXT, "train.clip=null"], GpuPath())
    simulator.counts.reads.clear()
    trainer.step(trainer.log_every - 1, 0.01)
    assert simulator.counts.reads == []
    trainer.recent()
    assert trainer.diagnostics()["gradient_norm"] > 0 and len(trainer.gates["1.half_life"]) == 2
    assert len(simulator.counts.reads) == 3  # the loss, all the gates, and the norm


@pytest.mark.parametrize("frozen", [False, True])
def test_a_step_with_a_cache_reads_nothing_back(frozen):
    keys = [*TEXT, "model.cache=12", "model.cache_gate=stpnt-lstm", "train.sampled_words=2"]
    if frozen:
        stpnt_lab.train("quickstart", [*TEXT, "device=cpu"], "base")
        keys += ["train.only_cache=true", "train.init_from=base"]
    assert reads_in_a_step(trainer_for("quickstart", keys, GpuPath(True, True))) == []


def test_dynamic_evaluation_with_both_caches_reads_nothing_back():
    model = stpnt.build_language_model(11, 16, ["stpnt-lstm"], heads=2, cache=4).to(GPU)
    scorer = stpnt.DynamicModel(stpnt.WithNeuralCache(model, 4), segment=3)
    tokens = torch.randint(11, (1, 7)).to(GPU)
    simulator.counts.reads.clear()
    scorer.token_losses(tokens, tokens)
    assert simulator.counts.reads == []


@pytest.mark.parametrize("backend", ["auto", "fla"])
def test_padding_and_starts_read_nothing_back(backend):
    kinds = ["stpnt-delta", "retnet", "gla", "softmax"]
    model = stpnt.build_language_model(11, 16, kinds, heads=2, backend=backend).to(GPU)
    tokens = torch.randint(11, (2, 6)).to(GPU)
    state = model(tokens)[1]
    simulator.counts.reads.clear()
    model.loss(tokens, tokens, state, mask=tokens > 2, starts=tokens > 8)[0].backward()
    assert simulator.counts.reads == []


@pytest.mark.parametrize("words", ["null", "5"])
def test_a_step_of_wikitext_2_reads_nothing_and_pads_its_vocabulary(words):
    keys = ["task.path=text.txt", "task.length=4", "train.batch_size=2", "model.width=24"]
    keys += [f"train.sampled_words={words}", "train.precision=float32"]
    trainer = trainer_for("wikitext-2", keys, GpuPath(kernels=True, graphs=True))
    assert reads_in_a_step(trainer) == []
    vocabulary = len(trainer.model.embedding)
    assert 64 < vocabulary < 128
    assert (8, 24, 128 if words == "null" else 64) in simulator.counts.products


@pytest.mark.parametrize("tokens", [5, 200])  # the second takes several blocks
def test_padding_the_vocabulary_changes_no_loss_or_gradient(tokens, monkeypatch):
    from stpnt.ops import head_loss

    monkeypatch.setattr(head_loss, "GPU_BLOCK", 1)
    exact = [torch.randn(shape, requires_grad=True) for shape in [(tokens, 8), (70, 8), (70,)]]
    moved, targets = (
        [x.detach().to(GPU).requires_grad_() for x in exact],
        torch.randint(70, [tokens]),
    )
    wanted = torch.nn.functional.cross_entropy(torch.nn.functional.linear(*exact), targets)
    got = head_loss.mean_loss(*moved, targets.to(GPU))
    torch.testing.assert_close(
        [x.cpu() for x in (got, *torch.autograd.grad(got, moved))],
        [wanted, *torch.autograd.grad(wanted, exact)],
    )


def test_auto_leaves_a_small_agent_on_the_cpu_but_not_a_language_model():
    agent = stpnt_lab.train("cartpole", FAMILIES["dqn"][1], "agent")
    assert "CPU" in agent.results["train"]["hardware"]
    keys = [*TEXT, "model.width=256", "task.length=16", "train.max_steps=1"]
    assert "Simulated" in stpnt_lab.train("quickstart", keys, "text").results["train"]["hardware"]

"""An edit to readable code is never passed over by a fast path that restates it."""

import inspect
import sys
import textwrap
from contextlib import nullcontext
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from ponder import ACT, DNCCell, links, memory
from stpnt import LanguageModel, Stack, VectorModel, build_stack, layers, twins
from stpnt.layers.conv import ShortConv
from stpnt.layers.gates import LearnedDecay
from stpnt.layers.recurrent import LSTMCore
from stpnt.ops import fast_weights, head_loss, reference, stpn
from stpnt.ops.linear import Linear
from stpnt.sampling import sample
from stpnt.stack import MLP, Block
from stpnt.stepping import stepping

WIDTH, HEADS = 16, 2


@pytest.fixture(autouse=True)
def nothing_said_yet():
    twins._warn_once.cache_clear()


@pytest.fixture
def edit(monkeypatch):
    """Replace some text in the source of a function, as a researcher would in the file."""

    def apply(owner, name, old, new):
        function = getattr(owner, name)
        source = textwrap.dedent(inspect.getsource(function))
        assert old in source
        made = {}
        exec(source.replace(old, new), vars(sys.modules[function.__module__]), made)
        monkeypatch.setattr(owner, name, made[name])

    return apply


def said(record):
    return [str(x.message) for x in record if x.category is twins.FastPathWarning]


def new_stack():
    gates = [layers.LSTMGate(WIDTH, HEADS) for _ in range(2)]
    return Stack([layers.PlasticAttention(WIDTH, HEADS, gate) for gate in gates], WIDTH)


def shake(model, size=0.3):
    for parameter in model.requires_grad_(False).parameters():
        parameter += size * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def steps(model, x):
    outputs, state = [], None
    for x_t in x.split(1, 1):
        y, state, _ = model(x_t, state)
        outputs.append(y)
    return torch.cat(outputs, 1)


STEP_EDITS = {
    "gelu": (MLP, "forward", "F.relu", "F.gelu"),
    "a ceiling": (MLP, "forward", "F.relu", "F.relu6"),
    "a scaled branch": (Block, "forward", "self.dropout(y)", "0.99 * self.dropout(y)"),
    "a long skip": (Stack, "forward", "self.norm(x)", "self.norm(x) + x"),
    "the epsilon": (layers.PlasticAttention, "forward", "eps=EPSILON", "eps=1e-5"),
    "silu": (ShortConv, "forward", "return y", "return torch.nn.functional.silu(y)"),
    "the gain": (layers.ContextGate, "forward", "F.softplus", "torch.exp"),
    "the decay": (LearnedDecay, "forward", "F.logsigmoid(", "F.logsigmoid(1 + "),
    "the cell": (LSTMCore, "forward", "    h, c = [", "    x = x.tanh()\n    h, c = ["),
    "every product": (Linear, "forward", "linear(input", "linear(input.tanh()"),
    "a record": (MLP, "forward", "return y", "self.last = y\n    return y"),
}


@pytest.mark.parametrize("name", STEP_EDITS)
def test_steps_follow_an_edit_that_the_first_weights_hide(name, edit):
    """The first steps are taken while the projections are zero, and then the model 'learns'."""
    edit(*STEP_EDITS[name])
    model, x = VectorModel(new_stack(), 3, WIDTH, 4).eval(), torch.randn(2, 9, 3)
    fast = stepping(model)
    with pytest.warns(twins.FastPathWarning) as record:
        steps(fast, x)
        steps(stepping(model), x)
    assert len(said(record)) == 1
    shake(model)
    assert torch.equal(steps(fast, x), steps(model, x))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("gla", (layers.GLAGate, "forward", "/ 16", "/ 8")),
        ("retnet", (layers.NoGate, "forward", "return zeros,", "return zeros - x[..., :1].abs(),")),
        ("retnet", (layers.PlasticAttention, "_attend", "-length", "length")),
        ("gated-deltanet", (layers.PlasticAttention, "forward", "gain / (1", "2 * gain / (1")),
    ],
)
def test_steps_of_the_other_layers_follow_an_edit(kind, change, edit):
    edit(*change)
    stack = build_stack(WIDTH, [kind], heads=HEADS)
    model, x = shake(VectorModel(stack, 3, WIDTH, 4)), torch.randn(2, 9, 3)
    with pytest.warns(twins.FastPathWarning):
        got = steps(stepping(model), x)
    assert torch.equal(got, steps(model, x))


@pytest.mark.parametrize("patched", ["class", "instance"])
def test_steps_follow_a_patch_that_comes_after_them(patched, monkeypatch):
    model, x = shake(VectorModel(new_stack(), 3, WIDTH, 4)), torch.randn(2, 9, 3)
    fast = stepping(model)
    before = steps(fast, x)
    owner = MLP if patched == "class" else model.stack.blocks[1].mlp
    monkeypatch.setattr(owner, "forward", lambda *args: args[-1].sin())
    with pytest.warns(twins.FastPathWarning):
        after = steps(fast, x)
    torch.testing.assert_close(after, model(x)[0], atol=1e-4, rtol=1e-4)
    assert (after - before).abs().max() > 0.1


def test_a_part_of_another_shape_never_reaches_the_kernel(edit):
    edit(MLP, "forward", "F.relu(self.up(self.norm(x)))", "F.glu(self.up(self.norm(x)))")
    model, x = VectorModel(new_stack(), 3, WIDTH, 4), torch.randn(2, 9, 3)
    for block in model.stack.blocks:
        block.mlp.up = Linear(WIDTH, 8 * WIDTH, bias=False)
    with pytest.warns(twins.FastPathWarning, match="does not fit"):
        got = steps(stepping(shake(model)), x)
    torch.testing.assert_close(got, model(x)[0], atol=1e-4, rtol=1e-4)


def test_sampling_follows_an_edit(edit):
    model, text = shake(LanguageModel(new_stack(), 30, WIDTH, tie_embeddings=False)), [1, 2, 3]
    before = list(islice(sample(model, text, temperature=0), 20))
    edit(MLP, "forward", "active * active", "-active")
    with pytest.warns(twins.FastPathWarning):
        after = list(islice(sample(model, text, temperature=0), 20))
    for _ in range(20):
        text.append(int(model(torch.tensor([text]))[0][0, -1].argmax()))
    assert text[3:] == after != before


def test_the_check_leaves_the_random_numbers_and_the_weights_alone(edit):
    model, x = shake(VectorModel(new_stack(), 3, WIDTH, 4)), torch.randn(2, 1, 3)
    weights, state = [x.clone() for x in model.parameters()], model(x)[1]
    edit(MLP, "forward", "return y", "return y + 0 * y.new_empty(1).normal_()")
    random = torch.get_rng_state()
    with torch.no_grad():
        assert stepping(model)(x, state)[2] == {}  # no trace, so the kernel ran
    assert torch.equal(torch.get_rng_state(), random)
    assert all(map(torch.equal, model.parameters(), weights))


def plastic(backend, **options):
    return layers.PlasticAttention(
        WIDTH, HEADS, layers.ContextGate(WIDTH, HEADS), backend=backend, **options
    )


LAYERS = {
    "add": plastic,
    "delta": lambda backend: plastic(backend, features="unit", rule="delta"),
    "lstm": lambda backend: layers.LSTM(WIDTH, backend=backend),
    "large lstm": lambda backend: layers.LSTM(WIDTH, 70, backend),
    "stpn": lambda backend: layers.STPNRNN(WIDTH, 5, backend=backend),
    "fast": lambda backend: layers.FastWeights(WIDTH, 5, backend=backend),
    "dnc": lambda backend: ACT(WIDTH, DNCCell(WIDTH, rows=6, backend=backend), repeats=1),
    "sparse": lambda backend: ACT(WIDTH, DNCCell(WIDTH, top_k=3, backend=backend), repeats=1),
}
FADING = "decay_t[..., None] * state"
OPERATOR_EDITS = [
    ("add", "auto", reference, "reference", FADING, "decay_t[..., None] ** 2 * state"),
    ("add", "auto", reference, "reference", FADING, f"({FADING}).clamp(-100, 100)"),
    ("add", "auto", reference, "reference", FADING, f"{FADING}.detach()"),
    ("add", "auto", reference, "reference", "log_decay.exp()", "log_decay.clamp(min=-5).exp()"),
    ("add", "chunked", reference, "reference", "log_decay.exp()", "log_decay.exp().clamp(max=1)"),
    ("delta", "auto", reference, "reference", "(v_t - ", "(v_t - 0.5 * "),
    ("delta", "chunked", reference, "reference", "(v_t - ", "(v_t - 0.5 * "),
    ("lstm", "auto", reference, "lstm_reference", "f.sigmoid()", "(f + 1).sigmoid()"),
    ("large lstm", "auto", reference, "lstm_reference", "c.tanh()", "c"),
    ("stpn", "auto", stpn, "stpn_reference", "fast / n[..., None]", "fast"),
    ("stpn", "auto", stpn, "stpn_reference", "+ EPSILON", "+ 1e-5"),
    ("fast", "auto", fast_weights, "fast_weights_reference", "retention * fast", "fast"),
    ("dnc", "auto", memory, "access_reference", "usage * retained", "0.9 * usage * retained"),
    ("dnc", "auto", memory, "_activate", "1 + F.softplus(raw.st", "F.softplus(raw.st"),
    ("sparse", "auto", links, "_by_read_head", "[backward, forward]", "[forward, backward]"),
]


def outcome(layer, x):
    y = layer(x)[0]
    return y, torch.autograd.grad(y.square().sum(), x)


@pytest.mark.parametrize("case", OPERATOR_EDITS, ids=lambda case: f"{case[0]}: {case[-1]}")
def test_a_layer_follows_an_edit_to_its_reference_and_the_undoing_of_it(case, edit, monkeypatch):
    kind, backend, *change = case
    layer, plain = shake(LAYERS[kind](backend)), LAYERS[kind]("reference").eval()
    plain.load_state_dict(layer.state_dict())
    x = torch.randn(2, 9, WIDTH, requires_grad=True)
    before = outcome(layer, x)
    assert not torch.equal(before[0], outcome(plain, x)[0])  # so a fast path ran

    edit(*change)
    with pytest.warns(twins.FastPathWarning) as record:
        after = [outcome(layer, x) for _ in range(2)]
    assert len(said(record)) == 1
    torch.testing.assert_close(after[1], outcome(plain.requires_grad_(False), x), atol=0, rtol=0)

    monkeypatch.undo()
    torch.testing.assert_close(outcome(layer, x), before, atol=0, rtol=0)


def test_the_training_loss_follows_an_edit_to_the_loss_of_each_token(edit, monkeypatch):
    monkeypatch.setattr(head_loss, "CPU_BLOCK", 1)
    hidden, weight, bias = torch.randn(150, 4), torch.randn(7, 4), torch.randn(7)
    targets = torch.randint(7, (150,))
    edit(head_loss, "of_logits", 'reduction="none"', 'reduction="none", label_smoothing=0.1')
    with pytest.warns(twins.FastPathWarning):
        loss = head_loss.mean_loss(hidden, weight, bias, targets)
    wanted = F.cross_entropy(hidden @ weight.T + bias, targets, label_smoothing=0.1)
    torch.testing.assert_close(loss, wanted)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_the_first_use_can_be_compiled_as_one_graph(is_edited, dynamic, edit, monkeypatch):
    monkeypatch.setattr(twins, "_verdicts", {})
    torch.compiler.reset()
    layer, plain = shake(plastic("auto")), plastic("reference")
    plain.load_state_dict(layer.state_dict())
    x = torch.randn(2, 5, WIDTH, requires_grad=True)
    if is_edited:
        edit(reference, "reference", FADING, f"0.5 * {FADING}")
    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    with pytest.warns(twins.FastPathWarning) if is_edited else nullcontext():
        got = outcome(compiled, x)
    torch.testing.assert_close(got, outcome(plain, x), atol=1e-3, rtol=1e-3)


def test_each_operator_of_one_graph_has_its_own_verdict(edit):
    torch.compiler.reset()
    stack = shake(Stack([LAYERS[kind]("auto") for kind in ("add", "stpn", "lstm")], WIDTH))
    edit(stpn, "stpn_reference", "torch.tanh", "torch.sin")
    x = torch.randn(2, 3, WIDTH)
    with pytest.warns(twins.FastPathWarning):
        y = torch.compile(stack, fullgraph=True, backend="eager")(x)[0]
    assert torch.equal(y, stack(x)[0])


def test_a_compiled_layer_follows_a_later_patch(edit):
    torch.compiler.reset()
    layer, x = shake(plastic("auto")), torch.randn(2, 5, WIDTH)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    before = compiled(x)[0]
    edit(reference, "reference", FADING, f"-{FADING}")
    with pytest.warns(twins.FastPathWarning):
        after = compiled(x)[0]
    torch.testing.assert_close(after, layer(x)[0])
    assert (after - before).abs().max() > 0.1


def test_the_first_use_can_come_under_autocast_and_checkpointing(monkeypatch):
    monkeypatch.setattr(twins, "_verdicts", {})
    stack, x = shake(new_stack()), torch.randn(2, 5, WIDTH, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        got = outcome(lambda x: checkpoint(stack, x, use_reentrant=False), x)
        torch.testing.assert_close(got, outcome(stack, x))


@pytest.mark.parametrize(
    "change",
    [
        ("logits", "return linear(", "return -linear("),
        ("logits", "linear(hidden", "linear(self.stack.norm(hidden + 1)"),
        ("forward", "self.logits(hidden)", "30 * (self.logits(hidden) / 30).tanh()"),
    ],
)
def test_losses_and_samples_follow_an_edited_head(change, edit):
    edit(LanguageModel, *change)
    torch.compiler.reset()
    model = shake(LanguageModel(new_stack(), 30, WIDTH, tie_embeddings=False))
    tokens, targets = torch.randint(30, (2, 2, 6))
    wanted, text = F.cross_entropy(model(tokens)[0].mT, targets, reduction="none"), [1]
    with pytest.warns(twins.FastPathWarning):
        loss = torch.compile(model.loss, fullgraph=True, backend="eager")(tokens, targets)[0]
    torch.testing.assert_close(loss, wanted.mean())
    torch.testing.assert_close(model.token_losses(tokens, targets)[0], wanted)
    for _ in range(9):
        text.append(int(model(torch.tensor([text]))[0][0, -1].argmax()))
    assert list(islice(sample(model, [1], temperature=0), 9)) == text[1:]


def test_an_unedited_head_compiles_as_one_graph(monkeypatch):
    monkeypatch.setattr(head_loss, "CPU_BLOCK", 1)
    torch.compiler.reset()
    model, tokens = LanguageModel(new_stack(), 30, WIDTH), torch.randint(30, (2, 40))
    loss = torch.compile(model.loss, fullgraph=True, backend="eager")(tokens, tokens)[0]
    torch.testing.assert_close(loss, F.cross_entropy(model(tokens)[0].mT, tokens))

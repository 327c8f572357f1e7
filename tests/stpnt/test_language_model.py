from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stpnt import LanguageModel, Stack, layers
from stpnt.ops import head_loss
from stpnt.sampling import sample


def language_model(**options):
    layer = layers.PlasticAttention(16, 2, layers.ContextGate(16, 2))
    model = LanguageModel(Stack([layer], 16), 11, 16, tie_embeddings=False, **options)
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model.eval()


class Identity(nn.Module):
    def forward(self, x, state=None):
        return x, (), {}


@pytest.mark.parametrize("bf16", [False, True])
def test_the_blocked_loss_and_its_gradients_match_cross_entropy(bf16, device, monkeypatch):
    monkeypatch.setattr(head_loss, "CPU_BLOCK", 1)
    monkeypatch.setattr(head_loss, "GPU_BLOCK", 1)
    shapes = (150, 12), (37, 12), (37,)
    inputs = [(0.5 * torch.randn(shape, device=device)).requires_grad_() for shape in shapes]
    targets = torch.randint(37, (150,), device=device)
    each = F.cross_entropy(F.linear(*inputs), targets, reduction="none")
    torch.testing.assert_close(head_loss.token_losses(*inputs, targets), each)
    with torch.autocast(device, torch.bfloat16, enabled=bf16):
        fused = head_loss.mean_loss(*inputs, targets)
    got, wanted = ([x, *torch.autograd.grad(3 * x, inputs)] for x in (fused, each.mean()))
    for a, b in zip(got, wanted, strict=True):
        assert (a - b).norm() <= (0.02 if bf16 else 1e-5) * b.norm()


def test_the_blocked_loss_is_registered_properly():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(9, 4), (5, 4), (5,)]]
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    report = torch.library.opcheck(
        torch.ops.stpnt.head_loss.default, (*inputs, torch.arange(9) % 5), test_utils=checks
    )
    assert set(report.values()) == {"SUCCESS"}


def test_tying_saves_one_table():
    tied, untied = (LanguageModel(Identity(), 11, 16, tie) for tie in (True, False))
    assert sum(p.numel() for p in tied.parameters()) == 11 * 16 + 11
    assert sum(p.numel() for p in untied.parameters()) == 2 * 11 * 16 + 11


def test_word_dropout_removes_a_word_everywhere_and_only_in_training():
    model = LanguageModel(Identity(), 200, 4, word_dropout=0.5)
    tokens = torch.arange(200).repeat(2, 1)
    dropped, whole = model.features(tokens)[0], model.eval().features(tokens)[0]
    gone = (dropped == 0).all(-1)
    assert torch.equal(gone[0], gone[1])
    assert 70 < gone[0].sum() < 130
    torch.testing.assert_close(dropped[~gone], 2 * whole[~gone])


def test_absolute_positions_allow_a_split_but_not_a_longer_window():
    model, tokens = language_model(max_length=8), torch.randint(11, (2, 9))
    first, state, _ = model(tokens[:, :3])
    rest, state, _ = model(tokens[:, 3:8], state)
    torch.testing.assert_close(
        torch.cat([first, rest], 1), model(tokens[:, :8])[0], atol=1e-4, rtol=1e-4
    )
    for arguments in [(tokens,), (tokens[:, 8:], state)]:
        with pytest.raises(ValueError, match="absolute positions for 8 tokens"):
            model(*arguments)


def test_greedy_sampling_matches_rereading_the_whole_text_at_one_token_a_call():
    model, text, lengths = language_model(), [1, 2, 3], []
    for _ in range(30):
        text.append(int(model(torch.tensor([text]))[0][0, -1].argmax()))
    model.input_dropout.register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].shape[1])
    )
    assert list(islice(sample(model, [1, 2, 3], temperature=0), 30)) == text[3:]
    assert lengths == [3] + [1] * 29
    assert len(set(text[3:])) > 1


def test_sampling_goes_on_past_absolute_positions():
    model, lengths = language_model(max_length=8), []
    model.input_dropout.register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].shape[1])
    )
    assert len(list(islice(sample(model, [1] * 20), 100))) == 100
    assert sum(lengths) < 2 * 100


def test_samples_follow_the_tempered_top_k_distribution():
    model = LanguageModel(Identity(), 3, 4).eval()
    nn.init.zeros_(model.embedding)
    model.head_bias.data = torch.tensor([0.1, 0.3, 0.6]).log()
    drawn = list(islice(sample(model, [0], temperature=0.5, top_k=2), 2000))
    assert 0 not in drawn
    assert drawn.count(2) / 2000 == pytest.approx(0.36 / (0.36 + 0.09), abs=0.03)

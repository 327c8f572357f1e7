import pytest
import torch
import torch.nn.functional as F

from stpnt import twins
from stpnt.ops import head_loss


@pytest.fixture
def head(monkeypatch):
    """Several tiles each way, the last of them partly filled."""
    for name, size in {"CPU_BLOCK": 1, "TILE_TOKENS": 64, "TILE_WORDS": 16}.items():
        monkeypatch.setattr(head_loss, name, size)
    return torch.randn(150, 12), torch.randn(37, 12), torch.randn(37), torch.randint(37, (150,))


def exact(hidden, weight, bias, targets, **options):
    logits = F.linear(hidden.double(), weight.double(), bias.double())
    return F.cross_entropy(logits, targets, reduction="none", **options).float()


@torch.no_grad()
def test_scoring_by_tiles_matches_cross_entropy(head):
    losses = head_loss.token_losses(*head)
    assert torch.equal(losses, head_loss._tiled_losses(*head))
    torch.testing.assert_close(losses, exact(*head), atol=1e-5, rtol=1e-5)


@torch.no_grad()
def test_a_loss_too_large_for_the_tiles_is_still_exact(head):
    _, _, bias, targets = head
    bias[targets[0]] = -200
    assert head_loss._tiled_losses(*head)[0].isinf()
    torch.testing.assert_close(head_loss.token_losses(*head), exact(*head), atol=1e-5, rtol=1e-5)


@torch.no_grad()
def test_scores_follow_an_edit_to_the_loss_of_each_token(head, monkeypatch):
    def smoothed(logits, targets):
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=0.1)

    monkeypatch.setattr(head_loss, "of_logits", smoothed)
    with pytest.warns(twins.FastPathWarning):
        losses = head_loss.token_losses(*head)
    torch.testing.assert_close(losses, exact(*head, label_smoothing=0.1), atol=1e-5, rtol=1e-5)

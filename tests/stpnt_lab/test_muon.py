import pytest
import torch

from stpnt_lab.config import read_config
from stpnt_lab.experiments.tokens import build_token_model
from stpnt_lab.training.muon import ITERATIONS, QUINTIC, orthogonalise
from stpnt_lab.training.optimizers import build_optimizers


@pytest.mark.parametrize("columns", [128, 512])
@pytest.mark.parametrize("rank", [1, 10, 128])
def test_the_iterations_apply_the_quintic_to_each_singular_value(rank, columns):
    spread = torch.logspace(0, -4, rank)
    x = torch.randn(2, 128, rank) * spread @ torch.randn(2, rank, columns)
    left, values, right = torch.linalg.svd(x.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    a, b, c = QUINTIC
    for _ in range(ITERATIONS):
        values = a * values + b * values**3 + c * values**5
    wanted = left * values[:, None] @ right
    assert (orthogonalise(x) - wanted).norm() < 0.005 * wanted.norm()


def test_muons_own_settings_reach_it_and_leave_adamw_alone():
    keys = "lr=0.01", "weight_decay=0.1", "muon_lr_factor=3", "muon_momentum=0.5"
    config = read_config("art", [f"train.{key}" for key in keys])
    adamw, ours = build_optimizers(build_token_model(config, 19), config.train, torch.float32)
    matrix = ours.param_groups[0]["params"][0]
    start, twin = matrix.detach().clone(), matrix.detach().clone().requires_grad_()
    theirs = torch.optim.Muon([twin], 0.03, 0.1, momentum=0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        matrix.grad = torch.randn_like(matrix)
        twin.grad = matrix.grad.clone()
        ours.step()
        theirs.step()
    assert (matrix - twin).norm() < 0.03 * (twin - start).norm()
    assert {group["lr"] for group in adamw.param_groups} == {0.01}

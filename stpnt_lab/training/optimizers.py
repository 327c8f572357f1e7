"""The optimisers and the learning rate's course."""

import math

import torch
from torch import nn

from stpnt_lab.config.schema import TrainConfig
from stpnt_lab.training.muon import Muon
from stpnt_lab.user_code.classes import import_class, is_import_path


def build_optimizers(
    model: nn.Module, config: TrainConfig, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Muon, if chosen, takes the stack's matrices named `weight`, and AdamW all the rest.

    The name decides, not the size, or a narrower model would get another optimiser in silence.
    Weight decay spares the stack's other tensors: on a gate's bias it would pull λ towards 1/2.
    A cache counts as a part of the stack.
    """
    matrices, tables, small = [], [], []
    for name, parameter in model.named_parameters():
        inside = name.startswith(("stack.", "cache."))
        if parameter.ndim == 2 and not inside:
            tables.append(parameter)
        elif parameter.ndim == 2 and "weight" in name.rpartition(".")[2]:
            matrices.append(parameter)
        else:
            small.append(parameter)

    use_muon = config.optimizer == "muon" and bool(matrices)
    groups = [
        {"params": tables if use_muon else tables + matrices, "weight_decay": config.weight_decay},
        {"params": small, "weight_decay": 0.0},
    ]
    groups = [group for group in groups if group["params"]]
    if is_import_path(config.optimizer):
        return [import_class(config.optimizer, torch.optim.Optimizer)(groups, lr=config.lr)]
    adamw = torch.optim.AdamW(groups, config.lr, config.betas, fused=True)
    if not use_muon:
        return [adamw]
    own = config.muon_momentum, config.muon_lr_factor
    return [adamw, Muon(matrices, config.lr, config.weight_decay, dtype, *own)]


def learning_rate(config: TrainConfig, spent: float) -> float:
    """The learning rate once the share `spent` of the budget is gone."""
    if spent < config.warmup:
        return config.lr * spent / config.warmup
    if config.schedule == "constant" or config.warmup == 1:
        return config.lr
    if config.schedule == "wsd":  # warm-up, stable, decay (Hu et al. 2024)
        return config.lr * min(1.0, max(0.0, 1 - spent) / config.cooldown)
    left = max(0.0, (1 - spent) / (1 - config.warmup))
    return config.lr * (left if config.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)

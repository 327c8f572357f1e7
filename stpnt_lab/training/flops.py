"""The model FLOPs utilisation (Chowdhery et al. 2022): useful arithmetic over the GPUs' peak."""

import torch
from torch import nn

from stpnt import LanguageModel, PlasticCache
from stpnt.layers import PlasticAttention, SoftmaxAttention

# Dense bf16 TFLOP/s, from NVIDIA's data sheets. The first name that fits counts.
PEAKS = {
    "B200": 2250, "H200 NVL": 835, "H200": 989, "H100 NVL": 835, "H100 PCIe": 756, "H100": 989,
    "A100": 312, "L40S": 362, "RTX 4090": 165,
}  # fmt: skip


def flops_per_token(model: nn.Module, length: int, rows: int) -> int | None:
    """Of training a language model on `rows` windows at a time. Repeated work does not count.

    A weight that a token meets costs a multiplication and an addition, once forwards and twice
    backwards. Attention meets its keys and values, or writes and reads its state, in the same way.
    A frozen model has no backward pass, and gets no figure.
    """
    if not isinstance(model, LanguageModel) or not model.head.requires_grad:
        return None
    words, width = model.head.shape
    if model.sampled_words:
        words = min(words, rows * length + model.sampled_words)
    met = words * width + sum(weight.numel() for weight in model.stack.parameters())
    for layer in model.modules():
        if isinstance(layer, SoftmaxAttention):
            met += 2 * width * min(length, layer.window)
        elif isinstance(layer, PlasticAttention):
            met += 2 * width * layer.head_size
        elif isinstance(layer, PlasticCache):
            met += layer.heads * width * layer.size + sum(x.numel() for x in layer.parameters())
    return 6 * met


def peak_flops(device: torch.device, precision: str) -> float | None:
    """A second. None where we do not know it."""
    if device.type != "cuda" or precision != "bf16":
        return None
    name = torch.cuda.get_device_name(device)
    return next((1e12 * peak for card, peak in PEAKS.items() if card in name), None)

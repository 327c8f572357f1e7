"""The classic recurrent baselines, under the layer contract."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stpnt.protocols import State, Trace

MAX_FUSED_CELL = 64  # above this size torch's batched matrix products win


def run_lstm(lstm: nn.LSTM, x: Tensor, state: State) -> tuple[Tensor, State]:
    """A one-layer `nn.LSTM` with the batch-first state (h, c)."""
    zeros = x.new_zeros(len(x), lstm.hidden_size, dtype=lstm.weight_hh_l0.dtype)
    h, c = (zeros, zeros) if state is None else state
    if x.is_cpu and lstm.hidden_size <= MAX_FUSED_CELL:
        from stpnt.ops.lstm import lstm_scan  # Numba loads only when it is used

        drive = F.linear(x, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)
        return lstm_scan(drive, lstm.weight_hh_l0, h, c)
    y, (h, c) = lstm(x, (h[None].contiguous(), c[None].contiguous()))
    return y, (h[0].to(zeros.dtype), c[0].to(zeros.dtype))


class LSTM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        y, state = run_lstm(self.lstm, x, state)
        return y, state, {}


class GRU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        y, h = self.gru(x, None if state is None else state[None].contiguous())
        return y, h[0].to(self.gru.weight_hh_l0.dtype), {}

"""STPN-RNN, a recurrent network with short-term plasticity in every synapse."""

import torch
from torch import Tensor, nn

from stpnt import twins
from stpnt.layers.gates import Plasticity
from stpnt.layers.recurrent import readout, uniform
from stpnt.ops import examples, stpn
from stpnt.ops.attention import Backend, at_least_float32
from stpnt.protocols import State, Trace

MAX_FUSED_INPUTS = 1024
SMALL_TRIAL = 4, 4  # the width and the units


class STPNRNN(nn.Module):
    """STPN-RNN (Garcia Rodriguez et al. 2022) is an RNN whose weights change as it reads.

    Every synapse has a trace F, with its own decay Λ and gain Γ: see `stpnt.ops.stpn`.
    The published cell is `free`; `bounded` holds Λ in (0, 1). The trace gives, for each unit, the
    mean over its synapses of what stays, Λ / n, as `decay`, and of |Γ h| as `gain`.
    """

    def __init__(
        self,
        width: int,
        hidden: int | None = None,
        plasticity: Plasticity = "bounded",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        units = hidden or width
        self.bounded, self.backend = plasticity == "bounded", backend
        self.fused = backend in ("auto", "cpu", "fla") and width + units <= MAX_FUSED_INPUTS
        self.weight = uniform(units**-0.5, units, width + units)
        self.bias = uniform(units**-0.5, units)
        start = torch.rand(units, width + units)
        self.decay = nn.Parameter(start.logit(1e-4) if self.bounded else start)
        self.gain = uniform(0.001 * units**-0.5, units, width + units)
        self.out = readout(hidden, width)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State, Trace]:
        if state is None:
            state = [part.new_zeros(len(x), *part.shape) for part in (self.bias, self.weight)]
        scan = stpn.stpn_reference
        if x.is_cpu and self.fused:
            from stpnt.ops.stpn_cpu import stpn_fused as scan  # Numba loads only when it is used
        elif self.fused and self.backend == "fla":
            from stpnt.ops.stpn_triton import stpn_fused as scan

        decay = self.decay.sigmoid() if self.bounded else self.decay
        parts = x, self.weight, self.bias, decay, self.gain, *state
        inputs = [at_least_float32(part) for part in parts]
        # For a GPU's kernel, the CPU's stands in, at one small size.
        sizes = (x.shape[2], len(self.bias)) if x.is_cpu else SMALL_TRIAL
        if scan is not stpn.stpn_reference and not twins.is_usable(
            scan, stpn.stpn_reference, examples.stpn, sizes, inputs
        ):
            scan = stpn.stpn_reference
        h, n, fast = scan(*inputs)
        with torch.no_grad():
            trace = {"decay": decay.mean(1) / n, "gain": self.gain.abs().mean(1) * h.abs()}
        return self.out(h.to(self.bias.dtype)), (h[:, -1], fast), trace

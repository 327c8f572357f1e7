"""Sequence layers, each `y, state, trace = layer(x, state)`, and the gates of the plastic one."""

from stpnt.layers.gates import ConstantGate, ContextGate, LSTMGate, NoGate
from stpnt.layers.plastic import PlasticAttention
from stpnt.layers.recurrent import GRU, LSTM
from stpnt.layers.softmax import SoftmaxAttention

__all__ = [
    "GRU",
    "LSTM",
    "ConstantGate",
    "ContextGate",
    "LSTMGate",
    "NoGate",
    "PlasticAttention",
    "SoftmaxAttention",
]

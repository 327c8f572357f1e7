"""Sequence layers, each `y, state, trace = layer(x, state)`, and the gates of the plastic one."""

from stpnt.layers.fast_weights import FastWeights
from stpnt.layers.gates import ConstantGate, ContextGate, GLAGate, LSTMGate, NoGate, RetentionGate
from stpnt.layers.plastic import PlasticAttention
from stpnt.layers.recurrent import GRU, LSTM, RNN
from stpnt.layers.softmax import SoftmaxAttention
from stpnt.layers.stpn import STPNRNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "STPNRNN",
    "ConstantGate",
    "ContextGate",
    "FastWeights",
    "GLAGate",
    "LSTMGate",
    "NoGate",
    "PlasticAttention",
    "RetentionGate",
    "SoftmaxAttention",
]

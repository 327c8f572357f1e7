"""Sequence models that learn to forget."""

from stpnt.attention_matrix import Attention, implied_attention
from stpnt.cache import PlasticCache
from stpnt.cache_fitting import fit_cache
from stpnt.cached_model import CachedModel, WithNeuralCache
from stpnt.contract import ContractError, check_layer
from stpnt.dynamic import DynamicModel
from stpnt.factory import build_cache, build_language_model, build_layer, build_stack
from stpnt.language_model import LanguageModel, OneHotModel
from stpnt.protocols import Batch, Gate, KeyedGate, Layer, State, Task, Trace
from stpnt.stack import Stack
from stpnt.tracing import detailed_traces
from stpnt.vector_model import VectorModel

__all__ = [
    "Attention",
    "Batch",
    "CachedModel",
    "ContractError",
    "DynamicModel",
    "Gate",
    "KeyedGate",
    "LanguageModel",
    "Layer",
    "OneHotModel",
    "PlasticCache",
    "Stack",
    "State",
    "Task",
    "Trace",
    "VectorModel",
    "WithNeuralCache",
    "build_cache",
    "build_language_model",
    "build_layer",
    "build_stack",
    "check_layer",
    "detailed_traces",
    "fit_cache",
    "implied_attention",
]

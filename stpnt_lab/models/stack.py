"""From a config to a stack of layers, and from a stored run to its weights."""

from torch import Tensor, nn

from stpnt import PlasticCache, Stack, VectorModel, build_cache
from stpnt_lab.config import Config
from stpnt_lab.config.reader import differences
from stpnt_lab.messages import UserError
from stpnt_lab.models.layers import build_layer
from stpnt_lab.runs.run import Run


def build_stack(config: Config, width: int | None = None) -> Stack:
    """The layers in `config.model`, which are `model.width` wide unless `width` is given."""
    model, dropout, width = config.model, config.model.dropout, width or config.model.width
    return Stack(
        [build_layer(config, depth, width) for depth in range(len(model.layers))],
        width,
        mlp_ratio=model.mlp_ratio,
        dropout=dropout.residual,
        bare=model.bare,
        mlp_dropout=dropout.mlp,
        locked_dropout=dropout.locked,
    )


def build_model_cache(config: Config) -> PlasticCache | None:
    model = config.model
    if not model.cache:
        return None
    return build_cache(model.width, model.cache, model.cache_heads, model.cache_gate, model.backend)


def build_vector_model(config: Config, inputs: int, outputs: int) -> VectorModel:
    """The stack in `config.model`, between a projection of `inputs` numbers and a head."""
    dropout, sizes = config.model.dropout, (inputs, config.model.width, outputs)
    return VectorModel(build_stack(config), *sizes, dropout.input, dropout.output, dropout.locked)


def load_weights(model: nn.Module, run: Run, weights: dict[str, Tensor] | None = None) -> None:
    """All of the run's weights, or else those given."""
    weights = run.weights() if weights is None else weights
    there, here = [
        {name: tuple(x.shape) for name, x in side.items()} for side in (weights, model.state_dict())
    ]
    for name, stored, wanted in differences(there, here):
        raise UserError(
            f"the weights in {run.folder} do not fit this model: "
            f"{name} is {stored or 'absent'} there, and {wanted or 'absent'} here"
        )
    model.load_state_dict(weights)

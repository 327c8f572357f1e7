"""The classes through which transformers loads an exported run. The model inside is our own."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.utils import ModelOutput, can_return_tuple

from stpnt import OneHotModel, State, boundaries
from stpnt import state as states
from stpnt_lab.config.schema import Config, TaskSettings
from stpnt_lab.experiments.tokens import build_token_model


class StpntConfig(PreTrainedConfig):
    model_type = "stpnt"

    model: dict | None = None
    """The run's `model` section. A file of the user's own is named relative to the folder."""
    length: int = 1
    """The run's `task.length`."""
    vocab_size: int = 1
    reset_at: int | None = None
    """The end-of-text token, if each document is read from an empty state."""
    max_position_embeddings: int = 1
    """The window that lm-evaluation-harness reads. Only absolute positions enforce a limit."""


class StpntTokenizer(TokenizersBackend):
    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    @property
    def bos_token_id(self) -> int:
        """For plain text it is a line end, which decoding would drop if it were a special token."""
        return int(self.init_kwargs["start_id"])

    @property
    def eos_token_id(self) -> int:
        """Each text is read as if another had just ended."""
        return self.bos_token_id


@dataclass
class StateCache:
    """The model's state after `length` columns of input, in the place of a key-value cache."""

    state: State
    length: int
    is_compileable: ClassVar[bool] = False

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, beams: Tensor) -> None:
        self.state = states.index(self.state, beams)


@dataclass
class StpntOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: StateCache | None = None


class StpntForCausalLM(PreTrainedModel, GenerationMixin):
    config: StpntConfig
    config_class = StpntConfig
    base_model_prefix = "model"
    _is_stateful = True  # so assisted generation, which would rewind the state, is refused

    def __init__(self, config: StpntConfig) -> None:
        super().__init__(config)
        with torch.device("cpu"):  # not on the meta device: layers compute their first weights
            self.model = build_token_model(_lab_config(config), config.vocab_size)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Loading empties the buffers that are not stored, and asks for them here."""
        if isinstance(module, OneHotModel):
            module.embedding.copy_(torch.eye(len(module.embedding)))
            module.head_bias.zero_()

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        cache: StateCache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = True,
        logits_to_keep: int = 0,
    ) -> StpntOutput:
        """Padding may stand anywhere. Its logits are those of the last real token before it."""
        if not isinstance(cache, StateCache | None):
            raise ValueError("cache must be one that this model returned")
        state, seen = (cache.state, cache.length) if cache else (None, 0)
        length, reset_at = input_ids.shape[1], self.config.reset_at
        mask = None if attention_mask is None else attention_mask[:, -length:].bool()
        mask = None if mask is None or mask.all() else mask
        starts = None if reset_at is None else input_ids == reset_at

        has_plain_head = self.model.has_plain_head()  # if so, only the kept tokens need logits
        read = self.model.features if has_plain_head else self.model
        outputs, state, _ = boundaries.call(read, input_ids, state, mask, starts)
        if mask is not None:  # `generate` reads the last column, even in a right-padded batch
            latest = (torch.arange(length, device=mask.device) * mask).cummax(1).values
            outputs = outputs.take_along_dim(latest[..., None], 1)
        outputs = outputs[:, -logits_to_keep:]
        logits = self.model.logits(outputs) if has_plain_head else outputs

        loss = None if labels is None else self.loss_function(logits, labels, logits.shape[-1])
        cache = None if use_cache is False else StateCache(state, seen + length)
        return StpntOutput(loss=loss, logits=logits, cache=cache)


class _Window(TaskSettings):
    """All that a model needs to know of its task."""

    READS_TOKENS: ClassVar[bool] = True
    kind: str = "text"
    length: int

    def check(self, config: Config) -> None:
        pass


class _ModelOnly(Config):
    task: _Window


def _lab_config(config: StpntConfig) -> Config:
    sections = {"model": config.model, "task": {"length": config.length}}
    built = _ModelOnly.model_validate(sections | {"train": {"max_steps": 1}})
    folder = Path(config.name_or_path).resolve()
    files = {key: f"{folder}/{name}" for key, name in built.own_classes().items() if ".py:" in name}
    if files and not folder.is_dir():
        raise ValueError("this model has code of its own, so load it from a local folder")
    return built.with_values(files)

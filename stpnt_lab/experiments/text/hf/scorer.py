"""A pretrained model of transformers, with the members that our scoring loop uses."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from stpnt import State, Trace
from stpnt.ops import head_loss
from stpnt_lab.experiments.text.ready_tokenizers import plain
from stpnt_lab.messages import UserError, first_line
from tasks.tokenizer import Tokenizer


class PretrainedScorer(nn.Module):
    """`name` is a model on the hub or a folder. Code that comes with it is never run."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__()
        try:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
            theirs = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # the library raises a dozen kinds
            raise UserError(
                f"could not load {name} ({first_line(error)}). Give a causal language model that "
                "needs no code of its own, on the hub or in a folder"
            ) from error
        model, loading = loaded
        if missing := sorted(loading["missing_keys"]):  # they would be random
            raise UserError(f"{name} has no weights for {missing[0]}, so it cannot predict text")
        self.model = model.to(device).eval()
        if self._sees_ahead():
            raise UserError(f"{name} sees the tokens that it is to predict, as BERT does")
        self.tokenizer = _as_ours(theirs, name)
        self.revision = _revision(name)

    @property
    def head(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    @property
    def max_length(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    def token_losses(
        self, tokens: Tensor, targets: Tensor, state: State = None, starts: Tensor | None = None
    ) -> tuple[Tensor, State, Trace]:
        """As `LanguageModel.token_losses`, but no state is carried."""
        if starts is None:
            return self._losses(tokens, targets), None, {}
        losses = []
        for row, flags in enumerate(starts):
            cuts = sorted({0, *flags.nonzero()[:, 0].tolist(), len(flags)})
            for first, end in pairwise(cuts):
                document = slice(row, row + 1), slice(first, end)
                losses.append(self._losses(tokens[document], targets[document]))
        return torch.cat(losses, 1).view(targets.shape), None, {}

    def _logits(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits

    def _losses(self, tokens: Tensor, targets: Tensor) -> Tensor:
        logits = self._logits(tokens).flatten(0, 1)
        return head_loss.of_logits(logits, targets.flatten()).view(targets.shape)

    @torch.no_grad()
    def _sees_ahead(self) -> bool:
        """transformers loads a masked model as a causal one, whose perplexity would be false."""
        last = len(self.head) // 2
        texts = [torch.tensor([[3, x]], device=self.head.device) for x in (last, last + 1)]
        one, other = (self._logits(text)[0, 0] for text in texts)
        return not torch.allclose(one, other, rtol=1e-5, atol=1e-5)


def _revision(name: str) -> str | None:
    """The commit that was loaded from the hub, which names its folder in the cache."""
    file = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(file).parent.name if isinstance(file, str) else None


def _as_ours(theirs: Any, name: str) -> Tokenizer:
    """A text is read after the token that begins one, as in lm-evaluation-harness."""
    inner = getattr(theirs, "backend_tokenizer", None)
    if inner is None or theirs.eos_token_id is None:
        raise UserError(f"{name} needs a tokenizer.json with an end-of-text token")
    tokenizer = Tokenizer(plain(inner).to_str(), theirs.eos_token_id)
    if theirs.bos_token_id is not None:
        tokenizer.lead = [theirs.bos_token_id]
    return tokenizer

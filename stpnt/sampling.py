"""Sampling from a language model, with constant work for each token."""

from collections.abc import Iterator, Sequence

import torch

from stpnt.language_model import LanguageModel
from stpnt.stepping import stepping

PROMPT_BLOCK = 4096


@torch.inference_mode()
def sample(
    model: LanguageModel,
    prompt: Sequence[int],
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int = 0,
) -> Iterator[int]:
    """Yield tokens without end. Temperature 0 takes the likeliest. Call `model.eval()` first.

    A model with absolute positions restarts from its last half window whenever the window is full.
    """
    generator = torch.Generator().manual_seed(seed)
    model, window = stepping(model), model.max_length
    context = list(prompt[-window:] if window else prompt)
    unread, state = context.copy(), None
    while True:
        for block in torch.tensor([unread], device=model.head.device).split(PROMPT_BLOCK, 1):
            hidden, state, _ = model.features(block, state)
        logits = model.logits(hidden[0, -1]).double().cpu()
        if temperature == 0:
            token = int(logits.argmax())
        else:
            if top_k is not None and top_k < len(logits):
                logits[logits < logits.topk(top_k).values[-1]] = -torch.inf
            # One draw against the running sum: torch.multinomial draws for every word.
            below = ((logits - logits.max()) / temperature).exp_().cumsum_(0)
            draw = (1 - torch.rand((), generator=generator, dtype=below.dtype)) * below[-1]
            token = int(torch.searchsorted(below, draw))
        yield token

        unread = [token]
        if window:
            context.append(token)
            if len(context) > window:
                context = context[-max(1, window // 2) :]
                unread, state = context.copy(), None

"""Sampling from a language model, with constant work for each token."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stpnt import boundaries
from stpnt import state as states
from stpnt.language_model import LanguageModel
from stpnt.protocols import State
from stpnt.stepping import stepping

PROMPT_BLOCK = 4096  # tokens read at once, over all rows
PADDING = -1


def draw(
    logits: Tensor,
    generator: torch.Generator,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> int:
    """One token, from logits [vocab_size]."""
    logits = logits.to("cpu", torch.float64)
    if not math.isfinite(largest := float(logits.max())):
        raise FloatingPointError("the model's logits are not finite")
    if temperature == 0:
        return int(logits.argmax())
    if top_k is not None and top_k < len(logits):
        logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
    weights = (logits - largest).div_(temperature).exp_()
    if top_p is not None and top_p < 1:
        weights = _keep_likeliest(weights, top_p)
    # One draw against the running sum: torch.multinomial draws for every word.
    below = weights.detach().cumsum_(0).numpy()
    share = 1 - float(torch.rand((), generator=generator, dtype=torch.float64))
    return int(below.searchsorted(share * below[-1]))


def _keep_likeliest(weights: Tensor, top_p: float) -> Tensor:
    """The fewest tokens that hold `top_p` of the weight, and any that tie with the last of them."""
    ranked = weights.sort(descending=True).values
    totals = ranked.cumsum(0)
    return weights * (weights >= ranked[torch.searchsorted(totals, top_p * float(totals[-1]))])


def check_options(temperature: float, top_k: int | None, top_p: float | None) -> None:
    if not 0 <= temperature < math.inf:
        raise ValueError(f"the temperature must be 0 or more, not {temperature}")
    if top_k is not None and top_k < 1:
        raise ValueError(f"top-k must be 1 or more, not {top_k}")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"top-p must be above 0 and at most 1, not {top_p}")


def sample(
    model: LanguageModel,
    prompt: Sequence[int],
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int = 0,
    never: int | None = None,
    top_p: float | None = None,
    stop: int | None = None,
) -> Iterator[int]:
    """Yield tokens without end, or until the token `stop` is drawn. Call `model.eval()` first.

    Temperature 0 takes the likeliest token. Otherwise the draw is from the `top_k` likeliest, and
    among those from the fewest that hold `top_p` of the probability. The token `never` is not
    drawn. A model with absolute positions restarts from its last half window whenever the window
    is full.
    """
    for tokens in sample_batch(model, [prompt], temperature, top_k, seed, never, top_p, stop):
        yield tokens[0]


@torch.inference_mode()
def sample_batch(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int = 0,
    never: int | None = None,
    top_p: float | None = None,
    stop: int | None = None,
) -> Iterator[dict[int, int]]:
    """Continue prompts of any lengths together, each as `sample` would continue it alone.

    Each step yields a dict from the index of a prompt to its next token. A prompt that draws
    `stop` is left out from then on, and the steps end when none is left.
    """
    check_options(temperature, top_k, top_p)
    if not all(hasattr(prompt, "__len__") and len(prompt) for prompt in prompts):
        raise ValueError("each prompt must be a list of one or more tokens")
    model = stepping(model)
    has_plain_head = model.has_plain_head()  # if so, only the last token needs logits
    read = model.features if has_plain_head else model.forward
    rows = [_Row(index, prompt, seed, model.max_length) for index, prompt in enumerate(prompts)]
    state: State = None
    device = model.head.device
    while rows:
        last, state = _read_unread(read, rows, state, device)
        if has_plain_head:  # a lone vector has a faster product
            last = model.logits(last[0])[None] if len(rows) == 1 else model.logits(last)
        if never is not None:
            last[:, never] = -torch.inf
        for row, logits in zip(rows, last.cpu().unbind(), strict=True):
            row.add(draw(logits, row.generator, temperature, top_k, top_p))

        going_on = [place for place, row in enumerate(rows) if row.latest != stop]
        if len(going_on) < len(rows):
            rows, state = [rows[place] for place in going_on], states.index(state, going_on)
        if rows:
            yield {row.index: row.latest for row in rows}


class _Row:
    """One prompt's random numbers, and the tokens that the model has yet to read."""

    def __init__(self, index: int, prompt: Sequence[int], seed: int, window: int | None) -> None:
        self.index, self.window = index, window
        self.generator = torch.Generator().manual_seed(seed)
        self._restart(prompt[-window:] if window else prompt)

    @property
    def latest(self) -> int:
        return self.unread[-1]

    def add(self, token: int) -> None:
        self.unread, self.is_fresh = [token], False
        if self.window:
            self.context.append(token)
            if len(self.context) > self.window:
                self._restart(self.context[-max(1, self.window // 2) :])

    def _restart(self, context: Sequence[int]) -> None:
        self.context, self.unread, self.is_fresh = list(context), list(context), True


def _read_unread(
    read: boundaries.Part, rows: list[_Row], state: State, device: torch.device
) -> tuple[Tensor, State]:
    """The output at each row's latest token, and the state. Padding goes on the left."""
    fresh = [row.is_fresh for row in rows]
    if not any(fresh):  # the usual step: one token in each row
        outputs, state, _ = read(torch.tensor([row.unread for row in rows], device=device), state)
        return outputs[:, -1], state
    state = None if all(fresh) else states.reset(state, torch.tensor(fresh, device=device))
    longest = max(len(row.unread) for row in rows)
    padded = [[PADDING] * (longest - len(row.unread)) + row.unread for row in rows]
    size = max(1, PROMPT_BLOCK // len(rows))
    for start in range(0, longest, size):
        block = [tokens[start : start + size] for tokens in padded]
        tokens = torch.tensor(block, device=device)
        mask = tokens != PADDING if any(row[0] == PADDING for row in block) else None
        outputs, state, _ = boundaries.call(read, tokens, state, mask, None)
    return outputs[:, -1], state

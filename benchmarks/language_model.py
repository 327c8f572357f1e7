"""Tokens a second of the shipped models, beside a GPT-2 of the same width and depth."""

import importlib.util
from collections.abc import Callable
from functools import partial
from itertools import count, islice, product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.timing import WARM_UPS, print_table, race, start
from stpnt.sampling import draw, sample
from stpnt_lab.config import Config, read_config
from stpnt_lab.experiments.base import open_experiment
from stpnt_lab.experiments.tokens import build_token_model
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer
from tasks.text import TextTask
from tasks.tokenizer import fit_tokenizer

VOCABULARIES = {"war-and-peace": 81, "wikitext-2": 33_278}
MODES = ("eager", "compiled")
PROMPT, SAMPLED = 4096, 40
HAS_PEER = importlib.util.find_spec("transformers") is not None


def gpt2(width: int, heads: int, depth: int, vocab_size: int, positions: int) -> Any:
    """Without dropout, which would only slow it."""
    from transformers import GPT2Config, GPT2LMHeadModel

    settings = GPT2Config(
        vocab_size=vocab_size, n_positions=positions, n_embd=width, n_head=heads,
        n_layer=depth, activation_function="gelu", bos_token_id=0, eos_token_id=0,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0,
    )  # fmt: skip
    return GPT2LMHeadModel(settings)


def gpt2_like(config: Config, vocab_size: int, positions: int) -> torch.nn.Module:
    model = config.model
    return gpt2(model.width, model.heads, len(model.layers), vocab_size, positions)


def our_step(config: Config, task: TextTask, vocab_size: int, device: torch.device) -> Callable:
    trainer = Trainer(build_token_model(config, vocab_size), task, config, device, Processes())
    steps = count()
    return lambda: trainer.step(next(steps), 1e-4)


def peer_step(
    config: Config,
    task: TextTask,
    vocab_size: int,
    device: torch.device,
    bf16: bool,
    compiled: bool,
) -> Callable:
    model = gpt2_like(config, vocab_size, config.task.length).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    inputs, targets = (x.to(device) for x in task.batch(0)[:2])

    def loss() -> torch.Tensor:
        logits = model(inputs, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    objective = torch.compile(loss) if compiled else loss

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            value = objective()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def training(name: str, device: torch.device) -> list[dict[str, object]]:
    config, vocab_size = read_config(name), VOCABULARIES[name]
    jobs = {"ours": ["train.sampled_words=null"]}
    jobs |= {"ours, sampled words": []} if config.train.sampled_words else {}
    reading, tokens = (
        open_experiment(config).training,
        np.random.default_rng(0).integers(vocab_size, size=10**6),
    )
    task = TextTask({"train": tokens}, fit_tokenizer("char", []), reading, reading, seed=0)
    rivals = {}
    for compiled in (False, True):
        for job in jobs:
            own = read_config(name, [f"train.compile={compiled}", *jobs[job]])
            rivals[f"{job}, {MODES[compiled]}"] = our_step(own, task, vocab_size, device)
        for bf16 in (False, True) if HAS_PEER else ():
            peer = f"GPT-2, {'bf16' if bf16 else 'float32'}, {MODES[compiled]}"
            rivals[peer] = peer_step(config, task, vocab_size, device, bf16, compiled)
    return speeds(f"train {name}", reading.length * reading.batch_size, race(rivals, 7))


@torch.inference_mode()
def generation(name: str, device: torch.device) -> list[dict[str, object]]:
    """Reading the prompt is left out of the time."""
    config, vocab_size, rounds = read_config(name), VOCABULARIES[name], 5
    prompt = torch.randint(vocab_size, (1, PROMPT), device=device)
    stream = sample(build_token_model(config, vocab_size).to(device).eval(), prompt[0].tolist())
    rivals = {"ours": lambda: list(islice(stream, SAMPLED))}
    if HAS_PEER:
        from transformers import StaticCache

        def sample_peer(peer: Any, cache: Any) -> None:
            token, generator = 0, torch.Generator()
            for _ in range(SAMPLED):
                logits = peer(torch.tensor([[token]], device=device), past_key_values=cache).logits
                token = draw(logits[0, -1], generator)

        # A static cache is not copied at each token, and compiles without changing its shape.
        modes = ("eager", "eager, static cache", "compiled, static cache")
        room = PROMPT + (WARM_UPS + rounds) * SAMPLED
        for dtype, mode in product((torch.float32, torch.bfloat16), modes):
            peer = gpt2_like(config, vocab_size, room).to(device, dtype).eval()
            cache = StaticCache(peer.config, room) if "static" in mode else None
            cache = peer(prompt, past_key_values=cache, logits_to_keep=1).past_key_values
            peer = torch.compile(peer, dynamic=False) if "compiled" in mode else peer
            rivals[f"GPT-2, {str(dtype)[6:]}, {mode}"] = partial(sample_peer, peer, cache)
    return speeds(f"generate {name}, after {PROMPT:,} tokens", SAMPLED, race(rivals, rounds))


def speeds(job: str, tokens: int, times: dict[str, float]) -> list[dict[str, object]]:
    best = min((ms for who, ms in times.items() if who.startswith("GPT-2")), default=np.nan)
    return [
        {"job": job, "model": who, "tokens a second": f"{1000 * tokens / ms:,.0f}"}
        | {"gain over the best GPT-2": f"{best / ms:.2f}"}
        for who, ms in times.items()
    ]


if __name__ == "__main__":
    device = start(__doc__)
    for job in (generation, training):
        for name in VOCABULARIES:
            print_table(job(name, device))

"""Tokens a second of the shipped models, beside a GPT-2 of the same width and depth."""

import importlib.util
from collections.abc import Callable
from itertools import count, islice

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.timing import print_table, race, start
from stpnt.sampling import sample
from stpnt_lab import hardware
from stpnt_lab.config import Config, read_config
from stpnt_lab.experiment import training_reading
from stpnt_lab.models.building import build_model
from stpnt_lab.training.processes import Processes
from stpnt_lab.training.trainer import Trainer
from tasks.text import TextTask
from tasks.tokenizer import fit_tokenizer

VOCABULARIES = {"war-and-peace": 81, "wikitext-2": 33_278}
PROMPT, SAMPLED = 4096, 200
HAS_PEER = importlib.util.find_spec("transformers") is not None


def gpt2(config: Config, vocab_size: int, positions: int) -> torch.nn.Module:
    """Without dropout, which would only slow it."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = config.model
    settings = GPT2Config(
        vocab_size=vocab_size, n_positions=positions, n_embd=model.width, n_head=model.heads,
        n_layer=len(model.layers), activation_function="gelu", bos_token_id=0, eos_token_id=0,
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0,
    )  # fmt: skip
    return GPT2LMHeadModel(settings)


def our_step(config: Config, task: TextTask, vocab_size: int, device: torch.device) -> Callable:
    trainer = Trainer(build_model(config, vocab_size), task, config, device, Processes())
    steps = count()
    return lambda: trainer.step(next(steps), 1e-4)


def peer_step(config: Config, task: TextTask, vocab_size: int, device: torch.device) -> Callable:
    model = gpt2(config, vocab_size, config.task.length).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    inputs, targets = (x.to(device) for x in task.batch(0)[:2])

    def loss() -> torch.Tensor:
        logits = model(inputs, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    objective = torch.compile(loss) if config.train.compile else loss

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=hardware.has_fast_bf16(device)):
            value = objective()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def training(name: str, compiled: bool, device: torch.device) -> dict[str, object]:
    config, vocab_size = read_config(name, [f"train.compile={compiled}"]), VOCABULARIES[name]
    reading, tokens = (
        training_reading(config),
        np.random.default_rng(0).integers(vocab_size, size=10**6),
    )
    task = TextTask({"train": tokens}, fit_tokenizer("char", []), reading, reading, seed=0)
    makers = {"ours": our_step} | ({"GPT-2": peer_step} if HAS_PEER else {})
    times = race({who: make(config, task, vocab_size, device) for who, make in makers.items()})
    job = f"train {name}, {'compiled' if compiled else 'eager'}"
    return speeds(job, reading.length * reading.batch_size, times)


@torch.inference_mode()
def generation(name: str, device: torch.device) -> dict[str, object]:
    """Reading the prompt is left out of the time."""
    config, vocab_size, rounds = read_config(name), VOCABULARIES[name], 3
    prompt = torch.randint(vocab_size, (1, PROMPT), device=device)
    stream = sample(build_model(config, vocab_size).to(device).eval(), prompt[0].tolist())
    rivals = {"ours": lambda: list(islice(stream, SAMPLED))}
    if HAS_PEER:
        peer = gpt2(config, vocab_size, PROMPT + SAMPLED).to(device).eval()
        cache = peer(prompt).past_key_values

        def sample_peer() -> None:
            token = prompt[:, -1:]
            for _ in range(SAMPLED):
                logits = peer(token, past_key_values=cache).logits
                token = torch.multinomial(logits[:, -1].softmax(-1), 1)
            cache.crop(-SAMPLED)

        rivals["GPT-2"] = sample_peer
    return speeds(f"generate {name}, after {PROMPT:,} tokens", SAMPLED, race(rivals, rounds))


def speeds(job: str, tokens: int, times: dict[str, float]) -> dict[str, object]:
    row = {"job": job} | {who: f"{1000 * tokens / ms:,.0f}" for who, ms in times.items()}
    return row | ({"gain": times["GPT-2"] / times["ours"]} if HAS_PEER else {})


if __name__ == "__main__":
    device = start(__doc__)
    rows = [training(name, compiled, device) for name in VOCABULARIES for compiled in (False, True)]
    print_table(rows + [generation(name, device) for name in VOCABULARIES])

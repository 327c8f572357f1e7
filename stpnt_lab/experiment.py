"""From a config to the task that it describes."""

from typing import Any

from stpnt_lab.config import Config
from stpnt_lab.data.corpus import Corpus
from stpnt_lab.messages import UserError, note
from tasks.text import Reading, TextTask


def training_reading(config: Config) -> Reading:
    return Reading(config.task.length, config.train.batch_size, bool(config.train.carry_state))


def evaluation_reading(config: Config) -> Reading:
    training, given = training_reading(config), config.eval
    length = given.length or training.length
    # As many tokens at a time as one pass of training takes, whatever the length.
    rows = max(1, training.length * training.batch_size // config.train.accumulation // length)
    carry_state = training.carry_state if given.carry_state is None else given.carry_state
    return Reading(length, given.batch_size or rows, carry_state)


def protocol(config: Config) -> dict[str, Any]:
    """All that a reported score depends on, besides the weights and the data."""
    reading = evaluation_reading(config)
    return {
        "tokenizer": config.task.tokenizer,
        "length": reading.length,
        "carry_state": reading.carry_state,
        "precision": "float32",
    }


def point_out_unfair_carrying(config: Config, carried: bool) -> None:
    if carried and any(e["kind"] == "linear" and "gate" not in e for e in config.model.layers):
        note(
            "A linear layer never forgets, so carried state drowns it in old text. To compare it "
            "with other models, give them all train.carry_state=false."
        )


def build_task(config: Config, corpus: Corpus) -> TextTask:
    readings = training_reading(config), evaluation_reading(config)
    point_out_unfair_carrying(config, any(reading.carry_state for reading in readings))
    task = TextTask(corpus.splits, corpus.tokenizer, *readings, config.seed)
    if task.steps_per_epoch == 0:
        raise UserError(
            f"the corpus is too short: it has {len(corpus.splits['train']):,} training tokens, and "
            f"one batch takes train.batch_size × task.length = "
            f"{config.train.batch_size} × {config.task.length}"
        )
    return task

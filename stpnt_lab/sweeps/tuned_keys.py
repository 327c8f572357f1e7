"""Which of the keys in `tune` a cell is tuned over, with a check of their values."""

from contextlib import suppress

from stpnt_lab.config import Config
from stpnt_lab.messages import UserError
from stpnt_lab.sweeps.cells import Cell, describe
from stpnt_lab.sweeps.job_maker import JobMaker
from stpnt_lab.sweeps.space import LR, Range, Space, ends_of

NEVER_TUNED = (
    *("train.carry_state", "eval.carry_state", "task.kind", "task.path"),
    *("size.parameters", "size.state_bytes"),
)


def spaces_by_cell(maker: JobMaker) -> dict[str, Space]:
    """By `describe(cell)`. The space of a cell with nothing to tune is empty."""
    spec = maker.spec
    spaces = {describe(cell): _space_of(cell, maker) for cell in spec.cells}
    for cell in spec.cells:
        there = describe(spec.tuned_in(cell))
        ours, theirs = (maker.experiments[x].config.task for x in (describe(cell), there))
        for key in ours.leaking_keys(theirs):
            raise UserError(f"tune.at: with that task.{key}, tuning could see the test period")
        for key in spaces[describe(cell)].keys() - spaces[there].keys():
            raise UserError(f"tune.at: {describe(cell)} needs a {key}, which {there} does not tune")
    asked = {key for cell in spec.cells for key in spec.space(cell)}
    for key in asked - {LR} - {key for space in spaces.values() for key in space}:
        raise UserError(f"tune.{key} makes no difference to any cell")
    return spaces


def _space_of(cell: Cell, maker: JobMaker) -> Space:
    """Without the keys that the cell ignores, since their trials would all be the same."""
    experiment, space = maker.experiments[describe(cell)], maker.spec.space(cell)
    config = experiment.config
    fixed = [f"task.{key}" for key in (*config.task.SAME_IN_TUNING, *config.task.NOT_TUNED)]
    for key in space:
        if any(f"{key}.".startswith(f"{x}.") for x in (*NEVER_TUNED, *config.PARENT_KEYS, *fixed)):
            raise UserError(
                f"tune.{key}: validation scores cannot choose this key fairly; make it an axis"
            )
    if space and not experiment.uses_learning_rate:
        space = {key: x for key, x in space.items() if not key.startswith("train.")}

    def matters(key: str) -> bool:
        configs = _checked(cell, key, space, maker)
        return len(configs) == 1 or any(other != configs[0] for other in configs)

    return {key: choices for key, choices in space.items() if matters(key)}


def _checked(cell: Cell, key: str, space: Space, maker: JobMaker) -> list[Config]:
    """The configs with each of one key's values."""
    choices = space[key]
    try:
        return [maker.config(cell, {key: value}) for value in ends_of(choices)]
    except UserError as error:
        # It may be valid only beside another tuned key, as `agent.bonus` needs planning.
        for end in (0, -1):
            others = {name: ends_of(x)[end] for name, x in space.items()}
            with suppress(UserError):
                return [maker.config(cell, others | {key: value}) for value in ends_of(choices)]
        needs_step = isinstance(choices, Range) and not choices.step and "int" in str(error)
        hint = "\nFor whole numbers, give the range a step, such as step: 1" if needs_step else ""
        raise UserError(f"tune.{key}: {error}{hint}") from None

"""The check that the optional packages are there."""

from importlib.util import find_spec

from stpnt_lab.messages import UserError


def require_transformers() -> None:
    if not find_spec("transformers"):
        raise UserError("this needs the hf extra: pip install 'stpnt[hf]'")

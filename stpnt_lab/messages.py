"""What the user is told: errors that need no traceback, and notes."""

import difflib
import os
import sys
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can put right. The message names the cause."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def note(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr, flush=True)


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(choices)}"

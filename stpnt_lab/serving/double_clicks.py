"""A double click sends a form twice, and the browser drops the first answer with its cookie.

The second must then get the same new token, not another code or a code that has been used up.
The tokens stay in this process's memory, since the database must never hold one.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from math import inf
from time import monotonic

from stpnt_lab.serving.sessions import keyed

SECONDS = 3.0


class Attempt(Future[str]):
    expires = inf


class DoubleClicks:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.recent: dict[str, Attempt] = {}

    def once(self, token: str, form: Sequence[str], step: Callable[[], str]) -> str:
        """The token that `step` gives, or just gave for the same form from the same browser."""
        own = Attempt()
        with self.lock:
            self.recent = {key: x for key, x in self.recent.items() if x.expires > monotonic()}
            first = self.recent.setdefault(keyed(token, repr(form)), own)
        if first is not own:
            return first.result()
        try:
            fresh = step()
        except BaseException as error:
            own.expires = -inf  # a later try is a new one, and counts
            own.set_exception(error)
            raise
        with self.lock:  # the cookie may yet arrive between the two clicks
            self.recent[keyed(fresh, repr(form))] = own
        own.expires = monotonic() + SECONDS
        own.set_result(fresh)
        return fresh

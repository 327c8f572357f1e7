"""A double click sends a form twice, and the browser drops the first answer with its cookie.

The second must then get the same new token, not another code or a code that has been used up.
The tokens stay in this process's memory, since the database must never hold one.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from math import inf
from time import monotonic

from stpnt_lab.serving.sessions import keyed, new_token

SECONDS = 3.0


class Attempt(Future[str]):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.expires = form, inf


class DoubleClicks:
    def __init__(self) -> None:
        self.lock, self.key = threading.Lock(), new_token()
        self.latest: dict[str, Attempt] = {}
        """One for each token, or a code could be guessed at without limit just after its use."""

    def once(self, token: str, form: Sequence[str], step: Callable[[], str]) -> str:
        """The token that `step` gives, or just gave for the same form from the same browser."""
        own = Attempt(keyed(self.key, repr(form)))
        with self.lock:
            self.latest = {key: x for key, x in self.latest.items() if x.expires > monotonic()}
            if token not in self.latest or self.latest[token].form != own.form:
                self.latest[token] = own
            first = self.latest[token]
        if first is not own:
            return first.result()
        try:
            fresh = step()
        except BaseException as error:
            own.expires = -inf  # a later try is a new one, and counts
            own.set_exception(error)
            raise
        with self.lock:  # the cookie may yet arrive between the two clicks
            self.latest[fresh] = own
        own.expires = monotonic() + SECONDS
        own.set_result(fresh)
        return fresh

"""The two steps of a login. A browser holds a random token, and the database only its digest."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from time import time

from stpnt_lab.serving import passwords
from stpnt_lab.serving.accounts import canonical
from stpnt_lab.serving.database import Database

MINUTE, HOUR = 60, 3600
CODE_LIFE, CODE_TRIES, SESSION_LIFE = 10 * MINUTE, 5, 12 * HOUR
# How many, in how many seconds.
LIMITS = {"client": (100, 15 * MINUTE), "password": (10, 15 * MINUTE), "mail": (5, HOUR)}


class Refused(Exception):
    """The message is for the visitor."""

    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(message)
        self.status = status


def new_token() -> str:
    return secrets.token_urlsafe(32)


def keyed(token: str, text: str) -> str:
    """The token is not stored, so a copy of the database cannot be searched for six digits."""
    return hmac.new(token.encode(), text.encode(), hashlib.sha256).hexdigest()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Sessions(Database):
    def begin(
        self, email: str, password: str, client: str, send: Callable[[str, str], None]
    ) -> str:
        """Check the password and send a code. Returns the one token that the code will fit."""
        email, wrong = canonical(email), Refused("Wrong address or password.")
        self._count("client", client)
        self._count("password", email)  # whether or not it has an account
        with self.transaction() as db:
            row = db.execute("SELECT password FROM accounts WHERE email = ?", (email,)).fetchone()
        if not passwords.matches(row and row[0], password):
            raise wrong
        counted = self._count("mail", email)
        token, code = new_token(), f"{secrets.randbelow(10**6):06}"
        try:
            send(email, code)
        except Refused:
            with self.transaction() as db:
                db.execute("DELETE FROM tries WHERE rowid = ?", (counted,))
            raise
        with self.transaction() as db:
            db.execute("DELETE FROM sessions WHERE expires <= ?", (time(),))
            # The password may have been reset while the mail went out.
            added = db.execute(
                "INSERT INTO sessions (token, email, expires, code) "
                "SELECT ?, email, ?, ? FROM accounts WHERE email = ? AND password = ?",
                (_digest(token), time() + CODE_LIFE, keyed(token, code), email, row[0]),
            )
        if not added.rowcount:
            raise wrong
        return token

    def finish(self, token: str, code: str) -> str:
        """Check the code. Returns a new token, which is logged in."""
        with self.transaction() as db:
            db.execute("UPDATE sessions SET tries = tries + 1 WHERE token = ?", (_digest(token),))
            row = db.execute(
                "SELECT code FROM sessions "
                "WHERE token = ? AND code NOT NULL AND expires > ? AND tries <= ?",
                (_digest(token), time(), CODE_TRIES),
            ).fetchone()
            if row and hmac.compare_digest(row[0], keyed(token, "".join(code.split()))):
                db.execute(
                    "UPDATE sessions SET token = ?, expires = ?, code = NULL WHERE token = ?",
                    (_digest(fresh := new_token()), time() + SESSION_LIFE, _digest(token)),
                )
                return fresh
        raise Refused("Wrong code." if row else "That code no longer works. Ask for a new one.")

    def visitor(self, token: str) -> str | None:
        """The address of whoever has passed both steps with this token."""
        with self.transaction() as db:
            row = db.execute(
                "SELECT email FROM sessions WHERE token = ? AND code IS NULL AND expires > ?",
                (_digest(token), time()),
            ).fetchone()
        return row[0] if row else None

    def end(self, token: str) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM sessions WHERE token = ?", (_digest(token),))

    def _count(self, kind: str, who: str) -> int | None:
        """Note a try, or refuse it. Returns its row."""
        (most, seconds), subject = LIMITS[kind], _digest(f"{kind} {who}")
        with self.transaction() as db:
            db.execute("DELETE FROM tries WHERE expires <= ?", (now := time(),))
            count, first = db.execute(
                "SELECT count(*), min(expires) FROM tries WHERE subject = ?", (subject,)
            ).fetchone()
            if count >= most:
                wait = int(first - now) // MINUTE + 1
                raise Refused(f"Too many tries. Try again in {wait} min.", 429)
            return db.execute("INSERT INTO tries VALUES (?, ?)", (subject, now + seconds)).lastrowid

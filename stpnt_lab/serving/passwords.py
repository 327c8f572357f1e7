"""What a password must have, and how it is kept."""

import secrets
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from stpnt_lab.messages import UserError

SHORTEST, LONGEST = 8, 1024
_HASHER = PasswordHasher()  # Argon2id, with RFC 9106's 64 MiB and 3 passes


def hash_new(password: str) -> str:
    password = _composed(password)
    needs = {
        f"at least {SHORTEST} characters": len(password) >= SHORTEST,
        f"at most {LONGEST:,} characters": len(password) <= LONGEST,
        "a capital": any(x.isupper() for x in password),
        "a digit": any(x.isdecimal() for x in password),
        "a special character": any(unicodedata.category(x)[0] in "PS" for x in password),
    }
    if lacking := [need for need, is_met in needs.items() if not is_met]:
        raise UserError(f"the password needs {', and '.join(lacking)}")
    if not password.isprintable():
        raise UserError("the password holds a control character, which a browser could not send")
    return _HASHER.hash(password)


def matches(stored: str | None, password: str) -> bool:
    """With nothing stored it takes as long, so that the time does not tell who has an account."""
    decoy = _decoy()
    try:
        return _HASHER.verify(stored or decoy, _composed(password))
    except (InvalidHashError, VerificationError):
        return False


@cache
def _decoy() -> str:
    return _HASHER.hash(secrets.token_hex())


def _composed(password: str) -> str:
    """A terminal and a browser may spell é differently."""
    return unicodedata.normalize("NFC", password)

import sqlite3
import subprocess
import sys
from contextlib import closing

import argon2
import pytest
from typer.testing import CliRunner

from stpnt_lab import UserError
from stpnt_lab.cli import app
from stpnt_lab.serving import passwords


def account(*arguments, password=""):
    typed = f"{password}\n" * 2
    return CliRunner().invoke(app, ["account", *arguments], typed, catch_exceptions=False).output


def stored(accounts, statement):
    with closing(sqlite3.connect(accounts.path)) as db:
        return db.execute(statement).fetchall()


def test_accounts_are_added_reset_and_removed(accounts):
    assert "Engine" not in account("add", " Ada@Example.org", password="Engine-1843")
    with pytest.raises(UserError, match="already has an account"):
        account("add", "ada@example.org")
    account("reset", "ada@example.org", password="Note G, 1843")
    ((hashed,),) = stored(accounts, "SELECT password FROM accounts")
    assert (
        hashed.startswith("$argon2id$") and argon2.extract_parameters(hashed).memory_cost >= 2**16
    )
    assert argon2.PasswordHasher().verify(hashed, "Note G, 1843")
    assert account("list") == "ada@example.org\n"
    account("remove", "ada@example.org")
    assert account("list") == ""
    with pytest.raises(UserError, match="has no account"):
        account("remove", "ada@example.org")


@pytest.mark.parametrize(
    ("password", "lacks"),
    [
        ("Engin-1", "at least 8 characters"),
        ("engine-1843", "a capital"),
        ("Engine-one", "a digit"),
        ("Engine 1843é", "a special character"),
        ("engine", "at least 8 characters, and a capital, and a digit, and a special character"),
        ("E-1" * 400, "at most 1,024 characters"),
    ],
)
def test_a_weak_password_is_refused_with_what_it_lacks(password, lacks, accounts):
    with pytest.raises(UserError, match=f"needs {lacks}$"):
        accounts.add("ada@example.org", password)
    assert accounts.emails() == []


def test_an_accent_matches_however_it_is_composed(ada):
    assert passwords.matches(passwords.hash_new("Cafe\u0301-1843"), "Caf\u00e9-1843")


@pytest.mark.parametrize("email", ["ada", "a@b\nBcc: c@d", "a@b, c@d", "Ada <a@b>", "é@b.org"])
def test_an_account_is_one_plain_address(email, accounts):
    with pytest.raises(UserError, match="not an email address"):
        accounts.add(email, "Engine-1843")


def test_the_database_is_private(ada, accounts):
    assert [x.stat().st_mode & 0o777 for x in (accounts.path, accounts.path.parent)] == [
        0o600,
        0o700,
    ]
    accounts.path.chmod(0o640)
    with pytest.raises(UserError, match="chmod 600"):
        accounts.emails()


@pytest.mark.parametrize(("version", "message"), [(2, "upgrade stpnt"), (0, "another program's")])
def test_a_database_of_another_format_is_left_alone(version, message, ada, accounts):
    stored(accounts, f"PRAGMA user_version = {version}")
    before = accounts.path.read_bytes()
    with pytest.raises(UserError, match=message):
        accounts.remove(ada[0])
    assert accounts.path.read_bytes() == before


def test_only_its_commands_import_the_extra_and_they_need_no_torch():
    script = """import sys, stpnt_lab.cli
assert not {"argon2", "flask", "gunicorn"} & set(sys.modules)
import stpnt_lab.serving.server
assert "torch" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

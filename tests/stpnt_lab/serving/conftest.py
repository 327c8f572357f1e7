import email
import json
import re
import socket
import ssl
import time
from contextlib import ExitStack

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from argon2 import PasswordHasher
from playwright.sync_api import expect

from stpnt_lab.serving import passwords, sessions
from stpnt_lab.serving.accounts import Accounts
from stpnt_lab.training.events import Events


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)))
        return "250 OK"

    @property
    def code(self):
        return self.code_in(-1) if self else None

    def code_in(self, number):
        return re.search(r"\b\d{6}\b", self[number][1].get_payload())[0]


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return authority


@pytest.fixture
def mail_server(authority, monkeypatch):
    """Starts a real SMTP server on loopback, points the environment at it, and gives its inbox."""

    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == b"mail-secret", handled=False)

    def start(security="ssl", signer=authority, name="127.0.0.1", offered=None):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        signer.issue_cert(name).configure_cert(context)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = {"ssl": {"ssl_context": context}, "starttls": {"tls_context": context}}
        server = Controller(
            inbox := Inbox(), "127.0.0.1", port, ready_timeout=60, server_hostname="localhost",
            authenticator=check, auth_require_tls=False, **options.get(offered or security, {}),
        )  # fmt: skip
        server.start()
        running.callback(server.stop)
        settings = {"HOST": "127.0.0.1", "PORT": port, "SECURITY": security}
        for key, value in (
            settings | {"USER": "lab@example.org", "PASSWORD": "mail-secret"}
        ).items():
            monkeypatch.setenv(f"STPNT_SMTP_{key}", str(value))
        return inbox

    with ExitStack() as running:
        yield start


@pytest.fixture
def inbox(mail_server):
    return mail_server()


@pytest.fixture(autouse=True)
def accounts(tmp_path, monkeypatch):
    monkeypatch.setenv("STPNT_ACCOUNTS", str(tmp_path / "private" / "accounts.sqlite"))
    return Accounts()


@pytest.fixture
def ada(accounts, monkeypatch):
    monkeypatch.setattr(passwords, "_HASHER", PasswordHasher(1, 8, 1))  # quick
    passwords._decoy.cache_clear()
    accounts.add("ada@example.org", "Engine-1843")
    return "ada@example.org", "Engine-1843"


@pytest.fixture
def served(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def wait(monkeypatch):
    return lambda seconds: monkeypatch.setattr(sessions, "time", lambda: time.time() + seconds)


@pytest.fixture
def log_in(ada, inbox):
    """Takes a browser's tab from the login page through both steps."""

    def through(page, press=lambda button: button.click()):
        page.get_by_label("Email").fill(ada[0])
        page.get_by_label("Password").fill(ada[1])
        sent = len(inbox)
        press(page.get_by_role("button", name="Send me a code"))
        page.get_by_label("code").wait_for()
        page.get_by_label("code").fill(inbox.code_in(sent))
        press(page.get_by_role("button", name="Log in"))
        expect(page.get_by_role("button", name="Log out")).to_be_visible()

    return through


@pytest.fixture
def store(served):
    """Writes the little of a run that the server reads. Without scores it has not ended."""

    def run(name, data="same", results=None, **valid):
        (folder := served / name).mkdir(parents=True)
        (folder / "run.json").write_text("{}")
        events = Events(folder / "tensorboard", 0)
        events.add(1, {"loss": 2.0}), events.add(2, {"loss": valid.get("loss", 1.0)})
        if valid or results:
            content = {"format_version": 1, "status": "finished", "valid": valid}
            content |= {"test": {key: -x for key, x in valid.items()}}  # would rank them backwards
            content |= {"fingerprints": {"data": data}, "protocol": {}} | (results or {})
            (folder / "results.json").write_text(json.dumps(content))
        return folder

    return run


@pytest.fixture
def plan(served):
    """Writes a `sweep.json` from (cell, stage, seed, the run's name or None)."""

    def sweep(name, *runs):
        entries = [
            {"cell": cell, "stage": stage, "seed": seed, "lr": run and 0.01}
            | {"folder": run and f"runs/{run}"}
            for cell, stage, seed, run in runs
        ]
        (folder := served / name).mkdir(parents=True, exist_ok=True)
        (folder / "sweep.json").write_text(json.dumps({"format_version": 2, "runs": entries}))
        return folder

    return sweep


@pytest.fixture
def grid(store, plan):
    """A sweep with a run of every kind. The lowest losses are of runs that must not count."""
    losses = {"lin-1": 1.5, "lin-2": 1.7, "stpnt-1": 1.2, "lin-0": 0.2, "stpnt-old": 0.1}
    for name, loss in losses.items():
        store(f"grid/runs/{name}", loss=loss)
    store("grid/runs/stpnt-2")
    store("grid/runs/gru-2", results={"status": "diverged", "error": "the loss is not finite"})
    linear, stpnt, gru, dnc = ({"model": name} for name in ("linear", "stpnt", "gru", "dnc"))
    folder = plan(
        "grid",
        (linear, "tuning", 0, "lin-0"), (linear, "final", 1, "lin-1"),
        (linear, "final", 2, "lin-2"), (stpnt, "final", 1, "stpnt-1"),
        (stpnt, "final", 2, "stpnt-2"), (gru, "final", 1, "gru-1"), (gru, "final", 2, "gru-2"),
        (dnc, "final", 1, "dnc-1"), (dnc, "final", 2, None),
    )  # fmt: skip
    (folder / "runs" / "gru-1.error").write_text("no memory for <b>" + "/a-long-path" * 9)
    return folder

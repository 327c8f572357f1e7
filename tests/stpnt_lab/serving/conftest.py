import email
import re
import socket
import ssl
from contextlib import ExitStack

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from argon2 import PasswordHasher

from stpnt_lab.serving import passwords
from stpnt_lab.serving.accounts import Accounts


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)))
        return "250 OK"

    @property
    def code(self):
        return re.search(r"\b\d{6}\b", self[-1][1].get_payload())[0] if self else None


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

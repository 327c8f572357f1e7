"""Sending a login code over SMTP, only ever inside TLS with a verified certificate."""

import os
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from stpnt_lab.messages import UserError, note
from stpnt_lab.serving.accounts import ADDRESS
from stpnt_lab.serving.sessions import CODE_LIFE, MINUTE, Refused

TIMEOUT = 15


def _setting(name: str, default: str = "") -> str:
    return os.environ.get(f"STPNT_SMTP_{name}") or default


class Mailer:
    def __init__(self) -> None:
        self.host, port = _setting("HOST"), _setting("PORT", "465")
        self.security = _setting("SECURITY", "ssl" if port == "465" else "starttls").lower()
        self.user, self.password = _setting("USER"), _setting("PASSWORD")
        self.sender = _setting("FROM", self.user)
        rules = {
            "HOST to the mail server that will send the login codes": self.host,
            "PORT to a number from 1 to 65535": port.isdecimal() and 0 < int(port) < 2**16,
            "SECURITY to ssl or starttls": self.security in ("ssl", "starttls"),
            "FROM, or STPNT_SMTP_USER, to an email address": ADDRESS.fullmatch(self.sender),
            "USER and STPNT_SMTP_PASSWORD together": bool(self.user) == bool(self.password),
        }
        for rule in (rule for rule, is_kept in rules.items() if not is_kept):
            raise UserError(f"set STPNT_SMTP_{rule}")
        self.port = int(port)

    def send_code(self, email: str, code: str) -> None:
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = self.sender, email, "Your stpnt code"
        message["Date"] = formatdate()
        message["Message-ID"] = make_msgid(domain=self.sender.partition("@")[2])
        message.set_content(
            f"Your code is {code}\n\n"
            f"It works once, for {CODE_LIFE // MINUTE} minutes, in the browser that asked.\n"
            "If you did not ask, someone has your password: have it reset.\n"
        )
        try:
            self._send(message)
        except (OSError, ValueError) as error:  # smtplib's and ssl's errors are OSErrors
            why = type(error).__name__ + ("" if isinstance(error, UnicodeError) else f": {error}")
            note(f"error: no code was sent to {email} through {self.host}:{self.port}. {why}")
            raise Refused("The code could not be sent. The server's log says why.", 503) from error

    def _send(self, message: EmailMessage) -> None:
        context = ssl.create_default_context()  # smtplib's own default verifies nothing
        with (
            smtplib.SMTP_SSL(self.host, self.port, timeout=TIMEOUT, context=context)
            if self.security == "ssl"
            else smtplib.SMTP(self.host, self.port, timeout=TIMEOUT)
        ) as server:
            if self.security == "starttls":
                server.starttls(context=context)
            if self.user:
                server.login(self.user, self.password)
            server.send_message(message)

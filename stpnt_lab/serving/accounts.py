"""Who may log in. Only the machine's owner changes this, from the command line."""

import re

from stpnt_lab.messages import UserError
from stpnt_lab.serving import passwords
from stpnt_lab.serving.database import Database

ADDRESS = re.compile(r"[\w.%+'-]{1,64}@[a-z0-9.-]{1,189}", re.ASCII | re.IGNORECASE)


def canonical(email: str) -> str:
    return email.strip().lower()


class Accounts(Database):
    def emails(self) -> list[str]:
        with self.transaction() as db:
            return [email for (email,) in db.execute("SELECT email FROM accounts ORDER BY 1")]

    def checked(self, email: str, exists: bool) -> str:
        """The address as it is stored, if it has an account or lacks one as expected."""
        if not ADDRESS.fullmatch(email := canonical(email)):
            raise UserError(f"{email!r} is not an email address in ASCII, like ada@example.org")
        if (email in self.emails()) != exists:
            raise UserError(f"{email} {'has no' if exists else 'already has an'} account")
        return email

    def add(self, email: str, password: str) -> None:
        row = self.checked(email, exists=False), passwords.hash_new(password)
        with self.transaction() as db:
            db.execute("INSERT INTO accounts VALUES (?, ?)", row)

    def reset(self, email: str, password: str) -> None:
        """It ends the account's sessions and codes, and lifts the limits on tries."""
        email, stored = self.checked(email, exists=True), passwords.hash_new(password)
        with self.transaction() as db:
            db.execute("UPDATE accounts SET password = ? WHERE email = ?", (stored, email))
            db.execute("DELETE FROM sessions WHERE email = ?", (email,))
            db.execute("DELETE FROM tries")

    def remove(self, email: str) -> None:
        email = self.checked(email, exists=True)
        with self.transaction() as db:
            db.execute("DELETE FROM accounts WHERE email = ?", (email,))

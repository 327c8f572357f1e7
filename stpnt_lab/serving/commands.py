"""`stpnt serve` and `stpnt account`. They alone import the extra, and only when they run."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stpnt_lab.messages import UserError

if TYPE_CHECKING:
    from stpnt_lab.serving.accounts import Accounts

account = typer.Typer(help="Say who may log in to stpnt serve.", no_args_is_help=True)
Email = Annotated[str, typer.Argument(metavar="EMAIL", help="Where the login codes go.")]


def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of runs and sweeps.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8600,
    host: Annotated[str, typer.Option(help="Past loopback: --cert or --proxy.")] = "127.0.0.1",
    cert: Annotated[Path | None, typer.Option(metavar="PEM", help="For HTTPS.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate's.")] = None,
    proxy: Annotated[bool, typer.Option("--proxy", help="A TLS proxy stands in front.")] = False,
) -> None:
    """Serve the runs' reports and TensorBoard, behind a password and an emailed code."""
    _require_extra()
    from stpnt_lab.serving import server

    server.serve(folder, host, port, cert, key, proxy)


@account.command()
def add(email: Email) -> None:
    """Add an account. It asks for the password."""
    email = (accounts := _accounts()).checked(email, exists=False)
    accounts.add(email, _ask_password())
    print(f"Added {email} to {accounts.path}")


@account.command()
def reset(email: Email) -> None:
    """Set a new password, and end the account's sessions."""
    email = (accounts := _accounts()).checked(email, exists=True)
    accounts.reset(email, _ask_password())
    print(f"Reset {email}")


@account.command()
def remove(email: Email) -> None:
    """Remove an account, and end its sessions."""
    _accounts().remove(email)
    print(f"Removed {email}")


@account.command("list")
def list_accounts() -> None:
    """Print each account's address."""
    for email in _accounts().emails():
        print(email)


def _ask_password() -> str:
    """Never an argument, which every user of the machine could read in `ps`."""
    return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))


def _accounts() -> "Accounts":
    _require_extra()
    from stpnt_lab.serving.accounts import Accounts

    return Accounts()


def _require_extra() -> None:
    if not all(map(find_spec, ("argon2", "flask", "gunicorn"))):
        raise UserError("this needs the serve extra: pip install 'stpnt[serve]'")

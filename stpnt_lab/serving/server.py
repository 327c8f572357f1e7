"""Listening: on loopback, unless TLS or a proxy keeps passwords off the network."""

import ipaddress
import signal
import socket
import ssl
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from werkzeug.middleware.proxy_fix import ProxyFix

from stpnt_lab.messages import UserError, note
from stpnt_lab.serving.app import build_app

# One worker, since it holds the curves. The control socket would be a second way in.
SETTINGS = {
    "workers": 1, "threads": 32, "graceful_timeout": 3, "loglevel": "warning",
    "control_socket_disable": True,
}  # fmt: skip


class Gunicorn(BaseApplication):
    def __init__(self, app: Any, **settings: Any) -> None:
        self.app, self.settings = app, SETTINGS | settings
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.settings.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return self.app

    def run(self) -> None:
        arbiter, is_nohup = Arbiter(self), signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        # Gunicorn takes a closed terminal for an order to reload, and would keep the port.
        arbiter.handle_hup = (lambda: None) if is_nohup else arbiter.handle_term
        arbiter.run()


def serve(
    folder: Path, host: str, port: int, cert: Path | None, key: Path | None, proxy: bool
) -> None:
    """Until Ctrl-C, SIGTERM or the end of its terminal."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise UserError(f"--host takes an IP address, not {host!r}") from None
    if key and not cert:
        raise UserError("--key needs --cert")
    if not (address.is_loopback or cert or proxy):
        raise UserError(
            f"on {host}, passwords would cross the network in the clear: "
            "give --cert and --key, or --proxy if a TLS proxy stands in front"
        )
    app, tls = build_app(folder, https=bool(cert or proxy)), _tls(cert, key) if cert else {}
    family, shown = socket.AF_INET, str(address)
    if address.version == 6:
        family, shown = socket.AF_INET6, f"[{address}]"
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise UserError(f"could not listen: {error.strerror}. Try another --port") from error
    url = f"{'https' if cert else 'http'}://{shown}:{listener.getsockname()[1]}"
    Gunicorn(
        ProxyFix(app) if proxy else app,
        bind=f"fd://{listener.detach()}",
        when_ready=lambda _: note(f"Serving {folder} at {url}"),
        **tls,
    ).run()


def _tls(cert: Path, key: Path | None) -> dict[str, Any]:
    """Read at the start, so that a bad file is the owner's error and not each visitor's."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key)
    except OSError as error:
        raise UserError(
            f"could not read {cert} and {key or 'a key in it'} as PEM: {error}"
        ) from error
    return {"certfile": str(cert), "ssl_context": lambda _config, _default: context}

"""The site: an index of the runs, their pages, and TensorBoard. It writes nothing in the folder."""

from pathlib import Path

from flask import Flask, Response, abort, render_template, request, send_file
from flask.typing import ResponseReturnValue

from stpnt_lab.messages import UserError, note
from stpnt_lab.serving import tree
from stpnt_lab.serving.accounts import Accounts
from stpnt_lab.serving.board import Board, Scope
from stpnt_lab.serving.index import read_index
from stpnt_lab.serving.login import require_login
from stpnt_lab.serving.mail import Mailer

LARGEST_REQUEST = 2**20
STYLED = "default-src 'none'; style-src 'unsafe-inline'"
# The sandbox gives a report's scripts an origin of their own, without the visitor's session.
REPORT_POLICY = f"{STYLED}; img-src data:; script-src 'unsafe-inline'; sandbox allow-scripts"
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",  # to a cookie, another port is the same site
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def build_app(folder: Path, https: bool = False) -> Flask:
    root, accounts = folder.expanduser().resolve(), Accounts()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder")
    if accounts.path.is_relative_to(root):
        raise UserError(
            f"the accounts, {accounts.path}, lie inside {folder}: "
            "serve a smaller folder, or move them and set STPNT_ACCOUNTS"
        )
    if not accounts.emails():
        raise UserError("nobody could log in yet: stpnt account add EMAIL")

    app = Flask("stpnt_lab", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    require_login(app, Mailer().send_code, https)
    board = Board(root)

    @app.get("/")
    def index() -> str:
        sweeps, runs = read_index(root)
        return render_template("runs.html", title=root.name, sweeps=sweeps, runs=runs, Scope=Scope)

    @app.get("/pages/<path:name>")
    def page(name: str) -> Response:
        if not name.endswith(".html"):
            abort(404)
        try:
            response = send_file(tree.open_inside(root, name), "text/html")
        except OSError:
            abort(404)
        response.headers["Content-Security-Policy"] = REPORT_POLICY
        return response

    @app.get("/tensorboard/", defaults={"scope": ""})
    @app.get("/curves/<scope>/")
    def curves(scope: str) -> ResponseReturnValue:
        """TensorBoard's own page, with our bar on top."""
        response = board.answer(scope, "", request.environ)
        response.data += render_template("curves.html", curves=board.curves(scope)).encode()
        return response

    @app.route("/tensorboard/<path:rest>", methods=["GET", "POST"], defaults={"scope": ""})
    @app.route("/curves/<scope>/<path:rest>", methods=["GET", "POST"])
    def tensorboard(scope: str, rest: str) -> ResponseReturnValue:
        return board.answer(scope, rest, request.environ)

    @app.get("/curves.js")
    def curves_script() -> Response:
        """TensorBoard's content security policy allows no inline script."""
        return Response(render_template("curves.js"), mimetype="text/javascript")

    @app.errorhandler(UserError)
    def tell_the_owner(error: UserError) -> tuple[str, int]:
        note(f"error: {error}")
        return "The server cannot work. Its log says why.", 503

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Content-Security-Policy", f"{STYLED}; form-action 'self'")
        return response

    return app

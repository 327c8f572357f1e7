"""The login pages, and the guard that stands before every other route."""

import hmac
from collections.abc import Callable

from flask import Flask, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from stpnt_lab.files import short_hash
from stpnt_lab.serving.sessions import Refused, Sessions, keyed, new_token

OPEN = ("login", "code")


def require_login(app: Flask, send: Callable[[str, str], None], https: bool) -> None:
    sessions = Sessions()
    # Browsers share cookies between ports, so two people's servers each need a name.
    cookie = f"{'__Host-' * https}stpnt-{short_hash(str(sessions.path))}"

    @app.before_request
    def guard() -> ResponseReturnValue | None:
        g.token = request.cookies.get(cookie) or new_token()
        g.csrf, g.visitor = keyed(g.token, "csrf"), sessions.visitor(g.token)
        if request.endpoint in OPEN:
            return redirect("/", 303) if g.visitor else None
        if g.visitor:
            return None
        if "text/html" in request.headers.get("Accept", ""):
            return redirect("/login", 303)
        return "Log in first, at /login.", 401

    @app.after_request
    def keep_token(response: Response) -> Response:
        if request.endpoint in OPEN and g.token != request.cookies.get(cookie):
            response.set_cookie(cookie, g.token, httponly=True, samesite="Lax", secure=https)
        return response

    @app.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("login.html")
        email, password = _form("email", "password")
        g.token = sessions.begin(email, password, request.remote_addr or "", send)
        return redirect("/code", 303)

    @app.route("/code", methods=["GET", "POST"])
    def code() -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("login.html")
        g.token = sessions.finish(g.token, *_form("code"))
        return redirect("/", 303)

    @app.post("/logout")
    def logout() -> ResponseReturnValue:
        _form()
        sessions.end(g.token)
        return redirect("/login", 303)

    @app.errorhandler(Refused)
    def explain(refusal: Refused) -> ResponseReturnValue:
        return render_template("login.html", notes=[str(refusal)]), refusal.status


def _form(*names: str) -> list[str]:
    if not hmac.compare_digest(request.form.get("csrf", "").encode(), g.csrf.encode()):
        raise Refused("That form was out of date, or cookies are off. Try again.", 403)
    return [request.form.get(name, "") for name in names]

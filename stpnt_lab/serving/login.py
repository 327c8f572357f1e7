"""The login pages, and the guard that stands before every other route."""

import hmac
import re
from collections.abc import Callable
from urllib.parse import quote

from flask import Flask, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from stpnt_lab.files import short_hash
from stpnt_lab.serving.double_clicks import DoubleClicks
from stpnt_lab.serving.sessions import Refused, Sessions, keyed, new_token

OPEN = ("login", "code")
# A browser takes //host and /\host for another site, and drops tabs and line ends before it looks.
OWN_PAGE = re.compile(r"/(?![/\\])[!-~]+")


def require_login(app: Flask, send: Callable[[str, str], None], https: bool) -> None:
    sessions, clicks = Sessions(), DoubleClicks()
    # Browsers share cookies between ports, so two people's servers each need a name.
    cookie = f"{'__Host-' if https else ''}stpnt-{short_hash(str(sessions.path))}"

    @app.before_request
    def guard() -> ResponseReturnValue | None:
        g.token = request.cookies.get(cookie) or new_token()
        g.csrf, g.visitor = keyed(g.token, "csrf"), sessions.visitor(g.token)
        g.next = _page_after_login()
        if request.endpoint in OPEN:
            return redirect(g.next or "/", 303) if g.visitor else None
        if g.visitor:
            return None
        if "text/html" in request.headers.get("Accept", ""):
            return redirect(url_for("login", next=g.next), 303)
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
        email, password = form = _form("email", "password")
        client = request.remote_addr or ""
        g.token = clicks.once(g.token, form, lambda: sessions.begin(email, password, client, send))
        return redirect(url_for("code", next=g.next), 303)

    @app.route("/code", methods=["GET", "POST"])
    def code() -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("login.html")
        form = _form("code")
        g.token = clicks.once(g.token, form, lambda: sessions.finish(g.token, *form))
        return redirect(g.next or "/", 303)

    @app.post("/logout")
    def logout() -> ResponseReturnValue:
        _form()
        sessions.end(g.token)
        return redirect("/login", 303)

    @app.errorhandler(Refused)
    def explain(refusal: Refused) -> ResponseReturnValue:
        return render_template("login.html", refusal=refusal), refusal.status


def _page_after_login() -> str | None:
    """None stands for the index."""
    if request.endpoint in OPEN:
        wanted = request.args.get("next", "")
    elif request.method == "GET":
        wanted = f"{quote(request.path)}?{request.query_string.decode('latin-1')}".rstrip("?")
    else:
        return None
    return wanted if OWN_PAGE.fullmatch(wanted) else None


def _form(*names: str) -> list[str]:
    """A login in another tab outdates a form's token, so the browser may vouch for it instead."""
    is_ours = request.headers.get("Sec-Fetch-Site") == "same-origin" and request.cookies
    has_token = hmac.compare_digest(request.form.get("csrf", "").encode(), g.csrf.encode())
    if not (is_ours or has_token):
        raise Refused("That form was out of date, or cookies are off. Try again.", 403)
    return [request.form.get(name, "") for name in names]

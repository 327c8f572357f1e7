"""The site through Flask's test client, with its mail going over real TLS."""

import hashlib
import hmac
import json
import os
import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, Mock

import pytest
import trustme
from werkzeug.test import Client

from stpnt_lab import UserError
from stpnt_lab.serving import board, passwords, sessions, tree
from stpnt_lab.serving.app import build_app
from stpnt_lab.serving.server import Gunicorn, serve
from stpnt_lab.training.events import Events

SCALARS = "/tensorboard/data/plugin/scalars/scalars?tag=loss&run="


class Browser:
    def __init__(self, app):
        self.client = app.test_client()
        self.get = self.client.get

    def submit(self, path, **fields):
        page = self.get("/login", follow_redirects=True).text
        csrf = re.search(r'name="csrf" value="(\w+)"', page)[1]
        return self.client.post(path, data={"csrf": csrf, **fields})

    def ask(self, email, password):
        return self.submit("/login", email=email, password=password)

    def enter(self, code):
        self.submit("/code", code=code)
        return self.is_in

    @property
    def is_in(self):
        return self.get("/").status_code == 200

    @property
    def cookie(self):
        (cookie,) = self.client._cookies.values()
        return cookie


def add_run(folder, loss=1.5):
    (folder / "report").mkdir(parents=True)
    (folder / "run.json").write_text("{}")
    (folder / "report" / "report.html").write_text("a report")
    events = Events(folder / "tensorboard", 0)
    events.add(1, {"loss": loss})
    return events


def other_than(code):
    return f"{(int(code) + 1) % 10**6:06}"


@pytest.fixture
def app(served, ada, inbox, monkeypatch):
    monkeypatch.setattr(board, "REFRESH_SECONDS", 0)
    return build_app(served)


@pytest.fixture
def asked(app, ada):
    browser = Browser(app)
    assert browser.ask(*ada).location == "/code"
    return browser


@pytest.fixture
def inside(asked, inbox):
    assert asked.enter(inbox.code)
    return asked


@pytest.fixture
def wait(monkeypatch):
    return lambda seconds: monkeypatch.setattr(sessions, "time", lambda: time.time() + seconds)


def test_every_route_refuses_a_stranger_and_the_password_alone(app, asked, inbox, served):
    add_run(served / "a")
    ours = [re.sub("<.*>", "a/report/report.html", x.rule) for x in app.url_map.iter_rules()]
    theirs = [f"/tensorboard{route}" for route in board.Board(served).app.exact_routes]
    paths = {*ours, *theirs, f"{SCALARS}a", "/tensorboard", "/nothing"} - {"/login", "/code"}
    assert "/tensorboard/data/plugin/timeseries/timeSeries" in paths
    for client in (app.test_client(), asked.client):
        for path in paths:
            for method in ("GET", "HEAD", "POST", "PUT", "OPTIONS"):
                assert client.open(path, method=method).status_code == 401, (method, path)
            assert client.get(path, headers={"Accept": "text/html"}).location == "/login"
    assert asked.enter(inbox.code)
    assert asked.get(f"{SCALARS}a").json[0][1:] == [1, 1.5]
    assert asked.get("/pages/a/report/report.html").text == "a report"


def test_a_code_goes_to_the_account_and_works_once_in_the_browser_that_asked(
    app, asked, inbox, ada
):
    assert [to for to, _ in inbox] == [[ada[0]]]
    code, waiting, other = inbox.code, asked.cookie, Browser(app)
    assert not other.enter(code)
    assert asked.enter(f" {code[:3]} {code[3:]}")
    other.client.set_cookie(waiting.key, waiting.value)
    assert not other.is_in and not other.enter(code)
    asked.submit("/logout")
    assert not asked.enter(code)


@pytest.mark.parametrize(("wrong", "works"), [(4, True), (5, False)])
def test_a_code_has_five_tries(wrong, works, asked, inbox):
    assert not any(asked.enter(other_than(inbox.code)) for _ in range(wrong))
    assert asked.enter(inbox.code) == works


def test_tries_made_at_once_are_all_counted(asked, inbox):
    def attempt(_):
        with pytest.raises(sessions.Refused) as refusal:
            sessions.Sessions().finish(asked.cookie.value, other_than(inbox.code))
        return str(refusal.value)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, range(20))).count("Wrong code.") == 5


@pytest.mark.parametrize(("seconds", "works"), [(540, True), (601, False)])
def test_a_code_lasts_ten_minutes(seconds, works, asked, inbox, wait):
    wait(seconds)
    assert asked.enter(inbox.code) == works


@pytest.mark.parametrize("how", ["time", "logout", "reset", "remove"])
def test_a_session_ends_on_the_server(how, inside, accounts, ada, wait):
    copied = inside.cookie
    wait(11.9 * 3600)
    assert inside.is_in
    {
        "time": lambda: wait(12.1 * 3600),
        "logout": lambda: inside.submit("/logout"),
        "reset": lambda: accounts.reset(*ada),
        "remove": lambda: (accounts.remove(ada[0]), accounts.add(*ada)),
    }[how]()
    inside.client.set_cookie(copied.key, copied.value)
    assert not inside.is_in


def test_a_reset_voids_a_code_even_while_it_is_being_sent(asked, inbox, accounts, ada):
    with pytest.raises(sessions.Refused, match="Wrong"):
        sessions.Sessions().begin(*ada, "", lambda *_: accounts.reset(*ada))
    assert not asked.enter(inbox.code)


def test_password_tries_are_limited_alike_with_and_without_an_account(app, ada, inbox, wait):
    browser, answers = Browser(app), []
    for email in (ada[0], "nobody@example.org"):
        tries = [browser.ask(email, "Wrong-1843") for _ in range(11)]
        answers.append([(x.status_code, x.text.replace(email, "")) for x in tries])
    assert answers[0] == answers[1] and [x for x, _ in answers[0]] == [401] * 10 + [429]
    assert browser.ask(ada[0].upper(), ada[1]).status_code == 429 and not inbox
    wait(15 * 60 + 1)
    assert browser.ask(*ada).location == "/code"


def test_an_unknown_address_costs_a_hash_too(app, monkeypatch):
    hasher = Mock(wraps=passwords._HASHER)
    monkeypatch.setattr(passwords, "_HASHER", hasher)
    Browser(app).ask("nobody@example.org", "x")
    assert hasher.verify.call_args.args[0].startswith("$argon2id$")


def test_one_client_cannot_try_many_addresses(app, ada, accounts):
    browser = Browser(app)
    statuses = [browser.ask(f"{n}@example.org", "x").status_code for n in range(101)]
    assert statuses == [401] * 100 + [429]
    (other := Browser(app)).client.environ_base["REMOTE_ADDR"] = "127.0.0.2"
    assert other.ask(*ada).location == "/code"
    accounts.reset(*ada)
    assert browser.ask(*ada).location == "/code"


def test_mails_are_limited(app, ada, inbox):
    assert [Browser(app).ask(*ada).status_code for _ in range(6)] == [303] * 5 + [429]
    assert len(inbox) == 5 and len({mail.get_payload() for _, mail in inbox}) > 3


def test_each_form_needs_its_own_browsers_token(app, asked, inbox, ada):
    foreign = re.search(r'name="csrf" value="(\w+)"', Browser(app).get("/login").text)[1]
    form = {"email": ada[0], "password": ada[1], "code": inbox.code}
    for csrf in ("", "é", foreign):
        for path in ("/login", "/code"):
            assert asked.client.post(path, data=form | {"csrf": csrf}).status_code == 403
    assert len(inbox) == 1 and asked.enter(inbox.code)
    assert asked.client.post("/logout", data={"csrf": foreign}).status_code == 403 and asked.is_in


def test_no_secret_is_stored_or_left_to_scripts(asked, inbox, accounts, ada):
    token = asked.cookie.value.encode()
    with accounts.transaction() as db:
        assert db.execute("SELECT token, code FROM sessions").fetchone() == (
            hashlib.sha256(token).hexdigest(),
            hmac.digest(token, inbox.code.encode(), "sha256").hex(),
        )
    for _ in range(2):
        cookie = asked.cookie
        assert cookie.http_only and cookie.same_site == "Lax"
        with accounts.transaction() as db:
            rows = db.execute("SELECT * FROM sessions JOIN accounts USING (email)").fetchall()
        assert len(rows) == 1 and not {cookie.value, inbox.code, ada[1]} & set(rows[0])
        assert asked.enter(inbox.code)


def test_starttls_sends_the_code_too(mail_server, served, ada):
    inbox, browser = mail_server("starttls"), Browser(build_app(served))
    browser.ask(*ada)
    assert browser.enter(inbox.code)


@pytest.mark.parametrize(
    ("server", "password", "why"),
    [
        ({"signer": trustme.CA()}, "mail-secret", "CERTIFICATE_VERIFY_FAILED"),
        ({"signer": trustme.CA(), "security": "starttls"}, "mail-secret", "CERTIFICATE_VERIFY"),
        ({"name": "example.org"}, "mail-secret", "mismatch"),
        ({"security": "starttls", "offered": "none"}, "mail-secret", "STARTTLS extension not"),
        ({}, "old-secret", "SMTPAuthenticationError"),
    ],
)
def test_a_mail_failure_lets_nobody_in_and_tells_the_owner(
    server, password, why, mail_server, served, ada, accounts, capsys, monkeypatch
):
    inbox = mail_server(**server)
    monkeypatch.setenv("STPNT_SMTP_PASSWORD", password)
    browser = Browser(build_app(served))
    answers, log = [browser.ask(*ada) for _ in range(6)], capsys.readouterr().err
    assert {x.status_code for x in answers} == {503} and not inbox  # and no mail is counted
    assert why in log and why not in answers[0].text and password not in log
    with accounts.transaction() as db:
        assert not db.execute("SELECT * FROM sessions").fetchall()


def test_nothing_outside_the_folder_is_served(inside, served, tmp_path):
    outside = add_run(tmp_path / "outside", loss=7.0).path
    (tmp_path / "outside" / "results.json").write_text('{"format_version": 1, "status": "secret"}')
    add_run(served / "own"), add_run(served / "mixed")
    assert set(inside.get("/tensorboard/data/runs").json) == {"mixed", "own"}
    (served / "folder").symlink_to(tmp_path / "outside")
    (served / "mixed" / "tensorboard" / f"{outside.name}.2").symlink_to(outside)
    (served / "own" / "results.json").symlink_to(tmp_path / "outside" / "results.json")
    (served / "own" / "page.html").symlink_to(tmp_path / "outside" / "report" / "report.html")
    os.mkfifo(served / "pipe.html")
    for way in (
        "../outside",
        "%2e%2e/outside",
        "own/../../outside",
        tmp_path / "outside",
        "folder",
    ):
        answer = inside.get(f"/pages/{way}/report/report.html", follow_redirects=True)
        assert answer.status_code == 404, way
    for name in ("own/page.html", "pipe.html", "own/run.json", "%00.html", "a" * 999 + ".html"):
        assert inside.get(f"/pages/{name}").status_code == 404, name
    assert inside.get("/tensorboard/data/runs").json == ["own"]
    assert not re.search(r"secret|page\.html|>folder<", inside.get("/").text)


def test_curves_follow_a_run_as_it_grows_and_when_it_is_replaced(inside, served):
    def losses():
        return [loss for _, _, loss in inside.get(f"{SCALARS}a").json]

    events = add_run(served / "a")
    assert losses() == [1.5]
    events.add(2, {"loss": 0.5})
    assert losses() == [1.5, 0.5]
    shutil.rmtree(served / "a")
    again = add_run(served / "a", loss=3.0).path
    again.rename(f"{again}0")  # as from another process
    assert losses() == [3.0]


def test_the_index_keeps_names_as_text_and_test_scores_out(inside, served):
    results = {"format_version": 1, "status": "finished", "valid": {"loss": 1.25}}
    names = {"<b>é #1?": json.dumps(results | {"test": {"loss": 9.75}}), "cut": "{", "live": None}
    for name, content in names.items():
        add_run(served / name)
        if content:
            (served / name / "results.json").write_text(content)
    page = inside.get("/").text
    assert re.findall(r"<td>(.*)</td>", page) == [
        "&lt;b&gt;é #1?", "finished", "loss 1.2500",
        "cut", "unreadable", "",
        "live", "unfinished", "",
    ]  # fmt: skip
    for link in re.findall(r'href="(/pages/.*?)"', page):
        report = inside.get(link)
        assert report.text == "a report" and report.headers["Cache-Control"] == "no-store"
        assert report.headers["Content-Security-Policy"].endswith("; sandbox allow-scripts")


def test_a_sweep_links_its_own_curves_and_marks_a_failed_run(inside, served):
    for name in ("s.1/a", "s.1/実験\u3000一", "s.12/a", "s-1/a", os.fsdecode(b"\xff")):
        add_run(served / name)
    (served / "s.1" / "sweep.json").touch()
    (served / "s.1" / "a.error").touch()
    listed = {entry.name: entry for entry in tree.listing(served)}
    assert (listed["s.1"].kind, listed["s.1/a"].status) == ("sweep", "failed") and inside.is_in
    curves = inside.get("/tensorboard/data/runs").json
    chosen = {name for name in curves if re.search(listed["s.1"].pattern, name)}
    assert len(curves) == 4 and chosen == {"s.1/a", "s.1/実験\u3000一"}


def test_an_event_file_that_cannot_be_read_hides_only_its_run(inside, served, monkeypatch):
    closed, _ = add_run(served / "closed").path, add_run(served / "open")
    monkeypatch.setattr(
        os, "access", lambda path, _: os.fspath(path) != str(closed)
    )  # for root too
    assert inside.get("/tensorboard/data/runs").json == ["open"]


def test_a_damaged_database_lets_nobody_in(inside, accounts, capsys):
    accounts.path.write_text("junk" * 100)
    assert inside.get("/").status_code == 503 and "not a database" in capsys.readouterr().err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_other_addresses_need_tls_or_a_proxy(host, served):
    with pytest.raises(UserError, match="in the clear"):
        serve(served, host, 0, cert=None, key=None, proxy=False)


def test_a_declared_proxy_allows_them_and_names_the_client(served, ada, inbox, monkeypatch):
    started = []
    monkeypatch.setattr(Gunicorn, "run", lambda self: started.append(self))
    monkeypatch.setattr(
        socket, "create_server", MagicMock(**{"return_value.detach.return_value": 9})
    )
    monkeypatch.setitem(sessions.LIMITS, "client", (1, 60))
    serve(served, "0.0.0.0", 0, cert=None, key=None, proxy=True)
    client, site = Client(started[0].load()), "https://localhost"
    page = client.get("/login", site)
    assert "; Secure" in page.headers["Set-Cookie"] and started[0].cfg.control_socket_disable
    form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1]}
    statuses = [
        client.post("/login", site, data=form, headers={"X-Forwarded-For": x}).status_code
        for x in ("127.0.0.2", "127.0.0.3", "127.0.0.9, 127.0.0.3")
    ]
    assert statuses == [401, 401, 429]


def test_it_does_not_start_where_it_could_not_work(served, inbox, accounts, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="stpnt account add"):
        build_app(served)
    accounts.add("ada@example.org", "Engine-1843")
    with pytest.raises(UserError, match="lie inside"):
        build_app(tmp_path)
    monkeypatch.setenv("STPNT_SMTP_SECURITY", "none")
    with pytest.raises(UserError, match="STPNT_SMTP_SECURITY to ssl or starttls"):
        build_app(served)

"""The site through Flask's test client, with its mail going over real TLS."""

import hashlib
import hmac
import os
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from unittest.mock import MagicMock, Mock

import pytest
import trustme
from werkzeug.test import Client

from stpnt_lab import UserError
from stpnt_lab.serving import board, double_clicks, passwords, sessions
from stpnt_lab.serving.app import build_app
from stpnt_lab.serving.server import Gunicorn, serve
from stpnt_lab.training.events import Events

SCALARS = "/tensorboard/data/plugin/scalars/scalars?tag=loss&run="


def csrf_in(page):
    return re.search(r'name="csrf" value="(\w+)"', page)[1]


class Browser:
    def __init__(self, app):
        self.client = app.test_client()
        self.get = self.client.get

    def submit(self, path, **fields):
        csrf = csrf_in(self.get("/login", follow_redirects=True).text)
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
    monkeypatch.setattr(double_clicks, "SECONDS", 0)  # no test here is a double click unasked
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
            assert client.get(path, headers={"Accept": "text/html"}).location[:6] == "/login"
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
    foreign = csrf_in(Browser(app).get("/login").text)
    form = {"email": ada[0], "password": ada[1], "code": inbox.code}
    for csrf in ("", "é", foreign):
        for path in ("/login", "/code"):
            assert asked.client.post(path, data=form | {"csrf": csrf}).status_code == 403
    assert len(inbox) == 1 and asked.enter(inbox.code)
    assert asked.client.post("/logout", data={"csrf": foreign}).status_code == 403 and asked.is_in


@pytest.mark.parametrize("site", ["same-origin", "same-site", "cross-site", "none", ""])
def test_an_outdated_logout_works_only_from_our_own_page_and_never_seems_to(site, inside):
    answer = inside.client.post("/logout", data={"csrf": "old"}, headers={"Sec-Fetch-Site": site})
    if site != "same-origin":
        assert inside.is_in and "still logged in" in answer.text and "Password" not in answer.text
        inside.client.post("/logout", data={"csrf": csrf_in(answer.text)})
    assert not inside.is_in


def test_no_code_is_mailed_to_a_browser_that_keeps_no_cookies(app, ada, inbox):
    form, ours = {"email": ada[0], "password": ada[1]}, {"Sec-Fetch-Site": "same-origin"}
    answer = app.test_client(use_cookies=False).post("/login", data=form, headers=ours)
    assert "cookies are off" in answer.text and not inbox


def test_a_form_sent_twice_is_one_login_only_in_that_browser_and_for_a_moment(
    app, ada, inbox, accounts, monkeypatch
):
    def post(path, token, **form):
        (client := app.test_client()).set_cookie(name, token)
        client.post(path, data=form, headers={"Sec-Fetch-Site": "same-origin"})
        return client.get_cookie(name).value

    def twice(*arguments, **form):
        with ThreadPoolExecutor(2) as pool:
            (token,) = set(pool.map(lambda _: post(*arguments, **form), range(2)))
        return token

    monkeypatch.setattr(double_clicks, "SECONDS", 3)
    monkeypatch.setattr(double_clicks, "monotonic", lambda: 0)
    (browser := Browser(app)).get("/login")
    name, password = browser.cookie.key, {"email": ada[0], "password": ada[1]}
    waiting = twice("/login", "first", **password)
    assert post("/login", waiting, **password) == waiting != "first" and len(inbox) == 1
    assert post("/login", "first", email=ada[0], password="Wrong-1843") == "first"
    inside = twice("/code", waiting, code=inbox.code)
    assert sessions.Sessions().visitor(inside) == ada[0]
    assert post("/code", "another", code=inbox.code) == "another"
    monkeypatch.setattr(double_clicks, "monotonic", lambda: 3.1)
    assert post("/code", waiting, code=inbox.code) == waiting
    with accounts.transaction() as db:
        assert db.execute("SELECT count(*) FROM sessions").fetchone() == (1,)


def test_a_code_cannot_be_guessed_at_in_the_moment_after_its_use(asked, inbox, app, monkeypatch):
    monkeypatch.setattr(double_clicks, "SECONDS", 600)
    (copy := Browser(app)).client.set_cookie(asked.cookie.key, asked.cookie.value)
    assert asked.enter(inbox.code)
    assert not copy.enter("wrong") and not copy.enter(inbox.code)


def test_a_login_leads_back_to_the_page_that_was_asked_for(app, ada, inbox):
    browser, wanted = Browser(app), "/pages/%C3%A9%20%231%3F/a.html?x=%26&y=1"
    login = browser.get(wanted, headers={"Accept": "text/html"}).location
    code = browser.submit(login, email=ada[0], password=ada[1]).location
    again = re.search(r'action="(.*?)"', browser.submit(code, code="wrong").text)[1]
    assert browser.submit(again, code=inbox.code).location == wanted


def test_a_login_never_leads_to_another_site(inside):
    for wanted in ("//a.invalid", "/\\a.invalid", "/\t/a.invalid", "https://a.invalid", "/a\n"):
        assert inside.get("/login", query_string={"next": wanted}).location == "/"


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


def test_the_index_keeps_names_as_text_and_test_scores_out(inside, store):
    folder = store("<b>é #1?", loss=1.25, results={"test": {"loss": 9.75}})
    (folder / "page.html").write_text("a report")
    page = inside.get("/").text
    assert "&lt;b&gt;é #1?" in page and "loss 1.2500" in page and "9.75" not in page
    report = inside.get(re.search(r'href="(/pages/.*?)"', page)[1])
    assert report.text == "a report" and report.headers["Cache-Control"] == "no-store"
    assert report.headers["Content-Security-Policy"].endswith("; sandbox allow-scripts")
    curves = inside.get(re.search(r'href="(/curves/.*?)\?', page)[1])
    assert "&lt;b&gt;é #1?" in curves.text


def test_each_link_to_curves_holds_only_its_own_runs(inside, grid, store):
    for name in ("実験\u3000一", "a", "a/folds/1", "a.1", os.fsdecode(b"\xff")):
        store(name)
    links = re.findall(r'href="(/(?:tensorboard|curves)/.*?)\?', inside.get("/").text)
    everything, final, tuning, *own = (set(inside.get(f"{x}data/runs").json) for x in links)
    assert len(everything) == 11 and "grid/runs/stpnt-old" in everything
    assert final == {"lin-1", "lin-2", "stpnt-1", "stpnt-2", "gru-2"} and tuning == {"lin-0"}
    assert own[-4:] == [{"stpnt-old"}, {"a", "a/folds/1"}, {"a.1"}, {"実験\u3000一"}]
    points = inside.get(f"{links[2]}data/plugin/scalars/scalars?tag=loss&run=lin-0").json
    assert [loss for _, _, loss in points] == pytest.approx([2, 0.2])


def test_curves_of_a_folder_that_is_not_ours_are_empty(inside, served, tmp_path):
    outside, own = add_run(tmp_path / "outside").path, add_run(served / "mixed").path
    add_run(served / ".hidden")
    (served / "link").symlink_to(tmp_path / "outside")
    own.with_suffix(".2").symlink_to(outside)
    one_file = own.relative_to(served)
    for name in ("../outside", tmp_path / "outside", "link", ".hidden", one_file, "gone", "\0"):
        url = f"/curves/{board.Scope(PurePosixPath(name)).id}/"
        assert inside.get(f"{url}data/runs").json == [], name
        assert "has no curves yet" in inside.get(url).text
    for scope in ("xyz", "ff", "61-final"):
        for rest in ("", "data/runs"):
            assert inside.get(f"/curves/{scope}/{rest}").status_code == 404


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
    form = {"csrf": csrf_in(page.text)}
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

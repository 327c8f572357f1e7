"""The pages in Chromium, at a laptop's width and a phone's."""

import threading
import time

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

import stpnt_lab
from stpnt_lab.runs.heartbeat import Heartbeat
from stpnt_lab.serving import double_clicks
from stpnt_lab.serving.app import build_app


@pytest.fixture
def app(served, ada, inbox):
    return build_app(served)


@pytest.fixture
def site(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()


@pytest.fixture
def open_sessions(accounts):
    def count():
        with accounts.transaction() as db:
            return db.execute("SELECT count(*) FROM sessions").fetchone()[0]

    return count


def test_the_index_tells_how_a_sweep_stands(page, site, log_in, grid, store, overflow):
    store("a_long_name_with_no_place_to_break_it" * 3, loss=1.0)
    with Heartbeat(0.437).beating(grid / "runs" / "stpnt-2"):
        page.goto(site)
        log_in(page)
    sweep = page.get_by_role("region", name="grid")
    expect(sweep.locator("header")).to_contain_text("running")
    expect(sweep).to_contain_text(
        "Of 9 runs: 4 finished, 2 pending, 1 running, 1 failed, 1 diverged"
    )
    expect(sweep.get_by_role("progressbar")).to_have_js_property("position", 5 / 9)
    expect(sweep.locator(".best")).to_have_text("model=stpnt 1 of 2 seeds loss 1.2000 best so far")
    expect(sweep.locator("details li:visible")).to_contain_text(
        ["running, 43%", "no memory for <b>", "not finite", "dnc, seed 1", "dnc, seed 2"]
    )
    for heading, text in {"Tuning": "finished loss 0.2000", "Superseded": "superseded"}.items():
        row = sweep.locator("details", has_text=heading).locator("li")
        expect(row).to_be_hidden()
        sweep.locator("summary", has_text=heading).click()
        expect(row).to_be_visible()
        expect(row).to_contain_text(text)
    assert overflow(page) == 0
    for name in page.locator("details li:visible .name").all():
        assert name.bounding_box()["width"] > 290


def test_logging_out_in_an_older_tab_ends_the_session(page, site, log_in, open_sessions):
    page.goto(site)
    log_in(page)
    second = page.context.new_page()
    second.goto(site)
    second.get_by_role("button", name="Log out").click()
    log_in(second)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert open_sessions() == 0 and second.reload().url == f"{site}login"


def test_a_double_click_is_one_login(page, app, site, log_in, inbox, open_sessions, monkeypatch):
    """The first answer is held until the second click has come, as on a slow network."""
    monkeypatch.setattr(double_clicks, "SECONDS", 60)  # a busy machine clicks slowly
    posts, answer = [], app.wsgi_app

    def slowly(environ, start_response):
        if environ["REQUEST_METHOD"] != "POST":
            return answer(environ, start_response)
        posts.append(environ["PATH_INFO"])
        response, deadline = answer(environ, start_response), time.monotonic() + 20
        while len(posts) % 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return response

    def double_click(button):
        box = button.bounding_box()
        for count in (1, 2):
            page.mouse.move(box["x"] + 20, box["y"] + 10)
            page.mouse.down(click_count=count), page.mouse.up(click_count=count)
            deadline = time.monotonic() + 20
            while len(posts) % 2 != count % 2 and time.monotonic() < deadline:
                time.sleep(0.01)

    app.wsgi_app = slowly
    page.goto(site)
    log_in(page, double_click)
    assert posts == ["/login", "/login", "/code", "/code"]
    assert len(inbox) == 1 and open_sessions() == 1


def test_one_of_501_runs_shows_its_curves_and_a_login_leads_back_to_them(
    page, site, log_in, store, wait, overflow, open_sessions
):
    for number in range(501):
        store(f"run-{number:03}", loss=1.0)
    page.goto(site)
    log_in(page)
    page.locator("li", has_text="run-007").get_by_role("link", name="curves").click()
    legend = page.locator("scalar-card tb-data-table-content-row")
    expect(legend).to_contain_text(["run-007"])
    assert legend.count() == 1 and overflow(page) == 0
    expect(page.locator("line-chart")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("line-chart .series-view svg path").first).to_be_visible()

    tag_filter = page.locator("metrics-tag-filter input")
    tag_filter.fill("los")
    page.wait_for_url("**tagFilter=los*")
    place = page.url
    # The session ends with the reload's request, and not under an earlier one.
    page.route("**/data/runs", lambda route: (wait(13 * 3600), route.continue_()))
    page.locator("app-header-reload button").click()
    log_in(page)
    expect(tag_filter).to_have_value("los")
    assert page.url == place

    expect(page.get_by_role("link", name="Index")).to_be_in_viewport()
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert open_sessions() == 0


def test_an_inspection_works_inside_the_sandbox(new_page, site, log_in, served, trained_run):
    saved = stpnt_lab.inspect(trained_run, "apple apple\n", figures="gates").save(served / "seen")
    page, refused = new_page(), []
    page.on("console", lambda line: "Security Policy" in line.text and refused.append(line.text))
    page.goto(site)
    log_in(page)
    page.goto(f"{site}pages/{saved.relative_to(served)}")
    page.locator('[data-token="3"]').first.click()
    expect(page.locator(".readout dt").first).to_have_text("token 3")
    assert not refused

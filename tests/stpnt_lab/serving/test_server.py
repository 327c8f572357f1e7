"""The command itself, on a real port, and behind nginx."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import urllib3
from playwright.sync_api import expect

import stpnt_lab
from stpnt_lab.serving.sessions import Sessions

STPNT = [sys.executable, "-m", "stpnt_lab"]
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
TAGS = "data/plugin/timeseries/tags"
MANUAL = Path(__file__).parents[3] / "docs" / "serving.md"
# What a distribution's nginx.conf puts around a site, with every path in the working folder.
NGINX_CONF = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    include site.conf;
}
"""


@contextmanager
def serving(*arguments, stop=signal.SIGTERM):
    command = [*STPNT, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        finally:
            server.send_signal(stop)
            server.wait(60)
    assert server.returncode == 0


def test_it_ends_with_its_terminal(served, ada, inbox):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        with serving(served, stop=signal.SIGHUP) as address:
            assert address.startswith("http://127.0.0.1:")
    finally:
        signal.signal(signal.SIGHUP, before)


def test_https_with_a_silent_client_connected(served, ada, inbox, authority):
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("site.pem")
    with serving(served, "--cert", "site.pem") as address, requests.Session() as client:
        assert address.startswith("https://127.0.0.1:")
        client.trust_env, client.verify = False, os.environ["SSL_CERT_FILE"]
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))):
            assert client.get(f"{address}/tensorboard/data/runs", timeout=8).status_code == 401
        (cookie,) = client.get(f"{address}/login").cookies
        assert cookie.secure and cookie.name.startswith("__Host-")


def test_a_browser_watches_a_live_run_until_it_is_killed(
    new_page, log_in, served, config, trained_run
):
    shutil.copytree(trained_run, served / "done")
    stpnt_lab.report(served / "done")
    command = [*STPNT, "train", config, "train.max_steps=1000000", "--out", served / "live"]
    page = new_page()
    live = page.locator("li", has_text="live")
    with (
        serving(served) as address,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training,
    ):
        try:
            next(line for line in training.stderr if line.startswith("Training"))
            page.goto(address)
            log_in(page)
            expect(live).to_contain_text("running")
            while "train/loss" not in page.request.get(f"{address}/tensorboard/{TAGS}").text():
                assert training.poll() is None
                time.sleep(0.5)
            live.get_by_text("curves").click()
            expect(chart := page.locator("scalar-card").first).to_contain_text("train/loss")
            step = chart.locator("tb-data-table-content-row")
            expect(step).to_contain_text("live")
            before = step.inner_text()
            page.wait_for_timeout(2500)
            page.reload()
            expect(step).not_to_have_text(before, use_inner_text=True)
        finally:
            training.kill()
        training.wait()
        page.get_by_role("link", name="Index").click()
        expect(live).to_contain_text("stopped")
        page.get_by_role("link", name="report").click()
        expect(page.get_by_alt_text("Learning curves")).not_to_have_js_property("naturalWidth", 0)


@pytest.fixture
def proxied(served, ada, inbox, authority):
    """The manual's configuration, with our own ports, host name and certificate."""
    if not NGINX:
        pytest.skip("needs nginx")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path("site.pem")
    certificate.private_key_pem.write_to_path("site.key")
    (site,) = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    with serving(served, "--proxy") as address:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        ours = {
            "listen 443": f"listen 127.0.0.1:{port}",
            "runs.example.org": "127.0.0.1",
            "/etc/ssl/stpnt/": "",
            "http://127.0.0.1:8600": address,
        }
        for theirs, own in ours.items():
            assert theirs in site
            site = site.replace(theirs, own)
        Path("site.conf").write_text(site)
        Path("nginx.conf").write_text(NGINX_CONF)
        command = [NGINX, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as nginx:
            try:
                while not Path("nginx.pid").exists():  # written once it listens
                    assert nginx.poll() is None
                    time.sleep(0.02)
                yield f"https://127.0.0.1:{port}"
            finally:
                nginx.terminate()


def test_a_browser_uses_the_site_through_nginx(proxied, new_page, log_in, store):
    (store("é #1", loss=1.0) / "page.html").write_text("a report")
    page = new_page(ignore_https_errors=True)  # the next test verifies the certificate
    wanted = f"{proxied}/pages/%C3%A9%20%231/page.html"
    page.goto(proxied)
    log_in(page)
    (cookie,) = page.context.cookies()
    assert cookie["secure"] and cookie["httpOnly"] and cookie["name"].startswith("__Host-")
    assert page.goto(wanted).text() == "a report"

    page.goto(f"{proxied}/tensorboard")  # Flask adds the slash, with a whole URL
    assert page.url.startswith(f"{proxied}/tensorboard/")
    expect(page.locator("scalar-card tb-data-table-content-row")).to_contain_text("é #1")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.context.add_cookies([cookie])
    assert page.goto(wanted).url.startswith(f"{proxied}/login?next=")


def test_behind_nginx_tries_are_counted_for_the_true_client(proxied):
    def try_from(address, claimed):
        options = {"ca_certs": os.environ["SSL_CERT_FILE"], "source_address": (address, 0)}
        with urllib3.PoolManager(**options) as client:
            page = client.request("GET", f"{proxied}/login")
            form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page.data.decode())[1]}
            cookie = page.headers["Set-Cookie"].partition(";")[0]
            headers = {"Cookie": cookie, "X-Forwarded-For": claimed}
            return client.request("POST", f"{proxied}/login", fields=form, headers=headers).status

    for _ in range(99):
        Sessions()._count("client", "127.0.0.2")
    tries = ("127.0.0.2", "127.0.0.8"), ("127.0.0.2", "127.0.0.9"), ("127.0.0.3", "127.0.0.2")
    assert [try_from(*x) for x in tries] == [401, 429, 401]

"""The command itself, on a real port."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

import stpnt_lab

STPNT = [sys.executable, "-m", "stpnt_lab"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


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


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_logs_in_and_watches_a_live_run(served, ada, inbox, config, trained_run):
    shutil.copytree(trained_run, served / "done")
    stpnt_lab.report(served / "done")
    command = [*STPNT, "train", config, "train.max_seconds=600", "--out", served / "live"]
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        serving(served) as address,
        sync_playwright() as playwright,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training,
    ):
        try:
            next(line for line in training.stderr if line.startswith("Training"))
            page = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet).new_page()
            expect.set_options(timeout=60_000)
            page.goto(f"{address}/tensorboard/")
            page.get_by_label("Email").fill(ada[0])
            page.get_by_label("Password").fill(ada[1])
            page.get_by_role("button").click()
            expect(page.get_by_label("code")).to_be_visible()
            page.get_by_label("code").fill(inbox.code)
            page.get_by_role("button").click()

            page.locator("tr", has_text="unfinished").get_by_text("curves").click()
            expect(page.locator("scalar-card line-chart").first).to_be_visible()
            step = page.locator("scalar-card tb-data-table-content-row").first
            expect(step).to_contain_text("live")
            before = step.inner_text()
            page.wait_for_timeout(2500)
            page.reload()
            expect(step).not_to_have_text(before, use_inner_text=True)

            page.goto(address)
            page.get_by_role("link", name="report").click()
            expect(page.get_by_alt_text("Learning curves")).not_to_have_js_property(
                "naturalWidth", 0
            )
            page.goto(address)
            page.get_by_role("button", name="Log out").click()
            expect(page.get_by_label("Password")).to_be_visible()
            assert page.goto(f"{address}/tensorboard/").url == f"{address}/login"
        finally:
            training.send_signal(signal.SIGKILL)

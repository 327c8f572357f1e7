import os
import shutil

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests run side by side, and spinning threads would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

REAL_DATA = os.environ.get("STPNT_DATA")
SCREENS = {
    "laptop": {"viewport": {"width": 1366, "height": 768}},
    "phone": {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True},
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("realdata") and not REAL_DATA:
        pytest.skip("STPNT_DATA is not set")


@pytest.fixture(autouse=True, scope="session")
def session_cache(tmp_path_factory):
    os.environ.pop("STPNT_DATA", None)  # not on import, or parallel workers would never see it
    os.environ["STPNT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
    os.environ["HF_ENDPOINT"] = "http://127.0.0.1:1"  # no test reaches the real hub


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch):
    torch.manual_seed(0)
    if request.node.get_closest_marker("realdata"):
        monkeypatch.setenv("STPNT_DATA", REAL_DATA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def browser():
    """One Chromium for all tests. Playwright is imported here, since GPU hosts lack it."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # the other tests keep the machine busy
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ]
    with sync_playwright() as playwright:
        # Without WebGL, TensorBoard draws its curves sooner, and as SVG that a test can find.
        yield playwright.chromium.launch(
            executable_path=chromium, args=[*offline, "--disable-3d-apis"]
        )


@pytest.fixture
def new_page(browser):
    """Opens a tab with cookies of its own. An uncaught error in a script fails the test."""
    contexts, errors = [], []

    def open_tab(screen="laptop", **options):
        contexts.append(context := browser.new_context(**SCREENS[screen] | options))
        context.on("weberror", lambda event: errors.append(event.error))
        return context.new_page()

    yield open_tab
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def page(new_page, screen):
    """The test runs at a laptop's width and at a phone's. For one of them, call `new_page`."""
    return new_page(screen)


@pytest.fixture
def overflow():
    """By how many pixels a page is too wide. A phone widens `innerWidth` to fit, so not that."""
    return lambda page: max(
        0, page.evaluate("document.documentElement.scrollWidth") - page.viewport_size["width"]
    )

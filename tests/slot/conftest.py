"""Real browsers. A test that asks for `browser` or `open_profile` runs in Chromium and in Firefox.

Both are the system's own builds. Playwright drives a stock Firefox over WebDriver BiDi.
"""

import shutil
import sys
import threading
from contextlib import suppress

import psutil
import pytest

STALLED_SECONDS = 180

# Neither browser can look up a name, so its own services reach no other host.
BROWSERS = {
    "chromium": {
        "executable_path": shutil.which("chromium"),
        "args": [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            "--no-proxy-server",
            # Optimising Python's WebAssembly takes longer than these tests would gain from it.
            "--js-flags=--no-wasm-dynamic-tiering --no-wasm-tier-up",
        ],
    },
    "firefox": {
        "executable_path": shutil.which("firefox-esr"),
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "javascript.options.wasm_optimizingjit": False,
        },
    },
}


def kill_browsers():
    """Kill the browsers that this process's Playwright started, so that every call to them fails.

    Playwright's own driver must live, since calls wait for ever without it.
    """
    print(f"The browsers were killed after {STALLED_SECONDS} seconds.", file=sys.stderr)
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            for process in (
                child.children(recursive=True) if "run-driver" in child.cmdline() else []
            ):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Playwright has no timeout for `evaluate` or `close`, so a stuck page would hang the suite."""
    watchdog = threading.Timer(STALLED_SECONDS, kill_browsers)
    watchdog.start()
    try:
        return (yield)
    finally:
        watchdog.cancel()


pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call


@pytest.fixture(scope="package", params=BROWSERS)
def browser_name(request):
    if not BROWSERS[request.param]["executable_path"]:
        pytest.skip(f"needs {request.param}")
    return request.param


@pytest.fixture(scope="package")
def driver():
    """Playwright holds the thread's event loop, so it must not outlast this package."""
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="package")
def browser(driver, browser_name):
    """One browser for all the tests. Each `new_context` of it is a reader with empty storage."""
    with getattr(driver, browser_name).launch(**BROWSERS[browser_name]) as browser:
        yield browser


@pytest.fixture
def open_profile(driver, browser_name):
    """Starts a browser that keeps its files in a folder: `with open_profile(folder) as context`."""

    def start(folder, **options):
        kind = getattr(driver, browser_name)
        return kind.launch_persistent_context(folder, **BROWSERS[browser_name], **options)

    return start


@pytest.fixture(scope="package")
def context(browser):
    """One reader's storage, which keeps Python for all the tests."""
    with browser.new_context() as context:
        yield context

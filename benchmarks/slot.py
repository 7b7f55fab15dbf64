"""The slot in Chromium and Firefox, on PriceRunner's offers: python benchmarks/slot.py SHARED"""

import base64
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import polars as pl
import psutil
from playwright.sync_api import sync_playwright
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from nearveil.advertising import AdClient, Page, Profile
from nearveil.advertising.slot.bundle import write_slot
from nearveil.tags import page_tag
from nearveil.text import load_encoder
from nearveil.web.server import serving

K, FIRST_LOADS, PAGES, REQUESTS = 3, 3, 5, 30
STOCK = 2 * K  # the ads that a page with one slot fetches
PROFILES = (0, 30, 512)

BROWSERS = {
    "chromium": {
        "executable_path": shutil.which("chromium"),
        "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
    },
    "firefox": {
        "executable_path": shutil.which("firefox-esr"),
        "channel": "moz-firefox",
        "firefox_user_prefs": {"network.dns.disabled": True, "network.proxy.type": 0},
    },
}

# Only Chromium reports long tasks.
WATCH = """
window.longTasks = [];
new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((one) => one.duration)))
  .observe({ type: "longtask" });
const until = (name, wanted) => new Promise((resolve, reject) => new MutationObserver(([one]) => {
  const value = one.target.getAttribute(name);
  if (value === wanted) resolve(performance.now());
  if (value === "failed") reject(new Error("the slot failed"));
}).observe(document, { subtree: true, attributeFilter: [name] }));
window.moments = Promise.all([until("state", "ready"), until("refill", "done")]);
"""
TIMES = """async () => {
  const [shown, refilled] = await moments;
  const script = performance.getEntriesByName(`${origin}/slot.js`)[0].responseEnd;
  return { shown_ms: shown, shown_after_script_ms: shown - script, refilled_ms: refilled };
}"""
REQUEST = """async ([client, broker, k]) => {
  const { ask } = await import(`/${client}/jobs.js`);
  const start = performance.now();
  await ask({ action: "refill", broker, k, where: null, cap: null, encoder: "", timeout: 60 });
  return performance.now() - start;
}"""
STORE_PROFILE = """async ([client, profile]) => {
  const { changeState } = await import(`/${client}/state.js`);
  await changeState((state) => void (state.profile = profile));
}"""
HAS_KEPT_PYTHON = """async () =>
  (await caches.has("nearveil")) && (await (await caches.open("nearveil")).keys()).length"""


class Site:
    """A static host that compresses scripts, lets browsers cache them, and counts what it sends."""

    def __init__(self, folder, broker_url, titles):
        self.files, self.sent = StaticFiles(directory=folder), 0
        self.broker_url, self.client = broker_url, next(Path(folder).glob("client-*")).name
        self.pages = [
            f"<!doctype html><script>{WATCH}</script>{page_tag(title)}"
            '<script async src="/slot.js"></script>'
            f'<nearveil-slot broker="{broker_url}" k="{K}"></nearveil-slot>'
            for title in titles
        ]

    async def __call__(self, scope, receive, send):
        path = scope["path"]

        async def sending(message):
            self.sent += len(message.get("body", b""))
            if "headers" in message and path.count("/") > 1:
                message["headers"].append((b"cache-control", b"max-age=31536000, immutable"))
            await send(message)

        if path[1:].isdigit():
            await HTMLResponse(self.pages[int(path[1:])])(scope, receive, send)
        elif path.endswith(".js"):
            await GZipMiddleware(self.files, compresslevel=6)(scope, receive, sending)
        elif path.endswith(".xz"):
            await self.files(scope, receive, sending)
        else:
            await HTMLResponse("", 404)(scope, receive, send)


@contextmanager
def browser(driver, name, folder, url):
    """A tab in a browser that keeps its cache and storage in a folder."""
    options = BROWSERS[name] | {"base_url": url}
    with getattr(driver, name).launch_persistent_context(folder, **options) as context:
        tab = context.new_page()
        time.sleep(5)  # the browser's own start
        yield tab


def browser_cpu_ms():
    """Of Playwright's driver and the browser under it. The broker is a sibling of the driver."""
    driver = next(one for one in psutil.Process().children() if "run-driver" in one.cmdline())
    return 1e3 * sum(sum(one.cpu_times()[:4]) for one in driver.children(recursive=True))


def page(tab, site, number):
    """What one page costs until its stock is refilled. Times run from the start of navigation."""
    site.sent, cpu_before = 0, browser_cpu_ms()
    tab.goto(f"/{number}")
    costs = tab.evaluate(TIMES) | {"cpu_ms": browser_cpu_ms() - cpu_before, "bytes": site.sent}
    assert tab.locator(".ad").count() == K
    return costs | {"longest_task_ms": max(tab.evaluate("longTasks"), default=0)}


def medians(pages):
    summary = {name: np.median([one[name] for one in pages]) for name in pages[0]}
    return summary | {"longest_task_ms": max(one["longest_task_ms"] for one in pages)}


def profile_of(titles):
    profile, encoder = Profile(), load_encoder(None)
    for title, vector in zip(titles, encoder.encode(titles), strict=True):
        profile.read(Page(vector, "shopping", title, time.time(), encoder.fingerprint))
    return profile


def measure(driver, name, folder, site, url, titles):
    first, restarts, requests = [], [], {}
    for number in range(FIRST_LOADS):
        with browser(driver, name, folder / f"{name}-{number}", url) as tab:
            first.append(page(tab, site, 0))
            while not tab.evaluate(HAS_KEPT_PYTHON):
                time.sleep(0.1)
        with browser(driver, name, folder / f"{name}-{number}", url) as tab:
            restarts.append(page(tab, site, 0))
    with browser(driver, name, folder / f"{name}-0", url) as tab:
        page(tab, site, 0)
        later = [page(tab, site, 1 + number) for number in range(PAGES)]
        for size in PROFILES:
            profile = base64.b64encode(profile_of(titles[:size]).to_bytes()).decode()
            tab.evaluate(STORE_PROFILE, [site.client, profile])
            order = [site.client, site.broker_url, STOCK]
            times = [tab.evaluate(REQUEST, order) for _ in range(REQUESTS)]
            requests[size] = {"median_ms": np.median(times), "slowest_ms": max(times)}
        return {
            "version": tab.context.browser.version,
            "first_page": medians(first),
            "later_page": medians(later),
            "page_after_restart": medians(restarts),
            "request_by_pages_in_profile": requests,
            "storage_bytes": tab.evaluate("navigator.storage.estimate()")["usage"],
        }


def main(shared):
    source = shared / "data/catalogs/pricerunner.parquet"
    titles = pl.read_parquet(source)["title"].unique().sort().shuffle(seed=0).to_list()
    with TemporaryDirectory() as files:
        write_slot(files)  # from the user's cache, which `scratch_folder` would hide
        with harness.scratch_folder() as folder:
            built = harness.build(source, folder / "offers.nv", "--text", "title")
            with harness.broker(folder / "offers.nv") as (broker_url, *_):
                (client := AdClient(broker_url)).ads(STOCK)
                site = Site(files, broker_url, titles[: PAGES + 1])
                with serving(site) as url, sync_playwright() as driver:
                    results = {
                        name: measure(driver, name, folder, site, url, titles) for name in BROWSERS
                    }
    results["request_bytes"] = client.traffic.sent + client.traffic.received
    results |= {name: built[name] for name in ("items", "layout", "manifest_bytes")}
    print(results)
    harness.save("slot", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The browser slot in Chromium, on PriceRunner's offers: python benchmarks/slot.py SHARED"""

import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import polars as pl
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
PROFILES = (0, 30, 512)

WATCH = """
window.longTasks = [];
new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((one) => one.duration)))
  .observe({ type: "longtask" });
window.settled = () => new Promise((resolve, reject) => new MutationObserver(([change], self) => {
  const state = change.target.getAttribute("state");
  if (state === "loading") return;
  self.disconnect();
  state === "ready" ? resolve(performance.now()) : reject(new Error("the slot failed"));
}).observe(document, { subtree: true, attributeFilter: ["state"] }));
window.shown = settled();
"""
REQUEST = """async () => {
  const slot = document.querySelector("nearveil-slot");
  const [start, done] = [performance.now(), settled()];
  slot.replaceWith(slot.cloneNode());
  return (await done) - start;
}"""
STORE_PROFILE = """(bytes) => new Promise((resolve) => {
  indexedDB.open("nearveil").onsuccess = ({ target: { result: database } }) => {
    const transaction = database.transaction("profile", "readwrite");
    transaction.objectStore("profile").put(new Uint8Array(bytes), "profile");
    transaction.oncomplete = () => (database.close(), resolve());
  };
})"""
HAS_KEPT_PYTHON = """() => new Promise((resolve) => {
  indexedDB.open("nearveil").onsuccess = ({ target: { result: database } }) => {
    const request = database.transaction("downloads").objectStore("downloads").count("python");
    request.onsuccess = () => (database.close(), resolve(request.result));
  };
})"""


class Site:
    """A static host that compresses scripts, lets browsers cache them, and counts what it sends."""

    def __init__(self, folder, broker_url, titles):
        self.files, self.sent = StaticFiles(directory=folder), 0
        self.pages = [
            f'<!doctype html>{page_tag(title)}<script async src="/slot.js"></script>'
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
def browser(driver, folder, url):
    """A tab in a browser that keeps its cache and storage in a folder."""
    options = {"executable_path": shutil.which("chromium"), "base_url": url}
    with driver.chromium.launch_persistent_context(folder, **options) as context:
        context.add_init_script(WATCH)
        time.sleep(1)  # the browser's own start
        yield context.new_page()


def page_ms(tab, number):
    """From the start of navigation until the ads are shown."""
    tab.goto(f"/{number}")
    elapsed = tab.evaluate("shown")
    assert tab.locator(".ad").count() == K
    return elapsed


def profile_of(titles):
    profile, encoder = Profile(), load_encoder(None)
    for title, vector in zip(titles, encoder.encode(titles), strict=True):
        profile.read(Page(vector, "shopping", title, time.time(), encoder.fingerprint))
    return profile


def measure(driver, folder, site, url, titles):
    first, long_tasks, restarts = [], [], []
    for number in range(FIRST_LOADS):
        with browser(driver, folder / f"browser-{number}", url) as tab:
            site.sent = 0
            first.append(page_ms(tab, 0))
            first_bytes = site.sent
            long_tasks += tab.evaluate("longTasks")
            while not tab.evaluate(HAS_KEPT_PYTHON):
                time.sleep(0.1)
        with browser(driver, folder / f"browser-{number}", url) as tab:
            site.sent = 0
            restarts.append(page_ms(tab, 0))
            later_bytes = site.sent
    with browser(driver, folder / "browser-0", url) as tab:
        page_ms(tab, 0)
        later, requests = [page_ms(tab, 1 + number) for number in range(PAGES)], {}
        for size in PROFILES:
            tab.evaluate(STORE_PROFILE, list(profile_of(titles[:size]).to_bytes()))
            times = [tab.evaluate(REQUEST) for _ in range(REQUESTS)]
            requests[size] = {"median_ms": np.median(times), "slowest_ms": max(times)}
        long_tasks += tab.evaluate("longTasks")
        stored = tab.evaluate("navigator.storage.estimate()")["usage"]
        version = tab.context.browser.version
    return {
        "chromium": version,
        "first_load": {"median_ms": np.median(first), "publisher_bytes": first_bytes},
        "later_page_python_running": {"median_ms": np.median(later)},
        "later_page_python_stopped": {"median_ms": np.median(restarts), "bytes": later_bytes},
        "request_by_pages_in_profile": requests,
        "storage_bytes": stored,
        "long_tasks_ms": long_tasks,
    }


def main(shared):
    source = shared / "data/catalogs/pricerunner.parquet"
    titles = pl.read_parquet(source)["title"].unique().sort().shuffle(seed=0).to_list()
    with TemporaryDirectory() as files:
        write_slot(files)  # from the user's cache, which `scratch_folder` would hide
        with harness.scratch_folder() as folder:
            built = harness.build(source, folder / "offers.nv", "--text", "title")
            with harness.broker(folder / "offers.nv") as (broker_url, *_):
                (client := AdClient(broker_url)).ads(K)
                site = Site(files, broker_url, titles[: PAGES + 1])
                with serving(site) as url, sync_playwright() as driver:
                    results = measure(driver, folder, site, url, titles)
    results["request_bytes"] = client.traffic.sent + client.traffic.received
    results |= {name: built[name] for name in ("items", "layout", "manifest_bytes")}
    print(results)
    harness.save("slot", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The bytes of a request for three of 3,000 pictured ads, and the time to build and sync them.

python benchmarks/pictures.py SHARED PHOTOS

PHOTOS is a folder with large JPEG photographs somewhere inside it.
"""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import harness
import numpy as np
import polars as pl
from PIL import Image

import nearveil

ADS, K, SIDE = 3_000, 3, 800


def main(shared, photos):
    with harness.scratch_folder() as folder, hosting(folder) as (url, statuses):
        os.environ["NEARVEIL_CACHE"] = str(folder / "cache")
        results = {"photographs": write_crops(photos, folder)}
        results["file_bytes"] = np.mean([path.stat().st_size for path in folder.glob("*.jpg")])
        feed, index = write_feed(shared, folder, url), folder / "ads.nv"
        build = "build", feed, "--out", index
        for name, command in {
            "no pictures": build,
            "pictures": (*build, "--pictures-from", "private"),
            "sync, unchanged": ("update", index, "--sync", feed),
        }.items():
            statuses.clear()
            results[name] = timed(command) | request_bytes(index)
            results[name]["downloads"] = statuses.count(200)
    print(json.dumps(results, indent=1))
    harness.save("pictures", results)


def write_crops(photos, folder):
    """Squares of a third to all of a photograph's height, so that each holds much detail."""
    paths = sorted(path for path in photos.rglob("*.jpg") if path.stat().st_size > 300_000)
    paths, rng = [path for path in paths if not path.is_symlink()], np.random.default_rng(0)
    for first, path in enumerate(paths):
        photo = Image.open(path).convert("RGB")
        photo.thumbnail((3 * SIDE, 3 * SIDE))
        for number in range(first, ADS, len(paths)):
            side = int(min(photo.size) * rng.uniform(1 / 3, 1))
            left, top = (int(rng.integers(length - side + 1)) for length in photo.size)
            box = left, top, left + side, top + side
            crop = photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
            crop.save(folder / f"{number}.jpg", quality=85)
    return len(paths)


def write_feed(shared, folder, url):
    """A Merchant feed of Buy.com's and Abt's products, repeated to make up the number."""
    catalogs = shared / "data/catalogs"
    shops = [pl.read_parquet(catalogs / f"abt_buy_{shop}.parquet") for shop in ("abt", "buy")]
    products = pl.concat([shop.select(title="name", description="description") for shop in shops])
    feed = products[np.arange(ADS) % len(products)].with_row_index("id")
    feed.with_columns(
        link=pl.format("https://shop.example/products/{}", "id"),
        image_link=pl.format(f"{url}/{{}}.jpg", "id"),
        price=pl.format("{}.99 USD", pl.col("id") % 500),
        availability=pl.lit("in_stock"),
    ).write_csv(folder / "feed.csv")
    return folder / "feed.csv"


@contextmanager
def hosting(folder):
    statuses = []

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_request(self, code="-", size="-"):
            statuses.append(code)

    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", statuses
        server.shutdown()


def timed(command):
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*harness.NEARVEIL, *command], check=True, stdout=sys.stderr)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return {"seconds": time.perf_counter() - start, "cpu_s": cpu}


def request_bytes(path):
    index = nearveil.Index.open(path)
    client = nearveil.AdClient(nearveil.Broker(index))
    client.ads(K)
    sizes = [len(one["picture"]) for one in index.records() if one.get("picture")]
    return {
        "traffic": vars(client.traffic),
        "manifest_bytes": len(index.manifest_bytes),
        "pictures": len(sizes),
        "mean_uri_bytes": np.mean(sizes or 0),
    }


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

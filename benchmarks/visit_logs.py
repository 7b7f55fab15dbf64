"""Generated logs for the visits benchmark: 2,000 users and 20,000 hosts, both Zipf-distributed."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from nearveil.visits.genres import DEFAULT_GENRES

USERS, HOSTS, PAGES = 2_000, 20_000, 1_000
START, SPAN = 1_709_251_200, 60 * 86_400  # March and April 2024, across a change of clocks.
CHUNK = 1_000_000
WORDS = ["news", "shop", "game", "mail", "bank", "travel", "sport", "music", "video", "health"]
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
ZEEK_FIELDS = {
    "ts": ("time", pl.format("{}.{}000", "second", "milli")),
    "uid": ("string", pl.format("CHhAvVGS1D{}", "size")),
    "id.orig_h": ("addr", "client"),
    "id.orig_p": ("port", pl.col("size") % 60_000),
    "id.resp_h": ("addr", pl.lit("192.0.2.7")),
    "id.resp_p": ("port", 80),
    "trans_depth": ("count", 1),
    "method": ("string", pl.lit("GET")),
    "host": ("string", "host"),
    "uri": ("string", "path"),
    "referrer": ("string", None),
    "version": ("string", pl.lit("1.1")),
    "user_agent": ("string", pl.lit(AGENT)),
    "request_body_len": ("count", 0),
    "response_body_len": ("count", "size"),
    "status_code": ("count", 200),
    "status_msg": ("string", pl.lit("OK")),
    "tags": ("set[enum]", pl.lit("(empty)")),
    "username": ("string", None),
    "resp_mime_types": ("vector[string]", pl.lit("text/html")),
}


def host_table():
    hosts = [f"www.{WORDS[n % len(WORDS)]}{n}.com" for n in range(HOSTS)]
    genres = [DEFAULT_GENRES[n % len(DEFAULT_GENRES)] for n in range(HOSTS)]
    return pl.DataFrame({"host": hosts, "genre": genres})


def chunks(rows):
    random, hosts = np.random.default_rng(0), host_table()["host"]

    def zipf(count, size):
        weights = 1 / np.arange(1, count + 1)
        return random.choice(count, size, p=weights / weights.sum())

    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        frame = pl.DataFrame(
            {
                "second": START + np.arange(start, start + size) * SPAN // rows,
                "milli": random.integers(100, 1000, size),
                "number": zipf(USERS, size),
                "host": hosts.gather(zipf(HOSTS, size)),
                "page": zipf(PAGES, size),
                "size": random.integers(100, 500_000, size),
            }
        )
        yield frame.with_columns(
            user=pl.format("u{}", "number"),
            client=pl.format("10.0.{}.{}", pl.col("number") // 256, pl.col("number") % 256),
            path=pl.format("/articles/{}.html", "page"),
        )


def write_squid(path, rows):
    """Half the lines are tunnels."""
    request = (
        pl.when(pl.col("size") % 2 == 0)
        .then(pl.format("TCP_TUNNEL/200 {} CONNECT {}:443", "size", "host"))
        .otherwise(pl.format("TCP_MISS/200 {} GET http://{}{}", "size", "host", "path"))
    )
    elapsed = (pl.col("size") // 50).cast(pl.String).str.pad_start(6)
    cells = "second", "milli", elapsed, "client", request, "user"
    line = pl.format("{}.{} {} {} {} {} HIER_DIRECT/192.0.2.7 text/html", *cells)
    _write(path, "", (chunk.select(line) for chunk in chunks(rows)))


def write_zeek(path, rows):
    kinds = "\t".join(kind for kind, _ in ZEEK_FIELDS.values())
    header = (
        "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\thttp\n"
        "#open\t2024-03-01-00-00-00\n#fields\t" + "\t".join(ZEEK_FIELDS) + f"\n#types\t{kinds}\n"
    )
    cells = {name: cell for name, (_, cell) in ZEEK_FIELDS.items()}
    _write(path, header, (chunk.select(**cells) for chunk in chunks(rows)), "\t")


def write_csv(path, rows):
    time = pl.from_epoch("second").dt.to_string("%Y-%m-%d %H:%M:%S")
    url = pl.format("https://{}{}", "host", "path")
    frames = (chunk.select("user", time, url=url) for chunk in chunks(rows))
    _write(path, "user,time,url\n", frames)


def write_history(path, rows):
    """Chrome's tables, with a URL and a title of its own for every visit."""
    visits = next(chunks(rows)).with_row_index("id", 1)
    url = pl.format("https://{}{}?id={}", "host", "path", "id")
    title = pl.format("Page {} of the site {}", "page", "host")
    time = (pl.col("second") + 11_644_473_600) * 10**6
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE urls (id INTEGER PRIMARY KEY, url, title)")
        database.execute(
            "CREATE TABLE visits (id INTEGER PRIMARY KEY, url, visit_time, transition)"
        )
        database.execute("CREATE TABLE visit_source (id INTEGER PRIMARY KEY, source)")
        pages = visits.select("id", url=url, title=title).iter_rows()
        database.executemany("INSERT INTO urls VALUES (?, ?, ?)", pages)
        times = visits.select("id", time, url="id").select("id", "url", "second").iter_rows()
        database.executemany("INSERT INTO visits VALUES (?, ?, ?, 0x30000000)", times)


def _write(path, header, frames, separator=","):
    with path.open("wb", buffering=0) as file:
        file.write(header.encode())
        for frame in frames:
            options = {"separator": separator, "null_value": "-", "quote_style": "never"}
            frame.write_csv(file, include_header=False, **options)


if __name__ == "__main__":
    kind, path, rows = sys.argv[1:]
    writers = {"squid": write_squid, "zeek": write_zeek, "csv": write_csv, "history": write_history}
    if kind == "hosts":
        host_table().write_csv(path)
    else:
        writers[kind](Path(path), int(rows))

"""Generated logs for the visits benchmark: 2,000 users and 20,000 hosts, both Zipf-distributed."""

import sqlite3
import sys
from contextlib import closing
from functools import partial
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
TIME = pl.from_epoch("second").dt.to_string("%Y-%m-%d %H:%M:%S")
BROWSERS = {
    "chrome": {
        "urls": ("url, title", "url, title"),
        "visits": ("url, visit_time, transition", "id, time + 11644473600000000, 0x30000000"),
    },
    "firefox": {
        "moz_places": ("url, title", "url, title"),
        "moz_historyvisits": ("from_visit, place_id, visit_date, visit_type", "0, id, time, 1"),
    },
    "safari": {
        "history_items": ("url", "url"),
        "history_visits": (
            "history_item, visit_time, title, redirect_destination",
            "id, time / 1e6 - 978307200, title, NULL",
        ),
    },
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


def write_combined(path, rows):
    time = pl.from_epoch("second").dt.to_string("%d/%b/%Y:%H:%M:%S +0000")
    cells = "host", "client", "user", time, "path", "size", pl.lit(AGENT)
    line = pl.format('{}:443 {} - {} [{}] "GET {} HTTP/1.1" 200 {} "-" "{}"', *cells)
    _write(path, "", (chunk.select(line) for chunk in chunks(rows)))


def write_w3c(path, rows):
    header = "#Fields: date time c-ip cs-username cs-host cs-uri-stem sc-bytes cs(User-Agent)\n"
    cells = TIME, "client", "user", "host", "path", "size", pl.lit(AGENT.replace(" ", "+"))
    _write(path, header, (chunk.select(cells) for chunk in chunks(rows)), " ")


def write_csv(path, rows):
    _write(path, "user,time,url\n", _tables(rows))


def write_jsonl(path, rows):
    pl.concat(_tables(rows)).write_ndjson(path)


def write_parquet(path, rows):
    pl.concat(_tables(rows)).with_columns(pl.col("time").str.to_datetime()).write_parquet(path)


def write_takeout(path, rows):
    visits = _pages(rows).select("title", "url", time_usec="time", page_transition=pl.lit("LINK"))
    path.write_text(f'{{"Browser History": {visits.write_json()}}}')


def write_history(path, rows, browser="chrome"):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TEMP TABLE seen (id, url, title, time)")
        database.executemany("INSERT INTO seen VALUES (?, ?, ?, ?)", _pages(rows).iter_rows())
        for table, (columns, values) in BROWSERS[browser].items():
            database.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {columns})")
            database.execute(f"INSERT INTO {table} SELECT id, {values} FROM seen")


def _tables(rows):
    url = pl.format("https://{}{}", "host", "path")
    return (chunk.select("user", time=TIME, url=url) for chunk in chunks(rows))


def _pages(rows):
    """One person's visits, each with a URL and a title of its own."""
    visits = pl.concat(chunks(rows)).with_row_index("id", 1)
    url = pl.format("https://{}{}?id={}", "host", "path", "id")
    title = pl.format("Page {} of the site {}", "page", "host")
    return visits.select("id", url=url, title=title, time=pl.col("second") * 10**6)


def _write(path, header, frames, separator=","):
    with path.open("wb", buffering=0) as file:
        file.write(header.encode())
        for frame in frames:
            options = {"separator": separator, "null_value": "-", "quote_style": "never"}
            frame.write_csv(file, include_header=False, **options)


WRITERS = {
    "squid": write_squid,
    "zeek": write_zeek,
    "combined": write_combined,
    "w3c": write_w3c,
    "csv": write_csv,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "takeout": write_takeout,
    **{browser: partial(write_history, browser=browser) for browser in BROWSERS},
    "hosts": lambda path, rows: host_table().write_csv(path),
}

if __name__ == "__main__":
    kind, path, rows = sys.argv[1:]
    WRITERS[kind](Path(path), int(rows))

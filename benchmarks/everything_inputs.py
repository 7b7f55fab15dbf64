"""Generated inputs for `everything.py`. Each is made when a job first asks for it."""

import gzip
import os
import time
from datetime import UTC, datetime
from functools import cached_property
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
import visit_logs
from scipy import sparse

from nearveil import Gallery, Index, read_visits
from nearveil.ads.reporting import Event, Kind
from nearveil.counting.ledger.index_file import read_prices
from nearveil.counting.ledger.ledger import Ledger
from nearveil.counting.ledger.publishers import add_publisher, bearer_of
from nearveil.counting.ledger.store import DAY, Store
from nearveil.counting.sealing import seal
from nearveil.counting.wire import Batch
from nearveil.identity.paper import random_profiles
from nearveil.identity.synthetic import generate_visits
from nearveil.visits.genres.names import WORDS_FILE, listed

DIMENSIONS, FEATURES, MEMBERS = 96, 7_000, 35
SIZES = {
    "small": {"items": 700, "rows": 3_000, "users": 12},
    "large": {"items": 13_000, "rows": 60_000, "users": 23},
    "ten times": {"items": 130_000, "rows": 600_000, "users": 230},
}


class Inputs:
    """`inputs["items.csv"]` is the path of that file, which is written if it is missing."""

    def __init__(self, folder, items, rows, users):
        self.folder, self.items, self.rows, self.users = folder, items, rows, users
        folder.mkdir()

    @property
    def made(self):
        """Changes whenever an input is made."""
        return len(vars(self)), len(list(self.folder.iterdir()))

    @property
    def user(self):
        return self.people["all"]["user"][0]

    def __getitem__(self, name):
        path = self.folder / name
        if not path.exists():
            stem, _, kind = name.partition(".")
            getattr(self, f"_write_{stem}")(path, kind)
        return path

    def kept(self, name, make):
        """Make an object once. Like a file, it counts as an input, so making it is not timed."""
        if name not in vars(self):
            vars(self)[name] = make()
        return vars(self)[name]

    @cached_property
    def vectors(self):
        """Clustered, and of lower rank than their width, as embeddings are."""
        random = np.random.default_rng(1)
        centres = random.normal(size=(300, 20))[random.integers(300, size=self.items)]
        points = centres + random.normal(size=centres.shape) / 2
        return (points @ random.normal(size=(20, DIMENSIONS))).astype(np.float32)

    @cached_property
    def sets(self):
        columns = np.random.default_rng(2).integers(FEATURES, size=self.items * MEMBERS, dtype="i4")
        starts = np.arange(0, len(columns) + 1, MEMBERS, dtype="i4")
        matrix = sparse.csr_array((np.ones(len(columns)), columns, starts), (self.items, FEATURES))
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def products(self):
        """Titles and tags of words from one topic, with a model number."""
        random, words = np.random.default_rng(3), np.array(list(listed(WORDS_FILE, "words")))
        places = random.integers(len(words), size=(self.items, 1))
        chosen = words[(places + random.integers(60, size=(self.items, 12))) % len(words)].tolist()
        return pl.DataFrame(
            {
                "id": [f"p{row}" for row in range(self.items)],
                "title": [
                    f"{' '.join(w[:4])} XK-{row * 7919 % 99991}" for row, w in enumerate(chosen)
                ],
                "description": [" ".join(w[4:]) for w in chosen],
                "tags": [";".join(w[:6]) for w in chosen],
                "link": [f"https://shop.example/{row}" for row in range(self.items)],
                "price": [f"{price:.2f} EUR" for price in random.uniform(1, 500, self.items)],
            }
        )

    @cached_property
    def texts(self):
        return self.products["title"] + " " + self.products["description"]

    @cached_property
    def people(self):
        """The earlier three weeks of a log, and its last."""
        log = generate_visits(self.users, 28, seed=4)
        is_early = pl.col("time") < pl.datetime(2024, 1, 22)
        return {"earlier": log.filter(is_early), "later": log.filter(~is_early), "all": log}

    @cached_property
    def profiles(self):
        return random_profiles(users=self.users * 2, dimensions=4_368, random_state=5)

    @cached_property
    def history(self):
        return read_visits(self["log.chrome"], timezone="UTC").table

    @cached_property
    def pages(self):
        paths = [self.folder / f"page{number}.html" for number in range(self.users)]
        for path, (title, text) in zip(
            paths, self.products["title", "description"].iter_rows(), strict=False
        ):
            path.write_text(f"<head><title>{title}</title></head><body><p>{text * 30}</p></body>")
        return paths

    def _write_log(self, path, kind):
        if kind == "gz":
            path.write_bytes(gzip.compress(self["log.squid"].read_bytes(), 1))
        else:
            visit_logs.WRITERS[kind](path, self.rows)

    def _write_people(self, path, kind):
        self.people[kind].write_csv(path)

    def _write_gallery(self, path, kind):
        with Gallery(path) as gallery:
            gallery.enroll(self.people["earlier"], method=kind)

    def _write_index(self, path, kind):
        if kind == "text":
            Index.build(self["items.csv"]).save(path)
        else:
            Index.build(self.vectors, metric="l2", route=kind).save(path)

    def _write_watched(self, path, kind):
        """`watch` changes its gallery, so it gets one of its own."""
        path.write_bytes(self[f"gallery.{kind}"].read_bytes())

    _write_reported = _write_watched

    def _write_changes(self, path, kind):
        self.products.head(1).with_columns(title=pl.lit("waterproof boots")).write_csv(path)

    def _write_feed(self, path, kind):
        """The next day's catalogue, in which one price in a hundred has changed."""
        is_changed = pl.int_range(pl.len()) % 100 == 0
        price = pl.when(is_changed).then(pl.lit("9.99 EUR")).otherwise("price")
        self.products.with_columns(price=price).write_csv(path)

    def _write_documents(self, path, kind):
        """A Markdown file for every hundred products, with a heading for every ten."""
        path.mkdir()
        for number, part in enumerate(self.products.iter_slices(100)):
            sections = (
                f"## {ten['title'][0]}\n\n{'. '.join(ten['description'])}.\n\n"
                for ten in part.iter_slices(10)
            )
            (path / f"{number}.md").write_text("".join(sections))

    def _write_ledger(self, path, kind):
        """Thirty days of impressions: one for every ten rows, of an ad for every fifty items."""
        random, ads = np.random.default_rng(6), self.products.head(self.items // 50)
        index = Index.build(ads.with_columns(cpm=2.5, campaign=pl.col("id").str.head(3)))
        index.save(self.folder / "ads.nv")
        now = time.time() - 30 * DAY
        with Store(path, create=True) as store:
            ledger = Ledger(store, lambda: now)
            ledger.load(read_prices(self.folder / "ads.nv"))
            publisher = bearer_of(store, add_publisher(store, "news.example"))
            for shown in random.choice(ads["id"], (30, self.rows // 300)).tolist():
                now += DAY
                events = (Event.new(index.version, ad, Kind.IMPRESSION) for ad in shown)
                day = datetime.fromtimestamp(now, UTC).date().isoformat()
                reports = [seal(ledger.key, event) for event in events]
                ledger.count(publisher, Batch(os.urandom(16), day, reports))

    def _write_items(self, path, kind):
        if kind != "xml":
            getattr(self.products, f"write_{kind}")(path)
            return
        items = (
            "".join(f"<g:{name}>{escape(value)}</g:{name}>" for name, value in row.items())
            for row in self.products.iter_rows(named=True)
        )
        start = '<rss xmlns:g="http://base.google.com/ns/1.0"><channel><item>'
        path.write_text(start + "</item>\n<item>".join(items) + "</item></channel></rss>")

    def _write_vectors(self, path, kind):
        if kind == "npy":
            np.save(path, self.vectors)
        elif kind == "npz":
            sparse.save_npz(path, self.sets)
        elif kind == "fvecs":
            np.insert(self.vectors.view("i4"), 0, DIMENSIONS, axis=1).tofile(path)
        elif kind == "csv":
            pl.DataFrame(self.vectors[:, :24]).write_csv(path)
        else:
            pl.DataFrame({"embedding": self.vectors[:, :24]}).write_ndjson(path)

"""The table of jobs for `everything.py`: what we run, and the peer or limit to hold it against.

A job or peer is a command line, in which `{NAME}` is an input file, or a function of the inputs.
"""

import asyncio
import sqlite3
from contextlib import closing
from functools import cache
from itertools import chain
from xml.etree import ElementTree

import datasketch
import faiss
import harness
import msgspec
import numpy as np
import polars as pl
from everything_inputs import DIMENSIONS
from hilbertcurve.hilbertcurve import HilbertCurve
from safetensors.numpy import load_file
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import LinearSVC
from tokenizers import Tokenizer
from visit_logs import BROWSERS

from nearveil import AdClient, AsyncClient, Broker, Client, Index, hashing, read_visits
from nearveil.catalog import read_catalog
from nearveil.identity import paper
from nearveil.identity.templates.contrast import Templates
from nearveil.text import load_encoder
from nearveil.text.builtin import wordllama_files
from nearveil.visits import write_visits
from nearveil.visits.genres import Genres
from nearveil.visits.profiles import build_profiles

ROUTES = ("clusters", "hilbert", "lsh")
SEARCHES = 10
encoder = cache(load_encoder)


@cache
def wordllama():
    weights, tokenizer = wordllama_files()
    vectors = load_file(weights)["embedding.weight"].astype(np.float32)
    return Tokenizer.from_file(str(tokenizer)).compile(), vectors


def embed(texts):
    """WordLlama's method, a sum of token vectors. Its own package needs older tokenizers."""
    tokenizer, vectors = wordllama()
    ids = [text.ids for text in tokenizer.encode_batch(texts.to_list())]
    starts = np.cumsum([0, *map(len, ids)])
    uses = np.ones(starts[-1], np.float32), np.fromiter(chain(*ids), "i4"), starts
    return sparse.csr_array(uses, (len(ids), len(vectors))) @ vectors


def broker(inputs, index):
    return inputs.kept(f"broker of {index}", lambda: Broker(Index.open(inputs[index])))


def client(inputs, route):
    return inputs.kept(f"client of {route}", lambda: Client(broker(inputs, f"index.{route}")))


def ad_client(inputs):
    def make():
        reader = AdClient(broker(inputs, "index.text"))
        reader.read(inputs.history.head(1_000))
        return reader

    return inputs.kept("ad client", make)


async def search_together(inputs):
    """The client is new, so it also reads the manifest."""
    async with AsyncClient(broker(inputs, "index.clusters")) as connected:
        await asyncio.gather(*(connected.search(query, 10) for query in inputs.vectors[:SEARCHES]))


def faiss_ivf(vectors):
    index = faiss.index_factory(vectors.shape[1], f"IVF{len(vectors) // 1000 + 1},SQ8")
    index.train(vectors)
    index.add(vectors)


def later_days(inputs):
    day = pl.struct("user", pl.col("time").dt.date())
    return inputs.people["later"].with_columns(bag=day.rle_id())


def linear_svc(inputs):
    """The same question as `Templates` answers: whose is each later day?"""
    earlier, later = (
        inputs.people[part].group_by("user", pl.col("time").dt.date()).agg("host")
        for part in ("earlier", "later")
    )
    features = TfidfVectorizer(analyzer=list, binary=True)
    model = LinearSVC().fit(features.fit_transform(earlier["host"].to_list()), earlier["user"])
    model.decision_function(features.transform(later["host"].to_list()))


def select_all(path, tables):
    with closing(sqlite3.connect(path)) as database:
        for table in tables:
            database.execute(f"SELECT * FROM {table}").fetchall()


def cells(path, separator=","):
    options = {"infer_schema": False, "comment_prefix": "#", "truncate_ragged_lines": True}
    return pl.read_csv(path, separator=separator, has_header=False, **options)


def stream_bytes(path, times=1):
    for _ in range(times):
        np.memmap(path, np.uint64, "r", shape=path.stat().st_size // 8).max()


def minhash_peer(inputs):
    sets = np.split(inputs.sets.indices, inputs.sets.indptr[1:-1])
    return datasketch.MinHash.bulk(sets, num_perm=128, hashfunc=int)


def importing(modules):
    return f"importing {modules}", f"python -c 'import {modules}'"


def cells_of(name, separator=","):
    return "Polars splitting it", lambda i: cells(i[name], separator)


def bytes_of(name):
    return "reading the file once", lambda i: stream_bytes(i[name])


def product(width):
    return "one matrix product", lambda i: i.vectors @ np.ones((DIMENSIONS, width))


def hasher(model, data="vectors"):
    return lambda i: model.fit_transform(getattr(i, data))


def matcher(model):
    return lambda i: model.fit(i.profiles[0], range(i.profiles[0].shape[0])).predict(i.profiles[1])


FAISS = "Faiss IVF, in the clear", lambda i: faiss_ivf(i.vectors)
SVC = "TF-IDF and LinearSVC", linear_svc
NEAREST = "scikit-learn's exact nearest", lambda i: pairwise_distances_argmin(*i.profiles[::-1])
TOTALS = "SELECT *", lambda i: select_all(i["ledger.db"], ["totals"])
NO_PEER = "", None
LATER = cells_of("people.later")

LOG_PEERS = {
    **{kind: cells_of(f"log.{kind}", " ") for kind in ("squid", "gz", "combined", "w3c")},
    "zeek": cells_of("log.zeek", "\t"),
    "csv": cells_of("log.csv"),
    "jsonl": ("Polars parsing it", lambda i: pl.read_ndjson(i["log.jsonl"])),
    "parquet": ("Polars parsing it", lambda i: pl.read_parquet(i["log.parquet"])),
    "takeout": ("msgspec parsing it", lambda i: msgspec.json.decode(i["log.takeout"].read_bytes())),
    **{b: ("SELECT *", lambda i, b=b: select_all(i[f"log.{b}"], BROWSERS[b])) for b in BROWSERS},
}
CATALOGUE_PEERS = {
    "items.csv": ("Polars", pl.read_csv),
    "items.ndjson": ("Polars", pl.read_ndjson),
    "items.parquet": ("Polars", pl.read_parquet),
    "items.xml": ("ElementTree", ElementTree.parse),
    "vectors.csv": ("Polars", pl.read_csv),
    "vectors.ndjson": ("Polars", pl.read_ndjson),
    "vectors.npy": ("NumPy", np.load),
    "vectors.fvecs": ("NumPy", np.fromfile),
    "vectors.npz": ("SciPy", sparse.load_npz),
}

ONE_SIZE = {
    "--help": ("nearveil --help", importing("click")),
    "demo, first": ("cold nearveil demo", importing("numba, polars, scipy.sparse, uvicorn")),
    "demo, second": ("nearveil demo", importing("numba, polars, scipy.sparse, uvicorn")),
    "search, first": ("cold nearveil search {index.text} --text boots", importing("numba")),
    "evaluate, first": ("cold nearveil evaluate {people.all}", importing("numba, polars")),
    "slot, with its download": ("nearveil slot --out slot", NO_PEER),
    "slot": ("nearveil slot --out slot", NO_PEER),
}
"""`cold` starts with nothing in Numba's cache."""

EVERY_SIZE = {
    **{
        f"build {route}": (
            f"nearveil build {{vectors.npy}} --metric l2 --route {route} --out index.{route}",
            FAISS,
        )
        for route in ROUTES
    },
    "build text": (
        "nearveil build {items.csv} --out index.text",
        ("WordLlama and Faiss IVF", lambda i: faiss_ivf(embed(i.texts))),
    ),
    "build documents": (
        "nearveil build {documents.folder} --out index.documents",
        ("WordLlama", lambda i: embed(i.products["description"])),
    ),
    "build tags": (
        "nearveil build {items.csv} --metric jaccard --out index.tags",
        ("datasketch's MinHash", minhash_peer),
    ),
    **{
        f"Client.search {route}, {SEARCHES} times": (
            lambda i, r=route: list(client(i, r).search_each(i.vectors[:SEARCHES], 10)),
            (
                "reading the index as often",
                lambda i, r=route: stream_bytes(i[f"index.{r}"], SEARCHES),
            ),
        )
        for route in ROUTES
    },
    f"AsyncClient.search, {SEARCHES} at once": (
        lambda i: asyncio.run(search_together(i)),
        ("reading the index as often", lambda i: stream_bytes(i["index.clusters"], SEARCHES)),
    ),
    "AdClient.ads": (lambda i: ad_client(i).ads(3), bytes_of("index.text")),
    "info": ("nearveil info {index.text}", bytes_of("index.text")),
    "search": ("nearveil search {index.text} --text boots", bytes_of("index.text")),
    f"serve, and {SEARCHES} searches": (
        lambda i: harness.search(i["index.clusters"], i.vectors[:SEARCHES], 10),
        importing("numba, uvicorn"),
    ),
    "ads": ("nearveil ads {index.text} --history {log.chrome}", LOG_PEERS["chrome"]),
    "interests list": ("nearveil interests list --history {log.chrome}", LOG_PEERS["chrome"]),
    "tag": ("nearveil tag {pages}", importing("numpy, tokenizers")),
    "update": ("nearveil update {index.text} --upsert {changes.csv}", bytes_of("index.text")),
    "update --sync": ("nearveil update {index.text} --sync {feed.csv}", bytes_of("index.text")),
    **{
        name: (f"nearveil {name} {file} --ledger {{ledger.db}}", TOTALS)
        for name, file in (("ledger report", ""), ("ledger report --report", "ledger.html"))
    },
    **{
        f"read_visits {kind}": (
            lambda i, k=kind: read_visits(i[f"log.{k}"], timezone="Asia/Tokyo"),
            peer,
        )
        for kind, peer in LOG_PEERS.items()
    },
    "write_visits csv": (
        lambda i: write_visits([i.history], "UTC", i.folder / "out.csv"),
        ("Polars", lambda i: i.history.write_csv(i.folder / "out.csv")),
    ),
    "Genres.of": (
        lambda i: Genres().of(i.history),
        (
            "WordLlama, a title a host",
            lambda i: embed(i.history.unique("host")["title"]),
        ),
    ),
    "build_profiles": (
        lambda i: build_profiles(i.history, Genres(builtin=False)),
        ("Polars' group_by", lambda i: i.history.group_by("host", pl.col("time").dt.hour()).len()),
    ),
    "visits": ("nearveil visits {log.squid}", LOG_PEERS["squid"]),
    "profile": ("nearveil profile {log.chrome}", LOG_PEERS["chrome"]),
    "profile --out": (
        "nearveil profile {people.later} --out week.png",
        importing("matplotlib.figure, polars"),
    ),
    **{
        f"read_catalog {name}": (
            lambda i, name=name: read_catalog(i[name]),
            (f"{library} parsing it", lambda i, name=name, read=read: read(i[name])),
        )
        for name, (library, read) in CATALOGUE_PEERS.items()
    },
    "read_catalog tags": (
        lambda i: read_catalog(i["items.parquet"], prefer_tags=True),
        ("Python's split", lambda i: [frozenset(t.split(";")) for t in i.products["tags"]]),
    ),
    "Encoder.encode": (
        lambda i: encoder().encode(i.texts.to_list()),
        ("WordLlama", lambda i: embed(i.texts)),
    ),
    "PStableHash": (hasher(hashing.PStableHash(64)), product(64)),
    "HyperplaneHash": (hasher(hashing.HyperplaneHash(10, n_tables=10)), product(100)),
    "MinHash": (hasher(hashing.MinHash(128), "sets"), ("datasketch", minhash_peer)),
    "JohnsonLindenstrauss": (
        hasher(hashing.JohnsonLindenstrauss(50), "sets"),
        ("scikit-learn", hasher(GaussianRandomProjection(50), "sets")),
    ),
    "HilbertCurve": (
        lambda i: hashing.HilbertCurve(4).fit_transform(i.vectors[:, :6]),
        (
            "hilbertcurve",
            lambda i: HilbertCurve(4, 6).distances_from_points(
                (i.vectors[:, :6].view("u4") % 16).tolist()
            ),
        ),
    ),
    "NearestNeighbour": (matcher(paper.NearestNeighbour()), NEAREST),
    "ModeClosestHash": (matcher(paper.ModeClosestHash(random_state=0)), NEAREST),
    "Bins": (matcher(paper.Bins(random_state=0)), NEAREST),
    "Templates": (
        lambda i: Templates().fit(i.people["earlier"]).decision_function(later_days(i)),
        SVC,
    ),
    "enroll": ("nearveil enroll {people.earlier} --gallery gallery.templates", SVC),
    "enroll mch": ("nearveil enroll {people.earlier} --method mch --gallery gallery.mch", SVC),
    **{
        name: (f"nearveil {name} {{people.later}} --gallery {{gallery.templates}}", LATER)
        for name in ("identify", "verify")
    },
    "watch": ("nearveil watch {people.later} --gallery {watched.templates}", LATER),
    "watch --report": (
        "nearveil watch {people.later} --gallery {reported.templates} --report incidents.html",
        LATER,
    ),
    "gallery incidents": (
        "nearveil gallery incidents --gallery {watched.templates}",
        bytes_of("watched.templates"),
    ),
    "gallery list": (
        "nearveil gallery list --gallery {gallery.templates}",
        bytes_of("gallery.templates"),
    ),
    "gallery forget": ("nearveil gallery forget {user} --gallery {gallery.templates}", SVC),
    "evaluate --report": ("nearveil evaluate {people.all} --report evaluation.html", SVC),
    "audit --report": ("nearveil audit {people.all} --report audit.html", SVC),
    "generate": (
        "nearveil generate visits --users {users} --out generated.csv",
        cells_of("people.all"),
    ),
}

"""Times a client from the side of a broker that cheats: python benchmarks/timing.py [CASE...]

Each case is a forged index and two searches that the broker wants to tell apart. The broker is a
mock in a process of its own, on loopback. Its answer masks are zero, so the client decrypts exactly
what it is sent, and the mock needs no matrix. It is told which column a true product would return.
"""

import socket
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import parse_headers
from multiprocessing import Pipe, Process

import numpy as np
from harness import save, scratch_folder

import nearveil
from nearveil import limits
from nearveil.lattice.packing import pack
from nearveil.lattice.product import Product, answer_bits, masks_size, padded
from nearveil.search.manifest import Manifest
from nearveil.search.routes.clusters.codebook import BIAS_COLUMNS, Steering
from nearveil.search.routes.clusters.find import Clusters, Effort
from nearveil.search.wire import columns, messages
from nearveil.search.wire.conditions import parse_where
from nearveil.search.wire.fetch import Records
from nearveil.search.wire.scale import Scale
from nearveil.search.wire.space import Space
from nearveil.search.wire.traits import Trait, Traits
from nearveil.search.words.postings import COMMON, FULL_WEIGHT, NAME_BITS, WEIGHT_BITS, Words
from nearveil.search.words.tokens import keys_of
from nearveil.text import load_encoder

ROUNDS = 25
QUANTILE = 0.2  # other work on the machine only ever adds time
WIDTH, BITS = 256, 24
CENTRES = np.outer([1, -1], np.eye(WIDTH)[0])
GAPS = "to the rank", "to the fetch", "to the close", "to the next search"
PLAIN = b"[0]\n"


@dataclass
class Search:
    query: object
    column: int = 0
    options: dict = field(default_factory=dict)


BY_CLUSTER = Search(CENTRES[0], 0), Search(CENTRES[1], 1)
BY_FILTER = Search(CENTRES[0], options={"where": "colour=red"}), Search(CENTRES[0])


@dataclass
class Case:
    searches: tuple[Search, Search]
    contents: list[list[bytes]]
    """The lines of each column. The first is the first cluster's, and the rest the second's."""
    traits: dict = field(default_factory=dict)
    fields: tuple[str, ...] = ("id",)
    k: int = 1
    is_stale: bool = False
    """Whether the broker first answers 409, which lets it time the making of the rank."""
    postings: np.ndarray | None = None
    """For each of the two searches, the bytes of the columns of postings that it reads."""


def costly_column():
    line = columns.hardest_record(60_000, 50_000) + b"\n"
    return Case(BY_CLUSTER, [[line], [PLAIN]])


def crowded_column():
    return Case(BY_CLUSTER, [[PLAIN] * 500_000, [PLAIN]])


def long_record_names():
    long_names = ["x" * 2_000_000 + letter for letter in "abcdefghijklmnopqrstuvwx"]
    fields = ("id", *map(str, range(100)), *long_names)
    line = b"[0" + b",true" * (len(fields) - 1) + b"]\n"
    return Case(BY_CLUSTER, [[line] * 3, [PLAIN] * 3], fields=fields, k=3)


def distinct_codes():
    """One cluster has two codes at random, which no branch predictor learns. One has no repeats."""
    size = 50_000
    codes = np.append(np.random.default_rng(0).integers(1, 3, size), np.arange(size) + 3)
    traits = {"fields": {"shop": Trait.of([], codes)}, "distinct": "shop"}
    return Case(BY_CLUSTER, [[PLAIN] * size] * 2, traits, k=2)


def long_text_after_409():
    return Case((Search("hiking boots " * 5_000), Search("tent")), [[PLAIN]] * 2, is_stale=True)


def long_field_name():
    colour = Trait.of([(), ("red",)], np.ones(2))
    traits = {"fields": {"colour" + "_" * 1_000_000: colour}}
    return Case(BY_FILTER, [[PLAIN]] * 2, traits, is_stale=True)


def long_filter():
    """The longest list of ids that is allowed, scattered over a million numbers, against one id."""
    numbers = np.arange(1_000_000, dtype=float)
    scale = Scale.of([""], np.ones(len(numbers)), np.array([numbers, numbers]))
    ids = np.random.default_rng(0).permutation(len(numbers))[: limits.LISTED_VALUES] + 1
    traits = {"fields": {"sku": Trait.of([()], np.zeros(2), scale)}}
    wheres = (parse_where({"sku": {"$nin": own.tolist()}}) for own in (ids, ids[:1]))
    searches = tuple(Search(CENTRES[0], options={"where": where}) for where in wheres)
    return Case(searches, [[PLAIN]] * 2, traits, is_stale=True)


def unmatched_values():
    """The broker lists one filter's values and not the other's, which the client then warns of."""
    unknown, known = ([f"{x} {n} of the new autumn collection" for n in range(5)] for x in "ab")
    line = Trait.of([(), tuple(known), ("other",)], np.array([2, 1]))
    wheres = ({"line": {"$nin": values}} for values in (unknown, known))
    searches = tuple(Search(CENTRES[0], options={"where": where}) for where in wheres)
    return Case(searches, [[PLAIN]] * 2, {"fields": {"line": line}})


def withdrawn_field():
    return Case(BY_FILTER, [[PLAIN] * 10_000] * 400, is_stale=True)


def scattered_postings():
    """One query's words have the longest lists, of slots that lie far apart. One's have none."""
    clusters, size, cells = 400, 50_000, limits.POSTING_BYTES // limits.WORD_LISTS // 4
    words = [f"word{letter}" for letter in "abcdefghijklmnop"]
    slots = np.random.default_rng(0).integers(clusters * size, size=(len(words), cells))
    lists = FULL_WEIGHT << 31 - WEIGHT_BITS | slots
    lists[:, 0] = 1 << 31 | keys_of(words) % (1 << NAME_BITS)
    postings = np.array([lists, 0 * lists], "<u4").view(np.uint8)
    searches = Search(" ".join(words), 0), Search("tent", 1)
    return Case(searches, [[PLAIN] * size] * clusters, postings=postings)


def scattered_range():
    """Half of a million prices pass, at random, which no branch predictor learns."""
    items = 1_000_000
    prices = np.random.default_rng(0).integers(100, size=(1, items)).astype(float)
    scale = Scale.of([""], np.ones(items), prices.repeat(2, axis=0))
    traits = {"fields": {"price": Trait.of([()], np.arange(items), scale)}}
    searches = Search(CENTRES[0], options={"where": "price<50"}), Search(CENTRES[0])
    return Case(searches, [[PLAIN] * 10_000] * 100, traits, is_stale=True)


CASES = [
    costly_column,
    distinct_codes,
    long_text_after_409,
    crowded_column,
    long_record_names,
    long_field_name,
    long_filter,
    unmatched_values,
    withdrawn_field,
    scattered_postings,
    scattered_range,
]


def product(rows, count):
    rows = padded(rows, 0)[0]
    return Product(bytes(32), rows, count, BITS, 1, bytes(masks_size(rows, BITS, 1)))


def answer(content):
    return pack(np.frombuffer(content, np.uint8).astype(np.uint32) << 24, answer_bits(BITS))


def forge(case):
    """A manifest with one band, and a cluster for each column. Also two columns' replies."""
    sizes, count = np.array([*map(len, case.contents)]), len(case.contents)
    plains = [b"".join(lines) for lines in case.contents]
    packed, longest = [*map(columns.deflate, plains)], max(map(len, plains))
    lines = list({line for own in case.contents[:2] for line in own})
    records = Records(
        fields=case.fields,
        vectors="none",
        starts=(sizes.cumsum() - sizes).astype("<u4").tobytes(),
        digests=b"".join(map(columns.digest_of, packed)),
        column_bytes=longest,
        record_bytes=max(map(len, lines)),
        record_marks=columns.most_marks(lines),
        product=product(max(longest // columns.MOST_INFLATION + 1, *map(len, packed)), count),
    )
    rank = product(int(sizes.max()), count * (WIDTH + BIAS_COLUMNS))
    route = Clusters(
        heights=(rank.rows,),
        ends=np.repeat([1, 0], count).astype("<u2").tobytes(),
        sizes=sizes.astype("<u4").tobytes(),
        centres=CENTRES[np.minimum(np.arange(count), 1)].astype("<f4").tobytes(),
        stretches=b"\1" * (count * WIDTH),
        scales=np.full((3, count), 1e-6, "<f8").tobytes(),
        set_sizes=b"",
        steering=Steering(),
        efforts=(Effort(1, 1, 0),),
        ad_vectors=1,
        product=rank,
    )
    space = Space("cosine", WIDTH, WIDTH, encoder=load_encoder().fingerprint)
    traits, words = Traits(int(sizes.sum()), **case.traits), None
    if case.postings is not None:
        lists, rows = case.postings[0].shape
        words = Words(lists, bytes(COMMON.itemsize), 1, product(rows, 1))

    def replies(column):
        ranked = {"body": bytes(rank.reply_size(1))}
        if words:
            ranked["words"] = answer(case.postings[column].tobytes())
        fetched = answer(packed[column].ljust(records.product.rows, b"\0") * case.k)
        return (200, ranked), (200, {"body": fetched})

    manifest = Manifest(space, route, records, traits, words=words)
    return messages.encode(manifest), [replies(0), replies(1)]


def mock_broker(listener, pipe):
    """Answer by each script of statuses and bodies, and report the silence before each event.

    An event is a request or a close. A silence counts from the last reply.
    """
    while script := pipe.recv():
        silences, replied = [], time.perf_counter()
        while script:
            with listener.accept()[0] as link, link.makefile("rb") as stream:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while True:
                    is_request = stream.readline()
                    silences.append(time.perf_counter() - replied)
                    if not is_request:
                        break
                    request = stream.read(int(parse_headers(stream).get("Content-Length", 0)))
                    status, body = script.pop(0)
                    if request and status == 200:
                        name = messages.decode(request, messages.Request).name
                        parts = {part: memoryview(own) for part, own in body.items()}
                        body = messages.encode(messages.Reply(name, **parts))
                    head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\n\r\n"
                    replied = time.perf_counter()
                    link.sendall(head.encode() + body)
        pipe.send(silences)


def measure(case, url, pipe):
    """The gaps of the first search, of the second, and of the second again as a control."""
    manifest, replies = forge(case)
    client = nearveil.Client(url)

    def gaps(search, opening):
        pipe.send([*opening, *replies[search.column], (400, b"")])
        hits = None  # kept until the next search has begun, since freeing them is the caller's work
        with suppress(nearveil.InputError):  # a filter on a withdrawn field
            hits = client.search(search.query, case.k, **search.options)
            assert len(hits) == case.k
        with suppress(nearveil.BrokerError):
            client.search(CENTRES[0], case.k)
        return np.array(pipe.recv()[-5:-1]) * 1e3

    first, second = case.searches
    gaps(first, [(200, manifest)])
    opening, rng = [(409, b""), (200, manifest)] * case.is_stale, np.random.default_rng(0)
    times = np.empty((ROUNDS, 3, len(GAPS)))
    for own in times:
        for arm in rng.permutation(3):
            own[arm] = gaps((first, second, second)[arm], opening)
    # Without a 409, the broker cannot know when a search began.
    kept = slice(0 if case.is_stale else 1, None)
    arms = ("first_ms", "second_ms", "control_ms")
    usual = np.quantile(times, QUANTILE, axis=0).T.tolist()
    return {
        gap: dict(zip(arms, own, strict=True))
        for gap, own in zip(GAPS[kept], usual[kept], strict=True)
    }


def main(names):
    warnings.simplefilter("ignore", nearveil.UnmatchedFilterWarning)
    results, (ours, theirs) = {}, Pipe()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Process(target=mock_broker, args=(listener, theirs), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for make in (make for make in CASES if not names or make.__name__ in names):
        with scratch_folder():
            results[make.__name__] = gaps = measure(make(), url, ours)
        for gap, times in gaps.items():
            first, second, control = times.values()
            print(
                f"{make.__name__:22} {gap:20} {second:8.2f} ms, "
                f"difference {first - second:+7.2f}, control {control - second:+7.2f}"
            )
    if not names:
        save("timing", {"rounds": ROUNDS, "cases": results})


if __name__ == "__main__":
    main(sys.argv[1:])

"""The encrypted walk, against the same walk in the clear."""

import stat
from itertools import cycle

import msgspec
import numpy as np
import pytest
from scipy import stats

from nearveil import Broker, Client, Index, MessageError
from nearveil.lattice import lookup, noise, sampling
from nearveil.lattice.packing import unpack_residues
from nearveil.lattice.ring import N, limb_spectra, multiply, spectrum
from nearveil.search.wire.channel import Channel, Traffic
from nearveil.search.wire.steps import run
from nearveil.web.app import create_app
from nearveil.web.server import serving

Q = 1 << 52
UNLIKELY = 1e-9


class Recorder(Broker):
    def __init__(self, index):
        super().__init__(index)
        self.requests, self.replies = [], []

    def answer(self, request):
        reply = super().answer(request)
        self.requests.append(msgspec.msgpack.decode(request))
        self.replies.append(msgspec.msgpack.decode(reply))
        return reply


def clear_walk(tables, key, fractions):
    """One list's walk, and how near a carry came to flipping, in deviations of the noise."""
    *layers, (shuffle,) = tables
    nodes = len(shuffle)
    node, margins = key * nodes >> 32, []
    for (intercepts, slopes), fraction in zip(layers, fractions, strict=True):
        position = (int(intercepts[node]) << 22) + int(slopes[node]) * key + fraction * 2**28
        node, rest = divmod(position / 2**28, 1)
        node = int(node) % nodes
        deviation = noise.lookup_deviation(np.linalg.norm([intercepts, slopes])) * nodes
        margins.append(min(rest, 1 - rest) / deviation)
    return shuffle[node] >> 6, min(margins)


def test_the_walk_reaches_the_windows_of_a_clear_walk_with_the_same_carries(hilbert_index):
    route, guide, broker = (
        hilbert_index.manifest.route,
        hilbert_index.guide,
        Recorder(hilbert_index),
    )
    finder = route.open(hilbert_index.manifest.space, hilbert_index.report.items)
    channel, cell = Channel(hilbert_index.version, Traffic(), False), Q // route.nodes
    keys = np.random.default_rng(0).integers(2**32, size=(40, 10))
    keys[:2] = [[0], [2**32 - 1]]
    same, margins = [], []
    for row in keys:
        places = run(finder.walk(channel, row), broker)
        masks = np.array([guide.masks(reply["token"]) for reply in broker.replies[-4:-1]])
        for number, key in enumerate(row.tolist()):
            tables = [layer[number] for layer in guide.tables]
            place, margin = clear_walk(tables, key, masks[:, number] % cell / cell)
            same.append(place == places[number])
            margins.append(margin)
    # Noise can only flip a carry that was within a few deviations of flipping anyway.
    assert np.array(same)[np.array(margins) > 7].all()
    assert np.mean(np.array(margins) > 7) > 0.92


@pytest.mark.parametrize("entry", [1, lookup.LARGEST_ENTRY])
def test_the_noise_of_a_lookup_follows_its_formula(entry):
    scheme, tables = lookup.Lookup(bytes(32), 20), np.full((20, N), entry)
    vectors, errors = np.random.default_rng(0).integers(Q, size=(20, N)), []
    for _ in range(40):
        query = scheme.encrypt(vectors)
        sums = scheme.decrypt(query, scheme.answer(query.request, tables, np.zeros(20, np.int64)))
        errors += list((sums - (tables * vectors).sum(axis=1) + Q // 2) % Q / Q - 0.5)
    predicted = noise.lookup_deviation(entry * N**0.5)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(predicted, rel=0.2)


def test_replies_before_the_last_are_uniform_even_to_one_request_replayed(hilbert_index):
    route, guide = hilbert_index.manifest.route, hilbert_index.guide
    scheme, token = lookup.Lookup(route.seed, 10), b""
    query = scheme.encrypt(np.zeros((10, 2 * route.nodes), np.int64))
    for _ in range(route.layers):
        replies = [guide.answer(query.request, token) for _ in range(100)]
        turns = np.concatenate([scheme.decrypt(query, body) % Q / Q for body, _ in replies])
        assert stats.kstest(turns, "uniform").pvalue > UNLIKELY
        assert stats.kstest(turns * route.nodes % 1, "uniform").pvalue > UNLIKELY
        token = replies[0][1]


def test_a_replys_mask_does_not_give_away_the_table(hilbert_index):
    route, guide = hilbert_index.manifest.route, hilbert_index.guide
    request = bytes(lookup.request_size(10, 2 * route.nodes))  # a cheat's, with no secret in it
    first, second = (
        unpack_residues(guide.answer(request, b"")[0], 24).reshape(10, N + 1)[0, 1:]
        for _ in range(2)
    )
    table = np.pad(guide.tables[0][0].ravel(), (0, N - 2 * route.nodes))
    mask = limb_spectra(sampling.wide_masks(route.seed, "lookup masks", 2)[1], 4)
    bare = multiply(mask.conj(), spectrum(table))  # from which the table could be solved
    for difference in first - bare, first - second:
        assert stats.kstest(difference % Q / Q, "uniform").pvalue > UNLIKELY


def test_any_replica_answers_any_round_and_the_model_stays_home(hilbert_index, vectors, tmp_path):
    hilbert_index.save(path := tmp_path / "hilbert.nv")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    replicas = cycle([Broker(Index.open(path)), Broker(Index.open(path))])

    class Balancer(Broker):
        def answer(self, request):
            return next(replicas).answer(request)

    assert Client(Balancer(hilbert_index)).search(vectors[3], 1)[0].id == 3
    published = msgspec.msgpack.decode(hilbert_index.manifest_bytes)["route"]
    assert {*published} == {"name", "curves", "nodes", "layers", "seed", "windows"}
    for table in hilbert_index.guide.tables:
        assert table[0, 0, 100:108].astype("<i4").tobytes() not in hilbert_index.manifest_bytes


def test_a_client_needs_no_flag_over_http(hilbert_index, vectors):
    with serving(create_app(Broker(hilbert_index))) as url:
        client = Client(url)
        assert client.search(vectors[3], 2)[0].id == 3
    assert client.traffic.round_trips == 6


def test_a_bad_token_gets_a_clear_error(hilbert_index, vectors):
    other = Recorder(Index.build(vectors[:50], route="hilbert"))
    Client(other).search(vectors[0])
    Client(broker := Recorder(hilbert_index)).search(vectors[0])
    request = broker.requests[1]
    good = request["token"]
    for token in b"\1", good[:-1], b"\2" + good[1:], other.requests[1]["token"]:
        with pytest.raises(MessageError, match="malformed or was issued for another index"):
            broker.answer(msgspec.msgpack.encode(request | {"token": token}))
    with pytest.raises(MessageError, match="should have"):
        broker.answer(msgspec.msgpack.encode(request | {"body": b"short"}))


def test_queries_at_the_ends_of_a_list_and_far_beyond():
    line = np.linspace(0, 1, 20_000)[:, None]
    client = Client(Broker(Index.build(line, metric="l2", route="hilbert", lists=1)))
    for _ in range(5):  # the carries differ every time
        for query, nearest in (0, 0), (-5, 0), (1, 19_999), (1e3, 19_999), (line[777, 0], 777):
            assert client.search([query], 1)[0].id == nearest


def test_queries_among_many_equal_keys(blobs):
    items = np.vstack([np.ones((5000, 8)), blobs(1000, 8)])
    client = Client(Broker(Index.build(items, metric="l2", route="hilbert", recall=0.5)))
    hits = client.search(np.ones(8) + 1e-4, 50)
    assert len({hit.id for hit in hits if hit.id < 5000}) == 50
    assert [client.search(items[row], 1)[0].id for row in range(5000, 5020)] == [*range(5000, 5020)]

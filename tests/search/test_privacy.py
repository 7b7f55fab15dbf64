"""The four rules that privacy rests on, judged from what a broker receives."""

import os
import random
from contextlib import suppress
from functools import lru_cache
from itertools import combinations

import msgspec
import numpy as np
import pytest
from scipy import stats

from nearveil import Broker, Client, EncoderMismatchError, MessageError
from nearveil.lattice import packing
from nearveil.lattice.product import Product, masks_size
from nearveil.lattice.query import Cipher
from nearveil.text import load_encoder

UNLIKELY = 1e-9
broker_of = lru_cache(1)(Broker)  # loading an index takes longer than a search


class Spy:
    """A broker that records its requests, and may lie in its manifest and its replies."""

    def __init__(self, index, edit=lambda manifest: None, tamper=lambda step, body: body):
        self.index, self.tamper, self.requests = index, tamper, []
        self.broker = broker_of(index)
        self.published = msgspec.msgpack.decode(index.manifest_bytes)
        edit(self.published)

    def manifest(self, fresh):
        return msgspec.msgpack.encode(self.published)

    def exchange(self, request, reply_limit):
        message = msgspec.msgpack.decode(request)
        self.requests.append(message)
        honest = msgspec.msgpack.encode(message | {"index": self.index.version})
        reply = msgspec.msgpack.decode(self.broker.answer(honest))
        return msgspec.msgpack.encode(reply | {"body": self.tamper(message["step"], reply["body"])})

    def shape(self):
        """Everything in the requests but the content of their ciphertexts."""
        return [m | {"body": len(m["body"]), "token": len(m["token"])} for m in self.requests]

    def ciphertexts(self, step):
        """The top byte of each element of every vector, and of every key."""
        product, bodies, keys = self.index.matrices[step].product, [], []
        for data in (message["body"] for message in self.requests if message["step"] == step):
            count = next(n for n in range(1, 129) if product.request_size(n) == len(data))
            split = count * product.sent_columns * product.query_bits // 8
            words = packing.unpack(data[:split], product.query_bits, np.uint32)
            bodies += list((words >> 24).astype(np.uint8).reshape(count, -1))
            words = packing.unpack(data[split:], 48, np.uint64)
            keys += list((words >> 56).astype(np.uint8).reshape(-1, 2048))
        return bodies, keys


def looks_uniform(octets):
    return stats.chisquare(np.bincount(octets.ravel() >> 5, minlength=8)).pvalue > UNLIKELY


def test_rule_1_no_two_requests_share_a_secret_and_no_two_vectors_a_pad(index, vectors):
    spy = Spy(index)
    client = Client(spy)
    for searcher in client, client, Client(spy):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        searcher.search(vectors[0], 18)
    assert [len(sent) for sent in spy.ciphertexts("fetch")] == [54, 6]
    for step in "rank", "fetch":
        for sent in spy.ciphertexts(step):
            # Under one pad, the difference would be that of the messages, which are mostly zeros.
            assert all(looks_uniform(first - second) for first, second in combinations(sent, 2))


@pytest.mark.parametrize("sharing", [1, 2, 4, 8, 16])
def test_rule_1_no_coefficient_of_a_mask_pads_two_values(sharing):
    product = Product(bytes(32), 64, 2500, 32, sharing, bytes(masks_size(64, 32, sharing)))
    cipher, zeros = Cipher(product), np.zeros((sharing + 1, 2500), np.uint32)
    sent = [cipher.encrypt(zeros).request[: zeros.nbytes] for _ in range(2)]
    words = np.concatenate([packing.unpack(body, 32, np.uint32) for body in sent])
    # A pad used twice, at any place and with either sign, leaves two values an error apart.
    gaps = np.diff(np.sort(abs(words.view(np.int32).astype(np.int64))))
    by_chance = stats.poisson(len(words) ** 2 / 2 * 33 / 2**31)
    assert by_chance.sf(np.count_nonzero(gaps <= 16) - 1) > UNLIKELY


def test_rule_1_the_operating_system_is_the_only_source(index, vectors, monkeypatch):
    def requests(seed):
        monkeypatch.setattr(os, "urandom", random.Random(seed).randbytes)
        Client(spy := Spy(index)).search(vectors[0], 2)
        return spy.requests

    assert requests(1) == requests(1) != requests(2)


def test_rule_1_a_retry_is_encrypted_afresh(index, vectors):
    class Changing(Spy):
        def exchange(self, request, reply_limit):
            reply = super().exchange(request, reply_limit)
            return reply if len(self.requests) > 1 else self.broker.answer(stale)

    stale = msgspec.msgpack.encode({"protocol": 2, "index": "older", "step": "rank", "body": b""})
    spy = Changing(index)
    assert Client(spy).search(vectors[0], 1)[0].id == 0
    first, second = spy.ciphertexts("rank")[0]
    assert looks_uniform(first - second)


def test_rule_2_a_manifest_cannot_choose_parameters_or_masks(index, vectors, monkeypatch):
    def weaken(manifest):
        for part in manifest, manifest["route"]["product"], manifest["records"]["product"]:
            part.update(n=8, modulus_bits=200, error_deviation=0, masks=bytes(8192))

    def bodies(edit):
        monkeypatch.setattr(os, "urandom", random.Random(0).randbytes)
        Client(spy := Spy(index, edit)).search(vectors[0], 2)
        return [message["body"] for message in spy.requests]

    assert bodies(weaken) == bodies(lambda manifest: None)


def test_rule_2_a_seed_of_zeros_gives_masks_like_any_other(index, vectors):
    spy = Spy(index, lambda manifest: manifest["route"]["product"].update(seed=bytes(32)))
    Client(spy).search(vectors[0], 1)
    assert all(looks_uniform(sent[0]) for sent in spy.ciphertexts("rank"))


@pytest.mark.parametrize(
    ("name", "error"),
    [("owner/model", MessageError), ("/etc/passwd", MessageError), ("ab12", EncoderMismatchError)],
)
def test_rule_2_the_client_never_loads_what_a_manifest_names(name, error, index, monkeypatch):
    loaded, own = [], load_encoder()
    monkeypatch.setattr(
        "nearveil.client.base.load_encoder", lambda model: loaded.append(model) or own
    )
    spy = Spy(index, lambda manifest: manifest["space"].update(encoder=name))
    with pytest.raises(error):
        Client(spy).search("boots")
    assert set(loaded) <= {None}
    assert spy.requests == []


@pytest.mark.parametrize("step", [1e9, 1e15, 9e29])
def test_rule_3_a_huge_scale_does_not_erase_the_pad(step, index, vectors):
    def inflate(manifest):
        scales = np.full((3, index.manifest.route.count), 1e-30)
        scales[:2] = [[step], [1]]
        manifest["route"]["scales"] = scales.tobytes()

    spy = Spy(index, inflate)
    Client(spy).search(vectors[0], 1)
    (body,), _ = spy.ciphertexts("rank")
    assert looks_uniform(body)
    assert np.count_nonzero(body == 0) < len(body) / 32


def test_rule_3_the_cipher_takes_only_integers(index):
    product = index.manifest.route.product
    with pytest.raises(TypeError, match="uint32"):
        Cipher(product).encrypt(np.full((1, product.columns), 1e30))


def fill(part, name, value):
    part[name] = np.full(len(part[name]) // 4, value, "<f4").tobytes()


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: fill(m["route"], "scales", np.nan),
        lambda m: fill(m["route"], "scales", 1e30),
        lambda m: fill(m["route"], "centres", np.nan),
        lambda m: m["space"].update(scale=float("nan")),
        lambda m: m["space"].update(scale=0.0),
        lambda m: m["space"].update(centre=np.full(32, np.inf).tobytes()),
        lambda m: m["space"].update(dimensions=10**9, width=10**9),
        lambda m: m["route"].update(heights=[2**40]),
        lambda m: m["route"].update(heights=[]),
        lambda m: m["route"].update(ends=bytes(len(m["route"]["ends"]))),
        lambda m: m["route"].update(efforts=[[100, 17, 0]]),
        lambda m: m["route"].update(steering=[float("nan"), 0]),
        lambda m: m["route"].update(sizes=bytes(len(m["route"]["sizes"]))),
        lambda m: m["route"]["product"].update(columns=2**40),
        lambda m: m["records"]["product"].update(columns=2**20),
        lambda m: m["records"]["product"].update(vectors_per_key=4096),
        lambda m: m["records"].update(starts=b""),
    ],
)
def test_rule_3_a_manifest_out_of_bounds_is_refused_before_any_request(edit, index, vectors):
    with pytest.raises(MessageError, match="manifest is malformed"):
        Client(spy := Spy(index, edit)).search(vectors[0], 1)
    assert spy.requests == []


@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("which", ["index", "tiny_index", "hilbert_index", "lsh_index"])
def test_rule_4_traffic_depends_only_on_the_manifest_and_k(which, k, request, vectors):
    index = request.getfixturevalue(which)
    queries = np.array([vectors[0], vectors[1] * 1e50, np.eye(32)[0] * 1e-50])
    sizes, shapes = [sent for sent, _ in index.manifest.round_trips(k)], []
    queries, client = queries[:, : index.manifest.space.dimensions], Client(spy := Spy(index))
    lies = [bytes, os.urandom, lambda size: b"\xff" * size]
    for lied_about in {None, *index.matrices, *["walk"] * bool(index.guide)}:
        # Each k pairs the lies with the queries in another way.
        for lie, query in zip(lies[k // 7 :] + lies, queries, strict=False):

            def tamper(step, body, lie=lie, lied_about=lied_about):
                return lie(len(body)) if step == lied_about else body

            spy.tamper, spy.requests = tamper, []
            with suppress(MessageError):
                client.search(query, k)
            shapes.append(spy.shape())
    assert [message["body"] for message in shapes[0]] == sizes
    assert {*shapes[0][0]} == {"protocol", "index", "step", "body", "token", "latest"}
    assert all(shape == shapes[0] for shape in shapes)


def test_windows_too_large_to_rank_in_even_time_are_refused(lsh_index, vectors):
    spy = Spy(lsh_index, lambda manifest: manifest["route"]["windows"].update(size=1 << 26))
    with pytest.raises(MessageError, match="more than 40,000 items"):
        Client(spy).search(vectors[0], 1)


def test_rule_1_each_round_of_a_walk_has_its_own_secret(hilbert_index, vectors):
    client = Client(spy := Spy(hilbert_index))
    for _ in range(2):
        client.search(vectors[0], 1)
    walks = [message["body"] for message in spy.requests if message["step"] == "walk"]
    tops = [(packing.unpack(body, 48, np.uint64)[:4096] >> 56).astype(np.uint8) for body in walks]
    assert len(tops) == 8
    assert all(looks_uniform(first - second) for first, second in combinations(tops, 2))
    assert all(looks_uniform(top[:2048] - top[2048:]) for top in tops)

"""Format 1 and protocol 1 as first written. Never make these files again: add newer ones beside."""

import zlib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from nearveil import Broker, Client, Index
from nearveil.lattice import packing, ring
from nearveil.lattice.query import Cipher, Query
from nearveil.search.manifest import Manifest
from nearveil.search.wire import messages

FROZEN = Path(__file__).parent / "frozen"
WIRE = msgspec.msgpack.decode((FROZEN / "wire-1.msgpack").read_bytes())


@pytest.fixture(scope="module")
def index():
    """Items a, b and c at (3, 0), (0, 4) and (3, 4), by l2, on the sides l, l and r."""
    return Index.open(FROZEN / "index-1.nv")


def found(index, **rules):
    return [(hit.id, hit.score) for hit in Client(Broker(index)).search([0, 0], 5, **rules)]


def test_the_index_is_searched_filtered_and_updated(index):
    assert found(index) == [("a", -3), ("b", -4), ("c", -5)]
    assert found(index, where="side=r") == [("c", -5)]
    changed = index.updated([{"id": "d", "vector": [1, 0], "side": "r"}], ["a"])
    assert found(changed) == [("d", -1), ("b", -4), ("c", -5)]


def test_the_request_gets_the_same_reply(index):
    assert Broker(index).answer(WIRE["request"]) == WIRE["reply"]


def test_the_reply_decrypts_to_the_first_column(index):
    query = Query(b"", ring.spectrum(np.frombuffer(WIRE["secret"], np.int8))[None, None])
    body = messages.decode(WIRE["reply"], messages.Reply).body
    turns = Cipher(index.manifest.records.product).decrypt(query, body)[0]
    column = np.rint(turns * 256).astype(int).astype(np.uint8).tobytes()
    records = msgspec.msgpack.decode(zlib.decompressobj().decompress(column))
    assert [record[:2] for record in records] == [["a", "l"], ["b", "l"], ["c", "r"]]


@pytest.mark.parametrize("route", ["hilbert", "lsh"])
def test_the_manifests_of_the_other_routes_open(route):
    manifest = messages.decode(WIRE[route], Manifest)
    manifest.route.open(manifest.space, manifest.traits.count)
    assert messages.encode(manifest) == WIRE[route]


def test_planes_lie_as_the_protocol_says():
    values = [0b11_0110_1100_0101_1010_0001 + 5 * n for n in range(4)]
    planes = [
        sum((value & 3) << 2 * n for n, value in enumerate(values)),
        *((values[n] >> 2 & 15) | (values[n + 2] >> 2 & 15) << 4 for n in range(2)),
        *(value >> shift & 255 for shift in (6, 14) for value in values),
    ]
    assert packing.pack(np.array(values, np.uint32) << 10, 22) == bytes(planes)

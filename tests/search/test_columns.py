"""Columns of records: what a client reads, what it refuses, and that a wrong one is never a hit."""

import json
import os
import zlib
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearveil import Broker, Client, DamagedRecordError, Index, MessageError
from nearveil.search.wire import columns
from nearveil.search.wire.fetch import RecordReader


def framed(*frames):
    return b"".join(len(frame).to_bytes(2, "little") + frame for frame in frames)


@pytest.mark.parametrize("size", [1, 31_999, 32_000, 32_001, 100_000])
@pytest.mark.parametrize("alphabet", [1, 40, 256])
def test_any_bytes_come_back(size, alphabet):
    plain = np.random.default_rng(0).integers(alphabet, size=size).astype(np.uint8).tobytes()
    assert columns.inflate(columns.deflate(plain) + bytes(9), size) == plain
    with pytest.raises(ValueError, match="too long"):
        columns.inflate(columns.deflate(plain), size - 1)


def test_many_blocks_or_frames_are_refused_since_each_takes_time():
    packer = zlib.compressobj(wbits=-15)
    blocks = packer.compress(b"a") + packer.flush(zlib.Z_SYNC_FLUSH) + packer.flush()
    for column in framed(blocks), framed(*[zlib.compress(b"a", wbits=-15)] * 2):
        with pytest.raises(ValueError, match="single whole block"):
            columns.inflate(column, 100)


@pytest.mark.parametrize(
    "line",
    [
        b"[1," + b"[" * 2000 + b"]" * 2001,
        b'[1,"' + b"]" * 2000 + b'\\\\",' + b"[" * 2000 + b"]" * 2001,
        b"[1,1e999]",
        b"[1.5]",
        b"[18446744073709551616]",
        b"[true]",
        b"[]",
        b'{"name":1}',
        b'["\xff"]',
    ],
)
def test_a_record_that_is_not_plain_is_refused(line):
    with pytest.raises(ValueError):
        columns.parse_record(line, ["id", "value"])


def test_brackets_in_a_text_are_not_nesting():
    value = ['\\"' + "[" * 99, *[[n] for n in range(99)]]
    assert columns.parse_record(json.dumps([7, value]).encode(), "iv") == (7, {"v": value})


@pytest.fixture(scope="module", params=["cosine", "jaccard"])
def small(request):
    return Index.build(np.tri(4), metric=request.param)


@given(st.data())
def test_a_column_with_a_true_digest_is_read_or_refused(small, data):
    manifest = small.manifest
    honest = small.matrices["fetch"].columns()[0].tobytes()
    plain = bytearray(columns.inflate(honest, 1000))
    place = data.draw(st.integers(0, len(plain)))
    plain[place : place + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    column = columns.deflate(plain)
    records = msgspec.structs.replace(manifest.records, digests=columns.digest_of(column))
    reader = RecordReader(records, manifest.space, 4)
    with np.errstate(all="ignore"):
        opened = reader.open(0, np.frombuffer(column, np.uint8), np.ones((1, 4)))
    for parsed in (reader.parse(opened.line(row)) for row in range(4 if opened else 0)):
        assert parsed is None or type(parsed[0]) in (int, str)


class Editing(Broker):
    def __init__(self, index, **changes):
        super().__init__(index)
        self.published = msgspec.msgpack.decode(index.manifest_bytes)
        self.published["records"].update(changes)

    def manifest(self, fresh=True):
        return msgspec.msgpack.encode(self.published)

    def exchange(self, request, reply_limit):
        message = msgspec.msgpack.decode(request) | {"index": self.index.version}
        return self.answer(msgspec.msgpack.encode(message))


def test_a_manifest_cannot_allow_more_inflation_than_a_build_makes(index, vectors):
    rows = index.manifest.records.product.rows
    with pytest.raises(MessageError, match="inflate over 16 times"):
        Client(Editing(index, column_bytes=16 * rows + 1)).search(vectors[0])


@pytest.mark.parametrize("bound", ["record_marks", "record_bytes"])
def test_a_record_past_the_manifests_bounds_is_damaged(small, bound):
    with pytest.raises(DamagedRecordError):
        Client(Editing(small, **{"record_marks": 1, bound: 1})).search([1, 1, 1, 1])


def test_records_that_compress_very_well_stay_within_the_inflation():
    items = [{"id": n, "vector": [1, n], "note": "a" * 16_000} for n in range(40)]
    assert Client(Broker(Index.build(items))).search([1, 0], 1)[0].record["note"] == "a" * 16_000


def test_a_whole_column_that_is_not_the_one_asked_for_is_never_a_hit(index, vectors, monkeypatch):
    fetch, traffic = RecordReader.fetch, []
    for shift in 0, 1:

        def another(self, channel, numbers, shift=shift):
            return fetch(self, channel, (numbers + shift) % (len(self.bounds) - 1))

        monkeypatch.setattr(RecordReader, "fetch", another)
        client, found = Client(Broker(index)), []
        with suppress(DamagedRecordError):
            found += next(client.search_each(vectors[:1], 3))
        assert len(found) == (0 if shift else 3)
        traffic.append(client.traffic)
    assert traffic[0] == traffic[1]


def test_a_reply_to_another_request_is_refused(index, vectors):
    class Crossed(Broker):
        def exchange(self, request, reply_limit):
            message = msgspec.msgpack.decode(request)
            other = message | {"body": os.urandom(len(message["body"]))}
            return self.answer(msgspec.msgpack.encode(other))

    with pytest.raises(MessageError, match="answers another request"):
        Client(Crossed(index)).search(vectors[0])

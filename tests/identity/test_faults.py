"""With `--hypothesis-profile long`, these run on far more cases."""

import json
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import zlib
from contextlib import closing
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from nearveil import Gallery, InputError, NearveilError, read_visits

HERE = Path(__file__).parent
FROZEN = HERE / "frozen"
STATUSES = {"killed": -signal.SIGKILL, "torn": -signal.SIGXFSZ, "full": 3}


def contents(path):
    """Every row, once the gallery has been opened as a user would."""
    with Gallery(path) as gallery:
        gallery.users()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        tables = [name for (name,) in db.execute("SELECT tbl_name FROM sqlite_master")]
        rows = {(table, *row) for table in tables for row in db.execute(f"SELECT * FROM {table}")}
    return {row for row in rows if row[:2] not in (("shared", "unswept"), ("shared", "roll"))}


@pytest.fixture(scope="module")
def crashes(tmp_path_factory, pytestconfig):
    """For each change that was stopped: its name, the way, the exit status and the file."""
    folder = tmp_path_factory.mktemp("crashes")
    is_long = pytestconfig.getoption("hypothesis_profile") == "long"
    arguments = ["10"] if is_long else ["3", "first", "more", "forget"]
    command = [sys.executable, HERE / "crashes.py", folder, *arguments]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    # Each kind of change was caught in the middle of its writing.
    assert all(any(change.glob("*-journal")) for change in folder.iterdir())
    return [
        (name, way, int(status), folder / name / f"{way} {point}.db")
        for name, way, point, status in (line.split("\t") for line in lines.splitlines())
    ]


def test_a_kill_or_a_full_disk_leaves_the_old_gallery_or_the_new(crashes):
    for name, way, status, path in crashes:
        old, new = (contents(path.with_name(file)) for file in ("old.db", "new.db"))
        assert old != new
        assert status == STATUSES[way], (name, path.name)
        assert contents(path) in (old, new), (name, path.name)


def test_an_erasure_that_was_cut_short_is_finished_by_the_next_change(crashes, tmp_path):
    def marks(path):
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT 1 FROM shared WHERE name = 'unswept'").fetchall()

    unswept = [path for name, *_, path in crashes if name == "forget" and marks(path)]
    assert unswept
    for path in unswept:
        copy = shutil.copy(path, tmp_path)
        with Gallery(copy) as gallery, pytest.raises(InputError, match="now complete"):
            gallery.forget("u000001")
        assert not marks(copy)
        assert b"u000001" not in Path(copy).read_bytes()


def answers(path, probes):
    with Gallery(path, create=False) as gallery:
        return gallery.users(), gallery.verify(probes), gallery.identify(probes)


@pytest.mark.parametrize("name", ["background", "alone"])
def test_galleries_of_format_1_keep_their_answers(name, tmp_path):
    """Never make these files again: a later format gets files of its own beside them."""
    path = shutil.copy(FROZEN / f"{name}.db", tmp_path)
    users, verified, identified = answers(path, FROZEN / "probes.csv")
    found = {
        "users": [[u.user, u.visits, u.days, u.first, u.last] for u in users],
        "verify": [[r.user, r.period, r.decision, r.score] for r in verified],
        "identify": [
            [r.probe, r.match, r.candidates[0].user, r.candidates[0].score] for r in identified
        ],
    }
    for kind, rows in json.loads((FROZEN / "answers.json").read_text())[name].items():
        assert found[kind] == [pytest.approx(row, abs=1e-3) for row in rows]


def test_the_file_can_be_read_by_its_specification():
    with closing(sqlite3.connect(f"{(FROZEN / 'alone.db').as_uri()}?immutable=1", uri=True)) as db:
        names = "shared", "templates", "histories"
        rows = {table: dict(db.execute(f"SELECT * FROM {table} ORDER BY name")) for table in names}
    for table in rows.values():
        for name, value in table.items():
            assert struct.unpack_from("<I", value) == (zlib.crc32(name.encode() + value[4:]),)
            table[name] = msgpack.decode(value[4:])
    assert rows["shared"].pop("roll") == zlib.crc32(msgpack.encode([*map(list, rows.values())]))
    salt, user = rows["shared"]["settings"]["salt"], "u000001"
    google = int.from_bytes(blake2b(b"google.com", digest_size=4, key=salt).digest(), "little")
    seconds, hosts, *_ = zip(
        *struct.iter_unpack("<qIIH", rows["histories"][user]["data"]), strict=True
    )
    assert google in hosts
    assert seconds[0] == datetime(2024, 1, 1, 13, 36, 21, tzinfo=UTC).timestamp()
    features = {n for (n,) in struct.iter_unpack("<i", rows["templates"][user]["features"])}
    assert features == {host % 2**22 for host in hosts}


def test_a_damaged_gallery_gives_its_old_answers_or_our_error(tmp_path):
    whole, path = (FROZEN / "alone.db").read_bytes(), tmp_path / "gallery.db"
    probes = read_visits(FROZEN / "probes.csv", timezone="Asia/Kolkata")
    path.write_bytes(whole)
    expected, refusals = answers(path, probes), []
    # The structure lies at the two ends of each page, and the rest is under checksums.
    edges = st.builds(
        lambda page, at: 4096 * page + at % 4096, st.integers(0, 7), st.integers(-60, 120)
    )
    changes = st.dictionaries(
        edges | st.integers(0, len(whole) - 1), st.integers(1, 255), min_size=1, max_size=3
    )

    @given(changes, st.none() | st.none() | st.integers(1, len(whole)))
    def check(changes, length):
        data = bytearray(whole)
        for at, bits in changes.items():
            data[at] ^= bits
        path.write_bytes(data[:length])
        try:
            assert answers(path, probes) == expected
        except NearveilError as error:
            refusals.append(error)

    check()
    assert len(refusals) > 10

"""Nothing that nearveil opens cancels the SQLite locks that its process holds."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from nearveil import Gallery, InputError, read_visits
from nearveil.identity.synthetic import generate_visits

WRITER = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"


def is_locked(path):
    writer = subprocess.run([sys.executable, "-Sc", WRITER, path], capture_output=True, check=False)
    return b"database is locked" in writer.stderr


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda path: Gallery(path).close(),
        lambda path: Gallery(path, create=False).close(),
        lambda path: read_visits(path.parent),
    ],
    ids=["another gallery", "an existing gallery", "its folder as logs"],
)
def test_an_enrolment_keeps_other_writers_out(meanwhile, tmp_path):
    path, log, seen = tmp_path / "people.db", generate_visits(2, days=4, visits_a_day=30), []
    log.write_parquet(tmp_path / "log.parquet")

    def progress(*_):
        meanwhile(path)
        seen.append(is_locked(path))

    with Gallery(path) as gallery:
        gallery.enroll(log, progress=progress)  # the file is still empty
        gallery.enroll(None, refit=True, progress=progress)
    assert seen == [True, True]
    assert not is_locked(path)


def test_reading_a_database_that_the_program_has_open_keeps_its_lock(tmp_path):
    def descriptors_after_reading():
        with suppress(InputError):
            read_visits(path)
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    path = tmp_path / "History"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("CREATE TABLE notes (note)")
        database.execute("BEGIN IMMEDIATE")
        held = descriptors_after_reading()
        assert descriptors_after_reading() == held
        assert is_locked(path)
    assert descriptors_after_reading() == held - 2


def test_a_new_gallery_behind_a_link_is_private(tmp_path):
    (tmp_path / "link").symlink_to("people.db")
    Gallery(tmp_path / "link").close()
    assert (tmp_path / "people.db").stat().st_mode & 0o777 == 0o600

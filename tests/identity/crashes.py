"""Stops changes to a gallery at many points, each in a forked child, and keeps what they leave.

    python crashes.py FOLDER POINTS [CHANGE...]

FOLDER/CHANGE gets old.db, new.db, and a file for each way and point of stopping. It is a program
of its own because a process that has run other tests is not safe to fork.
"""

import os
import resource
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

from nearveil import Gallery, NearveilError, read_visits
from nearveil.identity.synthetic import generate_visits

FROZEN = Path(__file__).parent / "frozen" / "background.db"
LOG = generate_visits(3, days=8, visits_a_day=40).with_columns(user="new " + pl.col("user"))
VISITS = read_visits(LOG, timezone="Asia/Kolkata")
CHANGES = {
    "first": lambda gallery: gallery.enroll(VISITS),
    "more": lambda gallery: gallery.enroll(VISITS),
    "forget": lambda gallery: gallery.forget("u000001"),
    "refit": lambda gallery: gallery.enroll(VISITS, refit=True),
    "forget and refit": lambda gallery: gallery.forget("u000018"),
}
REFUSED = 3


def change(name, path, on_statement):
    with Gallery(path) as gallery:
        gallery._store._db.execute("PRAGMA cache_size = 2")  # write early, as a large change does
        gallery._store._db.set_trace_callback(on_statement)
        CHANGES[name](gallery)


def stopped(name, path, way, point):
    """Return the child's exit status."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    statements, status = count(), 1

    def on_statement(text):
        if way == "killed" and next(statements) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        if way != "killed":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (point, point))
            # By default the signal kills the process in the middle of the write.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if way == "torn" else signal.SIG_IGN)
        change(name, path, on_statement)
        status = 0
    except NearveilError as error:
        status = REFUSED if "disk" in str(error) and "damaged" not in str(error) else 1
    finally:
        os._exit(status)


def crash(name, folder, points):
    def fresh(file):
        if name != "first":
            shutil.copyfile(FROZEN, folder / file)
        return folder / file

    folder.mkdir()
    fresh("old.db").touch()
    statements = []
    change(name, fresh("new.db"), statements.append)
    writes = [at for at, text in enumerate(statements) if not text.startswith(("SELECT", "PRAGMA"))]
    kills = {writes[at] for at in np.linspace(0, len(writes) - 1, 2 * points, dtype=int)}
    sizes = np.linspace(1, (folder / "new.db").stat().st_size - 1, points, dtype=int).tolist()
    for way, chosen in ("killed", kills), ("torn", sizes), ("full", sizes):
        for point in chosen:
            status = stopped(name, fresh(f"{way} {point}.db"), way, point)
            print(name, way, point, status, sep="\t", flush=True)


if __name__ == "__main__":
    os.urandom = bytes  # one salt for every first enrolment, so that their results can be compared
    for name in sys.argv[3:] or CHANGES:
        crash(name, Path(sys.argv[1]) / name, int(sys.argv[2]))

"""A killed or starved `build` or `update` leaves the old index or the new one, whole."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from nearveil import Broker, Client, Index

resource = pytest.importorskip("resource")

# Runs a command once for each audited file operation, in a fork that is killed as it gets there.
KILLER = """
import itertools, os, shutil, signal, sys
from nearveil.cli import main
from nearveil.core.blobs import Blob
from nearveil.search import storage

storage.on_threads = map  # so that each section is read just before it is written

index, *arguments = sys.argv[1:]
write = storage.write

def write_and_die(path, sections, **options):
    shutil.copy(index, index + ".old")
    for fatal in itertools.count():
        if not os.fork():
            steps = itertools.count()
            def step(*_):
                if next(steps) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.addaudithook(lambda event, _: event.startswith(("open", "os.re")) and step())
            def dying(blob):
                return Blob(blob.size, blob.digest, lambda: step() or blob.read())
            write(path, {name: dying(blob) for name, blob in sections.items()}, **options)
            os._exit(0)
        killed = os.wait()[1]
        shutil.copy(index, f"{index}.after-{fatal}")
        if not killed:
            return
        shutil.copy(index + ".old", index)

storage.write = write_and_die
if arguments[0] == "update":  # a fork cannot take the lock that its parent holds
    storage.writing = lambda path: open(os.devnull)
main(arguments)
"""


def ids_in(path):
    return {hit.id for hit in Client(Broker(Index.open(path))).search([1, 1, 1, 1], 10)}


@pytest.fixture(params=["build", "update"])
def job(request, tiny_index, tmp_path):
    """An index, a command that changes it, and its ids afterwards."""
    tiny_index.save(path := tmp_path / "a.nv")
    np.save(tmp_path / "b.npy", np.eye(4)[:2])
    if request.param == "build":
        return path, ["build", tmp_path / "b.npy", "--out", path], {0, 1}
    return path, ["update", path, "--delete", "a"], {*"bcd"}


def test_a_kill_at_every_step_of_the_write(job):
    path, command, new = job
    subprocess.run([sys.executable, "-c", KILLER, path, *command], check=True, capture_output=True)
    outcomes = [ids_in(copy) for copy in path.parent.glob("*.after-*")]
    assert len(outcomes) > 10
    assert {*map(frozenset, outcomes)} == {frozenset("abcd"), frozenset(new)}
    assert not list(path.parent.glob("*.tmp")), "a later write removes the drafts"


@pytest.mark.parametrize("job", ["update"], indirect=True)  # `build` writes in the same way
def test_a_full_disk(job):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    path, command, _ = job
    run = subprocess.run(
        [sys.executable, "-m", "nearveil", *command], preexec_fn=small_disk, capture_output=True
    )
    assert run.returncode == 1
    assert f"{path} was not written" in run.stderr.decode()
    assert ids_in(path) == {*"abcd"}
    assert not list(path.parent.glob("*.tmp"))


def test_updates_at_the_same_time_both_take_effect(tiny_index, tmp_path):
    tiny_index.save(path := tmp_path / "a.nv")
    command = [sys.executable, "-m", "nearveil", "update", path, "--delete"]
    runs = [subprocess.Popen([*command, key], stdout=subprocess.DEVNULL) for key in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert ids_in(path) == {*"cd"}

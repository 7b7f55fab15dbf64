"""On a real cluster of two nodes, which `node.py` keeps to loopback."""

import gc
import importlib.util
import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from itertools import count, islice
from pathlib import Path
from subprocess import PIPE
from threading import Event
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import urllib3
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

from nearveil import Broker, Client, Index, InputError, NearveilError
from nearveil.cli import main
from nearveil.client.http.transport import HttpTransport
from nearveil.core.blobs import Blob
from nearveil.errors import UnavailableError
from nearveil.identity.gallery.gallery import enrolment
from nearveil.identity.synthetic import generate_visits
from nearveil.search.broker import PrivateMemory

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra nearveil[ray]"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
    pytest.mark.xdist_group("ray"),
]


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes, self.address = folder, [], None

    def add_node(self):
        command = [sys.executable, Path(__file__).with_name("node.py"), self.folder]
        command += [self.address] if self.address else []
        self.nodes.append(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True))
        self.address = self.nodes[-1].stdout.readline().strip()
        assert self.address

    def lose_node(self):
        processes = self.processes([node := self.nodes.pop()])
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.communicate()

    def processes(self, nodes=None):
        roots = [psutil.Process(node.pid) for node in nodes or self.nodes]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def shards(self):
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                found += [process] if "".join(process.cmdline()).startswith("ray::Shard") else []
        return found


@pytest.fixture(scope="module")
def cluster():
    # The folder's name is short, since it holds Unix sockets.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("RAY_AUTH_MODE", "token")  # or the machine's other users could run code on it
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
        from nearveil.cluster.connection import connected

        started = Cluster(folder)
        try:
            started.add_node()
            started.add_node()
            with connected(started.address):
                yield started
        finally:
            while started.nodes:
                started.lose_node()


@pytest.fixture
def host(cluster):
    from nearveil.cluster.hosts import Actors

    with Actors(cluster.address) as actors:
        yield actors


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def nearveil(*arguments, before=""):
    return [sys.executable, "-c", f"{before}\nfrom nearveil.cli import main\nmain()", *arguments]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def exchanges(index, vectors):
    """Some searches' requests, and one machine's replies. Only a client's noise is random."""
    found = []

    class Recording(Broker):
        def answer(self, request):
            found.append((request, super().answer(request)))
            return found[-1][1]

    client = Client(Recording(index))
    for query in vectors[:3]:
        client.search(query, 3)
    return found


def answers_rightly(answer, exchanges):
    return all(answer(request) == reply for request, reply in exchanges)


def size(*indexes):
    pieces = [piece for index in indexes for m in index.matrices.values() for piece in m.pieces()]
    return sum({piece.entries.digest: piece.entries.size for piece in pieces}.values())


def test_the_mapper_keeps_order_draws_few_ahead_and_passes_errors_on(cluster):
    from nearveil.cluster.tasks import mapping

    def refuse(item):
        raise InputError(f"no {item}")

    items = count()
    with mapping(cluster.address) as mapper:
        assert list(islice(mapper(lambda item: -item, items), 6)) == [0, -1, -2, -3, -4, -5]
    assert next(items) <= 10
    with pytest.raises(InputError, match=r"^no 1$"), mapping(cluster.address) as mapper:
        list(mapper(refuse, [1]))
    with pytest.raises(NearveilError, match="by zero"), mapping(cluster.address) as mapper:
        list(mapper(lambda item: 1 / item, [0]))


def test_a_node_with_another_release_is_refused(cluster, monkeypatch):
    from nearveil.cluster import tasks

    monkeypatch.setattr(tasks, "RELEASE", "0.0.0")
    with (
        pytest.raises(NearveilError, match=r"has 0\.0\.0"),
        tasks.mapping(cluster.address) as mapper,
    ):
        list(mapper(abs, [1]))


def test_large_batches_are_drawn_less_far_ahead_than_small_ones(cluster, monkeypatch):
    from nearveil.cluster import datasets, tasks

    def first_and_drawn(size):
        numbers = count()
        first = list(islice(mapper(len, (bytes(size + n) for n in numbers)), 2))
        return first, next(numbers)

    monkeypatch.setattr(tasks, "processors", lambda: {"node": 4})
    monkeypatch.setattr(datasets, "_WINDOW_BYTES", 2500)
    with datasets.mapping(cluster.address) as mapper:
        assert first_and_drawn(1) == ([1, 2], 9)
        assert first_and_drawn(1000) == ([1000, 1001], 4)


def test_enroll_makes_the_same_gallery_as_one_machine(cluster, tmp_path, monkeypatch):
    def rows(path):
        with closing(sqlite3.connect(path)) as db:
            return [sorted(db.execute(f"SELECT * FROM {t}")) for t in ("shared", "templates")]

    generate_visits(40, days=4, seed=5).write_parquet(log := tmp_path / "log.parquet")
    for name in "here.db", "there.db":
        shutil.copyfile(
            Path(__file__).parents[1] / "identity/frozen/background.db", tmp_path / name
        )
    monkeypatch.setattr(enrolment, "_USERS_AT_ONCE", 7)
    here = run("enroll", log, "--gallery", tmp_path / "here.db")
    monkeypatch.setattr(enrolment._Trainer, "__call__", None)  # only the nodes can still train
    assert run("enroll", log, "--gallery", tmp_path / "there.db", "--ray", cluster.address) == here
    assert rows(tmp_path / "there.db") == rows(tmp_path / "here.db")


def test_build_makes_the_same_index_as_one_machine(cluster, vectors, tmp_path, monkeypatch):
    np.save(tmp_path / "items.npy", vectors[:2500])
    monkeypatch.setattr(os, "urandom", bytes)  # an index's public seeds are random
    run("build", tmp_path / "items.npy", "--out", tmp_path / "here.nv")
    run("build", tmp_path / "items.npy", "--out", tmp_path / "there.nv", "--ray", cluster.address)
    here, there = (Index.open(tmp_path / name) for name in ("here.nv", "there.nv"))
    assert size(here) == size(here, there) == size(there)  # their blocks have the same checksums


def test_words_are_built_and_served_on_the_cluster(cluster, host, tmp_path):
    (tmp_path / "shop.csv").write_text("id,title\nfridge,CDA PC-87 SC\ntent,A tent for two\n")
    run("build", tmp_path / "shop.csv", "--out", tmp_path / "shop.nv", "--ray", cluster.address)
    client = Client(Broker(Index.open(tmp_path / "shop.nv"), host))
    assert [hit.id for hit in client.search("pc87sc", min_score=0.6)] == ["fridge"]


def test_actors_share_versions_of_an_index_and_multiply_as_one_machine(host, index):
    newer, rng = index.updated(delete=[0]), np.random.default_rng(0)
    held = {}
    for version in index, newer:
        for step, matrix in version.matrices.items():
            held[version, step] = host.hold(matrix)
            words = rng.integers(2**32, size=(3, matrix.product.columns), dtype=np.uint32)
            keys = rng.integers(2**64, size=(3, 2048), dtype=np.uint64)
            expected = PrivateMemory().hold(matrix)(words, keys, 24)
            assert np.array_equal(held[version, step](words, keys, 24), expected)
    shares = host.shares().values()
    assert len(shares) == 2
    assert sum(shares) == size(index, newer) < size(index) + size(newer)
    assert max(shares) < size(index)

    for step in index.matrices:
        del held[index, step]
    gc.collect()
    eventually(lambda: sum(host.shares().values()) == size(newer))

    matrix = index.matrices["fetch"]
    fold = matrix.folds[0]
    flipped = Blob(fold.entries.size, b"not its checksum", fold.entries.read)
    with pytest.raises(NearveilError, match="damaged"):
        host.hold(replace(matrix, folds=[replace(fold, entries=flipped)]))


@given(st.lists(st.integers(95, 105), min_size=1, max_size=40), st.integers(1, 6))
@example([99, 101], 2)
def test_shares_are_even_after_nodes_join(cluster, sizes, nodes):
    from nearveil.cluster.spread import _shares

    blocks = [SimpleNamespace(entries=Blob(n, at, None)) for at, n in enumerate(sizes)]
    held = {node: set() for node in range(1, nodes + 1)} | {1: set(range(len(blocks)))}
    shares = _shares(blocks, held)
    assert sorted(at for own in shares.values() for at in own) == list(range(len(blocks)))
    assert max(map(len, shares.values())) < len(blocks) / nodes + 1.5
    assert len(blocks) < 2 or nodes < 2 or len(shares[1]) < len(blocks)


def test_a_lost_node_means_no_answer_until_its_blocks_are_back(
    cluster, host, index, exchanges, capsys
):
    broker = Broker(index, host)
    assert answers_rightly(broker.answer, exchanges)
    with host._changing:  # holds off the repair
        cluster.lose_node()
        with pytest.raises(UnavailableError):
            answers_rightly(broker.answer, exchanges)
        assert not broker.ready
    eventually(lambda: broker.ready)
    assert answers_rightly(broker.answer, exchanges)
    cluster.add_node()
    eventually(lambda: max(host.shares().values()) < size(index))
    assert answers_rightly(broker.answer, exchanges)
    assert not capsys.readouterr().out


def test_serve_never_answers_wrongly_while_an_actor_is_killed(cluster, index, exchanges, tmp_path):
    index.save(path := tmp_path / "items.nv")
    command = nearveil("serve", path, "--port", "0", "--ray", cluster.address)
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            ask = partial(HttpTransport(url).exchange, reply_limit=1 << 24)  # it waits out a 503
            is_done, statuses = Event(), []

            def keep_searching():
                while not is_done.wait(0.02):
                    assert answers_rightly(ask, exchanges)

            def has_recovered():
                statuses.append(urllib3.request("GET", f"{url}/healthz", retries=False).status)
                return 503 in statuses and statuses[-1] == 200

            with ThreadPoolExecutor(1) as pool:
                searching = pool.submit(keep_searching)
                try:
                    eventually(lambda: len(cluster.shards()) == 2)
                    cluster.shards()[0].kill()
                    eventually(has_recovered)
                finally:
                    is_done.set()
                searching.result()
            assert answers_rightly(ask, exchanges)
            assert len(cluster.shards()) == 2
        finally:
            server.terminate()
        out, err = server.communicate()
    assert (server.returncode, out, "Traceback" in err) == (0, "", False)
    eventually(lambda: not cluster.shards())


def test_a_wrong_address_or_no_ray_is_one_line(tmp_path):
    def failure(address, before=""):
        command = nearveil("enroll", "x", "--gallery", "g.db", "--ray", address, before=before)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        (line,) = done.stderr.splitlines()
        assert not done.stdout
        return done.returncode, line

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, line = failure(f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (status, "no Ray cluster answers" in line) == (1, True)
    status, line = failure("ray://head")
    assert (status, "not a Ray address" in line) == (2, True)
    status, line = failure("auto", "import sys; sys.modules['ray'] = None")
    assert (status, "nearveil[ray]" in line) == (2, True)
    assert not list(tmp_path.iterdir())


def test_the_cluster_and_its_driver_keep_to_loopback(cluster):
    hosts = set()
    for process in psutil.Process(), *cluster.processes():
        with suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in "".join(process.cmdline())
            links = process.net_connections()
            hosts |= {ip_address(end.ip) for c in links for end in (c.laddr, c.raddr) if end}
    assert hosts
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)

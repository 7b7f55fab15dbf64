import threading
from types import SimpleNamespace

import pytest

from nearveil.lattice import crew


def sizes_of_passes(monkeypatch, team, passes, cpu_of_size):
    """Run passes on a machine where one takes `cpu_of_size(threads)` seconds of CPU in all."""
    helpers, sizes = [], []

    def submit(timed, work):
        helpers.append(work)
        return SimpleNamespace(cancel=lambda: False, result=lambda: (work(), 0.0))

    monkeypatch.setattr(crew, "_helpers", SimpleNamespace(submit=submit))
    monkeypatch.setattr(crew, "_timed", lambda work: (work(), cpu_of_size(1 + len(helpers))))
    for _ in range(passes):
        helpers.clear()
        sizes.append(len(team.run(lambda: None)))
    return sizes


@pytest.mark.parametrize(
    ("most", "limit", "size"), [(2, 1.5, 1), (2, 2, 2), (16, 4, 4), (12, 99, 12), (1, 1, 1)]
)
def test_a_crew_settles_on_the_threads_that_memory_can_feed(monkeypatch, most, limit, size):
    sizes = sizes_of_passes(monkeypatch, crew.Crew(most), 1020, lambda n: max(1, n / limit))
    assert sizes[20:].count(size) >= 990


def test_a_crew_follows_a_machine_that_changes(monkeypatch):
    team = crew.Crew(2)
    for limit, size in (1, 1), (2, 2), (1, 1):
        sizes = sizes_of_passes(monkeypatch, team, 500, lambda n, limit=limit: max(1, n / limit))
        assert sizes[-100:].count(size) >= 99


def test_a_pass_does_not_wait_for_a_helper_that_has_not_started():
    release = threading.Event()
    busy = [crew._helpers.submit(release.wait, 10) for _ in range(crew.CORES)]
    try:
        assert crew.Crew(2).run(threading.get_ident) == [threading.get_ident()]
    finally:
        release.set()
    assert all(job.result() for job in busy)

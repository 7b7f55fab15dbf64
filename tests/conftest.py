import os
from pathlib import Path

# Tests run side by side, and idle BLAS threads spin. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from nearveil import Index

_patient = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("brief", max_examples=40, derandomize=True, **_patient)
settings.register_profile("long", max_examples=20_000, derandomize=False, **_patient)
settings.load_profile("brief")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Keeps clients away from the cache of whoever runs the tests."""
    monkeypatch.setenv("NEARVEIL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def blobs():
    """Makes vectors that gather round many centres, as real embeddings do."""

    def make(count, dimensions, seed=0):
        centres = np.random.default_rng(99).normal(size=(100, dimensions))
        rng = np.random.default_rng(seed)
        return centres[rng.integers(100, size=count)] + rng.normal(size=(count, dimensions))

    return make


@pytest.fixture(scope="session")
def vectors(blobs):
    return blobs(12_000, 32)


@pytest.fixture(scope="session")
def index(vectors):
    """Large enough that a search probes only some clusters, and scores come from the scan."""
    return Index.build(vectors, metric="l2")


@pytest.fixture(scope="session")
def hilbert_index(vectors):
    return Index.build(vectors, metric="l2", route="hilbert", recall=0.7)


@pytest.fixture(scope="session")
def lsh_index(vectors):
    return Index.build(vectors, metric="l2", route="lsh", recall=0.5)


@pytest.fixture(scope="session")
def tiny_index():
    return Index.build(np.eye(4), ids=["a", "b", "c", "d"])


@pytest.fixture(scope="session")
def lasting_cache(request, tmp_path_factory):
    """Keeps Pyodide from one run of the tests to the next."""
    cache = getattr(request.config, "cache", None)
    return cache.mkdir("nearveil") if cache else tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def slot_folder(lasting_cache, tmp_path_factory):
    from nearveil.advertising.slot.bundle import write_slot
    from nearveil.advertising.slot.downloads import UnreachableError

    folder = tmp_path_factory.mktemp("slot")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEARVEIL_CACHE", os.fspath(lasting_cache))
        try:
            write_slot(folder)
        except UnreachableError as error:
            pytest.skip(f"needs Pyodide: {error}")
    return folder

import os

import pytest

from nearveil.web.slot.bundle import write_slot
from nearveil.web.slot.downloads import UnreachableError


@pytest.fixture(scope="session")
def lasting_cache(request, tmp_path_factory):
    """Keeps Pyodide from one run of the tests to the next."""
    cache = getattr(request.config, "cache", None)
    return cache.mkdir("nearveil") if cache else tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def slot_folder(lasting_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slot")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEARVEIL_CACHE", os.fspath(lasting_cache))
        try:
            write_slot(folder)
        except UnreachableError as error:
            pytest.skip(f"needs Pyodide: {error}")
    return folder

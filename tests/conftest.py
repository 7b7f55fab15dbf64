from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder

"""The two distributions agree. `scripts/check-client` installs the slim one and tries it."""

import tomllib
from itertools import chain
from pathlib import Path

import pytest

import nearveil

ROOT = Path(__file__).parents[2]
FULL, SLIM = (tomllib.loads((at / "pyproject.toml").read_text()) for at in (ROOT, ROOT / "client"))


@pytest.mark.parametrize("field", ["version", "license", "requires-python"])
def test_both_distributions_agree(field):
    assert SLIM["project"][field] == FULL["project"][field]


def test_the_code_knows_its_version():
    assert nearveil.__version__ == SLIM["project"]["version"]


def test_every_bound_is_the_full_distributions():
    project = SLIM["project"]
    required = chain(project["dependencies"], *project["optional-dependencies"].values())
    assert set(required) <= set(FULL["project"]["dependencies"])
    assert SLIM["build-system"] == FULL["build-system"]

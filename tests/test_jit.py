"""The cache of compiled kernels."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import config

import nearveil
from nearveil.core import jit

SOURCES = {
    "__init__.py": "",
    "deep.py": "BASE = 1\n",
    "near.py": "from sample.deep import BASE\ndef step():\n    return BASE\n",
    "loop.py": (
        "from nearveil.core.jit import kernel\nfrom numba import njit\nfrom sample import near\n"
        "SCALE, step = 10, njit(near.step)\n"
        "@kernel()\ndef run():\n    return SCALE * step()\n"
    ),
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (package := tmp_path / "sample").mkdir()
    for name, source in SOURCES.items():
        (package / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    return package


def start(**constants):
    """The kernel's result after a fresh import, and whether its code came from a cache."""
    jit._sources_digest.cache_clear()
    loop = importlib.import_module("sample.loop")
    vars(loop).update(constants)
    try:
        return loop.run(), bool(loop.run.stats.cache_hits)
    finally:
        for name in "sample", "sample.deep", "sample.near", "sample.loop":
            del sys.modules[name]


def test_code_is_reused_until_a_source_or_a_constant_changes(package):
    assert [start(), start()] == [(10, False), (10, True)]
    (package / "deep.py").write_text("BASE = 2\n")
    assert [start(), start()] == [(20, False), (20, True)]
    assert [start(SCALE=7), start()] == [(14, False), (20, True)]


def test_an_unwritable_install_uses_the_accounts_cache_or_else_memory(package, cache_folder):
    (package / "__pycache__").touch()  # Unlike a mode, a file in the way stops root too.
    assert [start(), start()] == [(10, False), (10, True)]
    shutil.rmtree(cache_folder)
    cache_folder.touch()
    assert [start(), start()] == [(10, False), (10, False)]


@pytest.mark.parametrize(
    ("shared", "mode", "is_used"),
    [("kernels", 0o777, False), ("kernels", 0o1777, False), ("", 0o777, False), ("", 0o1777, True)],
)
def test_a_folder_open_to_strangers_is_neither_read_nor_written(
    package, cache_folder, shared, mode, is_used
):
    (package / "__pycache__").touch()
    start()
    (cache_folder / shared).chmod(mode)
    assert start() == (10, is_used)
    before = set(cache_folder.rglob("*"))
    start(SCALE=7)
    assert (set(cache_folder.rglob("*")) > before) == is_used


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_strangers_folder_is_not_read(package, cache_folder):
    (package / "__pycache__").touch()
    start()
    os.chown(cache_folder, 54_321, -1)
    assert start() == (10, False)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_replaced(package, pattern):
    start()
    (file,) = package.rglob(pattern)
    file.write_bytes(file.read_bytes()[:5])
    assert [start(), start()] == [(10, False), (10, True)]


def test_an_edit_to_a_target_changes_the_kernel(tmp_path):
    copy = shutil.copytree(Path(nearveil.__file__).parent, tmp_path / "nearveil")
    check = [sys.executable, next(Path(__file__).parent.rglob("test_kernel.py"))]
    settings = {"PYTHONPATH": tmp_path, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run(check, env=os.environ | settings, check=True)
    (targets,) = copy.rglob("targets.py")
    targets.write_text(targets.read_text().replace("builder.add(sums", "builder.sub(sums"))
    edited = subprocess.run(check, env=os.environ | settings, capture_output=True)
    assert b"AssertionError" in edited.stderr


def test_no_kernel_uses_numbas_own_cache():
    for path in Path(nearveil.__file__).parent.rglob("*.py"):
        assert not re.search(r"jit\(.*cache=", path.read_text()), path

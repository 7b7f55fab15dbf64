"""Commands in a bare container: no home, no passwd entry, no cache, and a narrow encoding."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import nearveil
from nearveil import Broker, Client, Index
from nearveil.cli import main
from nearveil.web import server
from nearveil.web.app import create_app

TITLE = "Café boots 登山靴"
HOMES = "HOME", "NEARVEIL_CACHE", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """An account with no home, in an empty working folder."""
    for name in HOMES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.csv").write_text(f"id,title\n1,{TITLE}\n2,Frying pan\n", "utf-8")
    assert run("build", folder / "shop.csv", "--out", folder / "shop.nv").exit_code == 0
    return folder / "shop.nv"


def test_a_search_needs_no_writable_folder(shop, homeless, tmp_path):
    copy = shutil.copytree(
        Path(nearveil.__file__).parent,
        tmp_path / "nearveil",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # Unlike a mode, this stops root too.
    searched = subprocess.run(
        [sys.executable, "-m", "nearveil", "search", shop, "--text", "pan", "--json"],
        env=os.environ | {"PYTHONPATH": tmp_path, "HOME": os.devnull},
        capture_output=True,
    )
    assert searched.returncode == 0, searched.stderr.decode()
    assert json.loads(searched.stdout)["hits"][0]["title"] == "Frying pan"


def test_a_client_needs_no_home(tiny_index, homeless):
    with server.serving(create_app(Broker(tiny_index))) as url:
        assert Client(url).search([0, 1, 0, 0], k=1)[0].id == "b"
    assert not list(homeless.iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("visits --my-browsers", "set HOME"),
        ("visits ~/log.csv", "~/log.csv"),
        ("interests list --profile ~/me.profile", "~/me.profile"),
        ("search SHOP --text boots --encoder ~/model", "is not a folder"),
    ],
)
def test_what_needs_a_home_is_refused_in_a_line(shop, homeless, command, cause):
    refused = run(*(shop if word == "SHOP" else word for word in command.split()))
    assert refused.exit_code == 2
    assert cause in refused.stderr


def test_letters_that_the_terminal_lacks_are_escaped(shop):
    with server.serving(create_app(Broker(Index.open(shop)))) as url:
        command = [sys.executable, "-m", "nearveil", "search", url, "boots"]
        table = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert rb"Caf%b boots \u767b\u5c71\u9774" % b"\xe9" in table
    printed = run("search", shop, "boots", "--json").stdout
    assert printed.isascii()
    assert json.loads(printed)["hits"][0]["title"] == TITLE


@pytest.mark.parametrize("cache", ["none", "unwritable", "shared"])
def test_the_slot_is_made_without_a_usable_cache(cache, homeless, monkeypatch):
    from nearveil.advertising.slot import runtime
    from nearveil.core.work import silent

    if cache != "none":
        monkeypatch.setenv("NEARVEIL_CACHE", os.devnull if cache == "unwritable" else ".")
    if cache == "shared":
        monkeypatch.setattr(runtime, "_make", lambda *_: {"pyodide.js": b"planted"})
        runtime.runtime_files(silent)
        (homeless / "slot").chmod(0o777)
    monkeypatch.setattr(runtime, "_make", lambda *_: {"pyodide.js": b"made"})
    assert runtime.runtime_files(silent) == {"pyodide.js": b"made"}


def test_a_picture_needs_no_temporary_folder(tmp_path, monkeypatch):
    from nearveil.reports.pictures import picture

    pytest.importorskip("matplotlib.figure")
    monkeypatch.setattr("tempfile.tempdir", os.devnull)
    with picture(tmp_path / "line.svg", 2, 2) as figure:
        figure.subplots().plot([1, 2])
    assert "<svg" in (tmp_path / "line.svg").read_text()

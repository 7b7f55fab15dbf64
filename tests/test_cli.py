import json
import re
import subprocess
import sys
from importlib.metadata import requires

import numpy as np
import pytest
from click.testing import CliRunner

from nearveil.cli import main

CATALOGUE = """sku,title,price
007,Waterproof hiking boots,129
008,Cast iron frying pan,35
009,Mirrorless camera X-T50 \x1b[2J[bold],899
"""


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.csv").write_text(CATALOGUE)
    built = run("build", folder / "shop.csv", "--out", folder / "shop.nv")
    assert built.exit_code == 0, built.output
    return folder / "shop.nv", built


def test_build_says_what_it_used_and_measured(shop):
    _, built = shop
    for fact in "column sku", "title; encoder", "typed queries", "KB for k = 3", "MB in":
        assert fact in built.stdout
    assert "Clustering" in built.stderr


def test_search_prints_whole_records_as_json(shop):
    result = run("search", shop[0], "--text", "shoes for mountain walks", "-k", 9, "--json")
    hits = json.loads(result.stdout)["hits"]
    assert len(hits) == 3
    assert list(hits[0]) == ["id", "score", "title", "price"]
    assert (hits[0]["id"], hits[0]["title"]) == ("007", "Waterproof hiking boots")


def test_an_empty_query_prints_only_its_error(shop):
    result = run("search", shop[0], "")
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_records_text_cannot_steer_the_terminal(shop):
    output = run("search", shop[0], "--text", "camera").stdout
    assert r"\x1b[2J[bold]" in output
    assert "\x1b" not in output


def test_another_encoder_stops_the_client(shop):
    result = run("search", shop[0], "--text", "boots", "--encoder", "wordllama")
    assert result.exit_code == 2
    assert "fingerprint" in result.stderr


def test_serve_answers_another_process_and_logs_no_queries(index, vectors, tmp_path):
    index.save(tmp_path / "index.nv")
    np.save(tmp_path / "queries.npy", vectors[:3])
    command = [sys.executable, "-m", "nearveil", "serve", tmp_path / "index.nv", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as broker:
        try:
            url = broker.stdout.readline().decode().split()[-1]
            result = run("search", url, "--vectors", tmp_path / "queries.npy", "--json")
        finally:
            broker.terminate()
        assert broker.stdout.read() == b""
    assert url.startswith("http://127.0.0.1:")
    assert [json.loads(line)["hits"][0]["id"] for line in result.stdout.splitlines()] == [0, 1, 2]
    down = run("search", url, "--vectors", tmp_path / "queries.npy")
    assert (down.exit_code, down.stdout) == (1, "")


def test_a_failed_build_leaves_the_index_whole(shop, tmp_path):
    before = shop[0].read_bytes()
    np.save(tmp_path / "bad.npy", [[1.0, np.nan]])
    result = run("build", tmp_path / "bad.npy", "--out", shop[0])
    assert result.exit_code == 2
    assert "NaN" in result.stderr
    assert shop[0].read_bytes() == before


def test_the_demo_finds_ads_for_its_profile():
    output = run("demo").stdout
    for fact in (
        "Waterproof hiking boots",
        "KB sent",
        "2 round trips",
        "What the broker saw",
        "none of them",
    ):
        assert fact in output


@pytest.mark.parametrize("command", ["", *main.commands])
def test_every_help_has_an_example(command):
    assert f"Example: nearveil {command}" in run(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("from nearveil.cli import main; [*main.commands.values()]", {"click"}),
        ("import nearveil.search.searcher.dialogue", {"numpy", "msgspec"}),
        (
            "import nearveil; nearveil.Client('http://127.0.0.1:1')",
            {"numpy", "msgspec", "h11", "platformdirs"},
        ),
    ],
)
def test_help_and_clients_load_only_what_they_need(code, allowed):
    script = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = {re.match(r"[\w-]+", requirement)[0] for requirement in requires("nearveil")}
    assert ours & {name.split(".")[0] for name in loaded} == allowed

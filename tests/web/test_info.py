"""`nearveil info`, of a file and of a broker."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from nearveil import AdClient, Broker, Client, Index
from nearveil.cli import main
from nearveil.search import storage
from nearveil.search.wire import messages

CATALOGUE = "sku,title,country,maker\n1,Hiking boots,de,Alp\n2,Frying pan,fr,Fer\n3,Tent,de,Alp\n"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def facts(where):
    return json.loads(run("info", where, "--json").stdout)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("info")
    (folder / "shop.csv").write_text(CATALOGUE)
    options = "--out", folder / "shop.nv", "--filter", "country", "--distinct", "maker"
    return folder / "shop.nv", run("build", folder / "shop.csv", *options).stdout


def test_a_file_says_what_its_build_said(shop):
    path, built = shop
    assert run("info", path).stdout == built
    expected = {
        "items": 3,
        "kind": "text",
        "dimensions": 256,
        "metric": "cosine",
        "route": "clusters",
        "encoder": "hybrid",
        "fields": ["id", "title", "country", "maker"],
        "filters": ["country"],
        "distinct": "maker",
        "id_column": "sku",
        "recall": 1.0,
        "file_bytes": path.stat().st_size,
    }
    assert expected.items() <= facts(path).items()


def test_a_broker_says_the_same_from_its_manifest_alone(shop, start):
    broker = Broker(Index.open(shop[0]))
    url = start(broker).url
    remote = facts(url)
    assert facts(shop[0]) | remote == facts(shop[0])
    assert remote["encoder"] == "hybrid" and "layout" not in remote
    assert "encoder hybrid" in run("info", url).stdout
    assert broker.passes == 0


class Counting:
    """A transport that notes the sizes of the messages, envelopes included."""

    def __init__(self, index):
        self._broker, self.trips = Broker(index), []
        self.manifest = self._broker.manifest

    def exchange(self, request, reply_limit):
        reply = self._broker.exchange(request, reply_limit)
        self.trips.append((len(request), len(reply)))
        return reply


@pytest.mark.parametrize("name", ["index", "hilbert_index", "lsh_index"])
def test_the_costs_are_those_of_a_real_search(name, vectors, start, request):
    index = request.getfixturevalue(name)
    told, counting = facts(start(Broker(index)).url), Counting(index)
    Client(counting).search(vectors[0], k=10)
    for trip, (sent, received) in zip(told["round_trips"], counting.trips, strict=True):
        assert 0 <= sent - trip["sent"] <= messages.ENVELOPE_BYTES
        assert 0 <= received - trip["received"] <= messages.ENVELOPE_BYTES
    assert told["search_bytes"] == sum(sum(trip.values()) for trip in told["round_trips"])
    assert (told["items"], told["kind"], told["ads_bytes"]) == (len(vectors), "vectors", None)


def test_the_cost_of_ads_is_that_of_a_real_request(shop):
    counting = Counting(Index.open(shop[0]))
    AdClient(counting).ads(3)
    assert facts(shop[0])["ads_bytes"] == pytest.approx(sum(map(sum, counting.trips)), rel=0.02)


def test_a_token_and_tls_work_as_for_search(start, certify, monkeypatch):
    url = start(tls=certify("127.0.0.1"), tokens=["s3cret-s3cret-s3cret"]).url
    assert url.startswith("https") and "token" in run("info", url, status=1).stderr
    monkeypatch.setenv("NEARVEIL_TOKEN", "s3cret-s3cret-s3cret")
    assert facts(url)["items"] == 4
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate" in run("info", url, status=1).stderr


def test_a_brokers_text_can_neither_steer_nor_flood_the_terminal(shop, start):
    index = Index.open(shop[0])
    odd, traits = "\x1b[2J\x9b[red]\nRecall@10 1.0" + "x" * 10_000, index.manifest.traits
    manifest = replace(
        index.manifest,
        records=replace(index.manifest.records, fields=("id", odd, *map(str, range(5_000)))),
        traits=replace(traits, fields={odd: traits.fields["country"]}, distinct=odd),
    )
    url = start(Broker(Index(manifest, index.matrices, index.report, b"", {}))).url
    shown = run("info", url).stdout
    assert shown.count(r"\x1b[2J\x9b[red] Recall@10") == 3 and len(shown) < 1_500
    assert "".join(shown.splitlines()).isprintable()
    printed = run("info", url, "--json").stdout
    assert printed.strip().isprintable() and json.loads(printed)["filters"] == [odd]


def test_a_file_is_described_without_its_matrices_or_the_compiler(shop, monkeypatch):
    scan, lengths = storage._File._scan, []
    monkeypatch.setattr(
        storage._File, "_scan", lambda *given: (lengths.append(given[2]), scan(*given))
    )
    told = facts(shop[0])
    assert told["manifest_bytes"] < sum(lengths) < told["manifest_bytes"] + 5_000
    command = [sys.executable, "-X", "importtime", "-m", "nearveil", "info", shop[0]]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "msgspec" in imports and "numba" not in imports and "polars" not in imports


def test_a_file_of_format_1_is_described_and_left_as_it_is():
    path = Path(__file__).parents[1] / "search/frozen/tags-1.nv"
    before = path.read_bytes()
    assert (facts(path)["kind"], path.read_bytes()) == ("tags", before)


def test_what_is_no_whole_index_is_refused(shop, tmp_path):
    (tmp_path / "cut.nv").write_bytes(shop[0].read_bytes()[:-1])
    assert "cut short" in run("info", tmp_path / "cut.nv", status=2).stderr
    assert "not an index" in run("info", shop[0].with_suffix(".csv"), status=2).stderr
    assert "URL looks like" in run("info", "shop.example:8400", status=2).stderr

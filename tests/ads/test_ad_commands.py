"""`nearveil ads` and `nearveil interests`, as a person runs them."""

import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearveil.advertising import Profile
from nearveil.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, ad_index, history):
    monkeypatch.chdir(tmp_path)
    ad_index.save("ads.nv")
    history.write_csv("history.csv")

    def invoke(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line and not status else result.output

    return invoke


def categories(answer):
    return {hit["category"] for hit in answer["hits"]}


def test_a_plain_run_follows_its_file_alone_and_leaves_nothing(run):
    answer = run("ads ads.nv --history history.csv --where country=fr --json")
    assert categories(answer) == {"cameras", "cooking"}
    assert [hit["country"] for hit in answer["hits"]] == ["FR"] * 3
    assert {"id", "score", "title", "why"} <= set(answer["hits"][0])
    files = [path for path in Path().rglob("*") if path.is_file()]
    own = [path.name for path in files if not path.match("cache/judges/langid-*")]  # a library's
    assert sorted(own) == ["ads.nv", "history.csv"]

    Path("empty.csv").write_text("time,url,title\n")
    hits = run("ads ads.nv --history empty.csv --json")["hits"]
    assert [hit["why"]["interest"] for hit in hits] == [None] * 3


def test_see_why_then_remove_block_and_erase(run):
    first = run("ads ads.nv --history history.csv --profile me.nvp --json")["hits"]
    assert Path("me.nvp").stat().st_mode & 0o777 == 0o600
    assert b"diabetes" not in Path("me.nvp").read_bytes()
    why = next(hit["why"] for hit in first if hit["category"] == "cameras")
    assert "camera" in why["text"].lower()
    assert why["interest"] in run("interests list --profile me.nvp")

    run(f"interests remove {why['interest']} --profile me.nvp")
    run("interests block bazaar --profile me.nvp")
    later = run("ads ads.nv --history history.csv --profile me.nvp --cap 1 -k 2 --json")
    assert categories(later) == {"cooking"}
    assert "Bazaar" not in {hit["Advertiser"] for hit in later["hits"]}
    last = run("ads ads.nv --profile me.nvp --cap 1 --json")["hits"]
    assert not {hit["id"] for hit in last} & {hit["id"] for hit in later["hits"]}

    run("interests unblock BAZAAR --profile me.nvp")
    assert run("interests list --profile me.nvp --json")["blocked"] == []
    run("interests erase --profile me.nvp")
    assert not list(Path().glob("*me.nvp*"))


def test_a_title_cannot_steer_the_terminal(run):
    Path("odd.csv").write_text("time,url,title\n2021-06-01,https://a.example,\x1b[2J[red]Tents\n")
    for command in "ads ads.nv", "interests list":
        assert r"\x1b[2J[red]Tents" in run(f"{command} --history odd.csv")


def test_a_damaged_profile_is_refused_and_can_be_erased(run):
    Path("me.nvp").write_bytes(Profile().to_bytes()[:-3])
    assert "damaged; erase it" in run("ads ads.nv --profile me.nvp", 2)
    run("interests erase --profile me.nvp")
    assert not Path("me.nvp").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ads ads.nv --cap 2", "give --profile"),
        ("ads ads.nv --history missing.csv", "missing.csv"),
        ("ads ads.nv --profile history.csv", "not a profile"),
        ("interests erase --profile history.csv", "not a profile"),
        ("interests block Acme --profile typo.nvp", "there is no profile"),
    ],
)
def test_mistakes_are_named_and_harm_no_file(run, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

import json
import shutil
import subprocess
import sys
from datetime import datetime

import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Gallery
from nearveil.cli import main
from nearveil.identity.synthetic import generate_visits

HOSTILE = "=1+1\x1b[2J"


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def lines(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, is_early = tmp_path_factory.mktemp("case"), pl.col("time") < datetime(2024, 1, 22)
    log = generate_visits(12).with_columns(pl.col("user").replace({"u000002": HOSTILE}))
    log.filter(is_early).write_parquet(folder / "earlier.parquet")
    log.filter(~is_early).write_parquet(folder / "later.parquet")
    done = run(
        "enroll",
        folder / "earlier.parquet",
        "--gallery",
        folder / "g.db",
        "--timezone",
        "Asia/Tokyo",
    )
    assert "12 users" in done.stdout
    assert "--background" in done.stdout
    return folder


def test_identify_prints_the_contracts_shape(folder):
    found = lines(
        run(
            "identify", folder / "later.parquet", "--gallery", folder / "g.db", "--top", 2, "--json"
        )
    )
    assert len(found) == 12
    for result in found:
        assert len(result["candidates"]) == 2
        assert result["candidates"][0]["user"] == result["probe"]
        assert result["match"] in (result["probe"], None)


@pytest.mark.parametrize("per", ["day", "all", "50"])
def test_verify_prints_the_contracts_shape(folder, per):
    results = lines(
        run(
            "verify", folder / "later.parquet", "--gallery", folder / "g.db", "--per", per, "--json"
        )
    )
    assert {"user", "period", "score", "decision", "reasons"} <= set(results[0])
    assert sum(r["visits"] for r in results) == len(pl.read_parquet(folder / "later.parquet"))
    assert "accept" in {r["decision"] for r in results}


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(folder, tmp_path):
    result = run(
        "verify",
        folder / "later.parquet",
        "--gallery",
        folder / "g.db",
        "--csv",
        tmp_path / "out.csv",
    )
    assert "\x1b" not in result.stdout
    assert "'" + HOSTILE in pl.read_csv(tmp_path / "out.csv")["user"]


@pytest.mark.usefixtures("two_folds")
def test_list_forget_and_watch(folder, tmp_path):
    (path := tmp_path / "g.db").write_bytes((folder / "g.db").read_bytes())
    [erased] = lines(run("gallery", "forget", "u000003", "--gallery", path, "--json"))
    assert (erased["erased"], erased["users"]) == ("u000003", 11)
    users = [line["user"] for line in lines(run("gallery", "list", "--gallery", path, "--json"))]
    assert len(users) == 11
    assert "u000003" not in users
    watch = "watch", folder / "later.parquet", "--gallery", path
    told = run(*watch, "--false-alarms", 10).stderr
    assert "skipped 1 user with no enrolled history or too little (u000003)" in told
    counts = pl.read_parquet(watch[1]).filter(pl.col("user") != "u000003")["user"].value_counts()
    assert f"Watched {counts['count'].sum():,} visits of 11 accounts" in told
    assert "Nobody was watched" in run(*watch, "--user", "u000003").stderr


def test_the_list_of_users_keeps_each_on_one_line(folder):
    listing = "gallery", "list", "--gallery", str(folder / "g.db")
    narrow = CliRunner().invoke(main, listing, env={"COLUMNS": "40"}).stdout.splitlines()
    last = lines(run(*listing, "--json"))[-1]
    assert narrow[-1].split() == [
        last["user"],
        f"{last['visits']:,}",
        str(last["days"]),
        last["first"][:10],
        last["last"][:10],
        "yes",
        "0",
    ]


def test_a_refit_is_advised_only_if_it_would_enlarge_the_background(folder, tmp_path):
    path = shutil.copy(folder / "g.db", tmp_path)
    joiners = generate_visits(12, days=14, seed=1).with_columns(pl.col("user") + " new")
    with Gallery(path) as gallery:
        (note,) = gallery.enroll(joiners.group_by("user").head(5)).notes
        assert note.startswith("12 of the users who were trained now cannot be judged yet")
        assert "--refit" in gallery.enroll(joiners).notes[-1]


def test_a_stolen_account_heads_the_summary_and_the_lines_explain_decisions(folder, tmp_path):
    log = pl.read_parquet(folder / "later.parquet").filter(pl.col("user") != "u000009")
    log = log.with_columns(pl.col("user").replace({"u000005": "u000009"}))
    log.write_parquet(stolen := tmp_path / "stolen.parquet")
    verify = "verify", stolen, "--gallery", folder / "g.db"
    first = run(*verify).stdout.partition("least accepted first")[2].splitlines()[2]
    assert first.startswith("u000009") and first.endswith("NONE ACCEPTED")
    days = lines(run(*verify, "--user", "u000001", "--json"))
    assert {day["user"] for day in days} == {"u000001"}
    for day in days:
        if day["score"] is not None:
            assert (day["score"] >= day["needed"]) == (day["decision"] == "accept")


def test_a_small_gallery_is_listed_without_sparse_and_judged_without_numba(folder, tmp_path):
    path = shutil.copy(folder / "g.db", tmp_path)
    script = (
        "import sys, nearveil\n"
        "gallery, log = nearveil.Gallery(sys.argv[1]), sys.argv[2]\n"
        "assert gallery.users() and 'scipy.sparse' not in sys.modules\n"
        "gallery.verify(log), gallery.identify(log), gallery.watch().feed(log)\n"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path, folder / "later.parquet"], check=True)


def test_bad_input_exits_with_2_and_leaves_no_gallery(folder, tmp_path):
    log, gallery = folder / "later.parquet", ("--gallery", folder / "g.db")
    cases = [
        ("verify", log, "--gallery", tmp_path / "missing.db"),
        ("verify", log, *gallery, "--timezone", "UTC"),
        ("verify", log, *gallery, "--far", 5),
        ("verify", log, *gallery, "--per", 3),
        ("verify", log, *gallery, "--user", "nobody"),
        ("identify", log, "--gallery", log),
        ("enroll", tmp_path / "missing.log", "--gallery", tmp_path / "new.db"),
        ("gallery", "forget", "nobody", *gallery),
    ]
    assert [run(*case).exit_code for case in cases] == [2] * len(cases)
    assert list(tmp_path.iterdir()) == []

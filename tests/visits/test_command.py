import csv
import json
import subprocess
import sys

import click
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import InputError, read_visits
from nearveil.cli import main
from nearveil.cli.options.logs import log_options

AWKWARD = pl.DataFrame(
    {
        "user": ["=1+1", "007", "'u1", "u2", "u2"],
        "time": ["2024-11-03T05:30Z", "2024-11-03T06:30Z", "2024-03-10 02:30", "1700000000.25", ""],
        "url": ["http://a.example/-x", "/Only#path", "http://[::1]/", "b.example", "c.example"],
        "title": ['@SUM(A1), "x"\ny', "+1;=2", "é\ttab", None, None],
        "category": ["-x", None, "News", None, None],
    }
)


@pytest.fixture
def log(tmp_path):
    AWKWARD.write_parquet(path := tmp_path / "log.parquet")
    return path


def run(*arguments):
    return CliRunner().invoke(main, ["visits", *map(str, arguments)])


def test_json_is_one_line_on_standard_output(log):
    result = run(log, "--timezone", "America/New_York", "--json")
    assert json.loads(result.stdout) == {
        "records": 5,
        "visits": 4,
        "users": 4,
        "first": "2023-11-14T17:13:20.250000-05:00",
        "last": "2024-11-03T01:30:00-05:00",
        "dropped": {"unreadable": 1},
        "timezone": "America/New_York",
    }
    assert "record 5" in result.stderr
    assert "1 (unreadable)" in run(log).stdout


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_saved_visits_are_private_and_read_back_the_same(log, suffix):
    out = log.with_name(f"out.{suffix}")
    assert run(log, "--timezone", "America/New_York", "--out", out).exit_code == 0
    assert out.stat().st_mode & 0o077 == 0
    for zone in None, "Asia/Tokyo":
        saved, given = (
            read_visits(out, timezone=zone),
            read_visits(log, timezone=zone or "America/New_York"),
        )
        assert (saved.timezone, saved.table.rows()) == (given.timezone, given.table.rows())
        assert (saved.summary.first, saved.summary.last) == (
            given.summary.first,
            given.summary.last,
        )


def test_a_saved_csv_holds_no_formula(log):
    run(log, "--out", out := log.with_suffix(".csv"))
    with out.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failed_run_leaves_the_old_file(log, tmp_path, name):
    (bad := tmp_path / "bad.csv").write_text("time,host\n01/02/2024 9:00,a.example\n")
    (out := tmp_path / name).write_text("old")
    result = run(log, bad, "--out", out)
    assert (result.exit_code, out.read_text()) == (2, "old")
    assert "--date-order" in result.stderr
    assert set(tmp_path.iterdir()) == {log, bad, out}


def test_a_log_is_never_replaced_by_its_own_visits(log):
    before = log.read_bytes()
    assert run(log.parent, "--out", log).exit_code == 2
    assert log.read_bytes() == before


def test_a_file_cannot_steer_the_terminal(tmp_path):
    (path := tmp_path / "u\x1b[2J.csv").write_text("time,host\n1700000000,a.example\n\x1b[2J,b\n")
    result = CliRunner().invoke(main, ["visits", str(path)], color=True)
    assert result.exit_code == 0
    assert "\x1b" not in result.output


def test_other_commands_report_drops_and_refuse_a_log_with_no_visits(log, tmp_path):
    @click.command()
    @log_options
    def count(logs):
        click.echo(logs.read().table.height)

    result = CliRunner().invoke(count, [str(log)])
    assert result.stdout == "4\n"
    assert "Kept 4 of 5 records; dropped 1 (unreadable)." in result.stderr
    (path := tmp_path / "none.csv").write_text("time,url\n1700000000,about:blank\n")
    error = CliRunner().invoke(count, [str(path)]).exception
    assert isinstance(error, InputError)
    assert "1 (not web)" in str(error)


def test_user_selects_and_only_a_new_name_goes_to_files_that_name_nobody(log, tmp_path):
    for name, host in ("u5", "a"), ("u6", "b"):
        (tmp_path / f"{name}.csv").write_text(f"time,host\n1700000000,{host}.example\n")
    for user, hosts in ("u2", ["b"]), ("u5", ["a"]), ("new", ["a", "b"]):
        visits = read_visits(tmp_path, user=user, columns=["user", "host"])
        assert visits.table.rows() == [(user, f"{host}.example") for host in hosts]
        assert visits.summary.dropped == {"other_user": 6 - len(hosts), "unreadable": 1}
    result = run(log, "--user", "u9")
    assert result.exit_code == 2
    assert "no user 'u9'; its users include" in result.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, nearveil.cli; print(sorted({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.strip() == b"[]"

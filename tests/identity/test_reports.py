import csv
import json
import os
import shutil
import stat
import subprocess
from html.parser import HTMLParser

import polars as pl
import pytest
from click.testing import CliRunner

from nearveil.cli import main
from nearveil.identity.synthetic import generate_visits

NAMES = ["<script>document.title='ran'</script>", "=1+1", "$a^$ & [bold]\x1b[2J", "山田", "007"]
OPTIONS = {"evaluate": ["--hashes", 100, "-L", 2], "audit": ["--per", "3,30,99999"]}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


class Contents(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    renamed = pl.col("user").replace([f"u{n:06}" for n in range(1, 6)], NAMES)
    generate_visits(5, 14).with_columns(renamed).write_csv(path)
    return path


@pytest.fixture(scope="module", params=list(OPTIONS))
def saved(request, log, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    files = {"--report": "page.html", "--csv": "results.csv", "--user-csv": "users.csv"}
    flags = [part for flag, name in files.items() for part in (flag, folder / name)]
    result = run(request.param, log, *OPTIONS[request.param], *flags, "--json")
    assert result.exit_code == 0, result.output
    return folder, json.loads(result.stdout, parse_constant=pytest.fail)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_files_are_private_and_agree(saved):
    folder, printed = saved
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600] * 3
    rates = [record["top1"] for record in printed["results"]]
    assert [float(row["top1"]) for row in read_csv(folder / "results.csv")] == rates
    page = (folder / "page.html").read_text()
    assert all(f"{100 * rate:.1f}".removesuffix(".0") in page for rate in rates)
    assert "no proof about a person" in page


def test_the_page_is_self_contained_and_names_stay_text(saved):
    page = Contents((saved[0] / "page.html").read_text())
    sources = [
        value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")
    ]
    assert sources
    assert all(source.startswith("data:image/svg+xml") for source in sources)
    assert "script" not in dict(page.tags)
    assert {NAMES[0], "山田", "007"} <= set(page.texts)
    assert "\x1b" not in "".join(page.texts)


def test_a_name_is_no_formula_in_a_spreadsheet(saved):
    names = {row["user"] for row in read_csv(saved[0] / "users.csv")}
    assert names == {*NAMES, "'=1+1"} - {"=1+1"}


def test_a_browser_draws_every_plot(saved, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    # The page allows no script, so a page around it looks inside.
    (tmp_path / "around.html").write_text(
        f'<iframe src="{(saved[0] / "page.html").as_uri()}" '
        'onload="const page = this.contentDocument;'
        "document.title = [page.title, ...[...page.images].map(i => i.naturalWidth)].join('|')\">"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [
        chromium,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    shown = subprocess.run(
        [*command, (tmp_path / "around.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    title, *widths = Contents(shown.stdout).texts[0].split("|")
    assert "dentifi" in title
    assert widths
    assert all(int(width) > 500 for width in widths)


def test_evaluate_prints_the_papers_tables(log):
    result = run("evaluate", log, "--method", "bins", "--per", "day", "--miss-rate", 0.1)
    for text in (
        "Identification, one day",
        "Bins by vote",
        "EER %",
        "EER score",
        "FAR score",
        "true noise",
    ):
        assert text in result.stdout
    assert "Templates" not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_audit_prints_its_finding_and_what_it_skipped(log):
    result = run("audit", log, "--per", "10,99999", "--split", "2024-01-10")
    assert "from 2024-01-10" in result.stdout
    assert "From 10 visits, a user is picked out of 5" in result.stdout
    assert "too few later visits for probes of 99,999 visits" in result.stderr


@pytest.mark.parametrize("command", list(OPTIONS))
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "page.pdf"], "end its name with .html"),
        (["--csv", "no/such/folder.csv"], "does not exist; create it first"),
        (["--csv", "a.csv", "--user-csv", "./a.csv"], "the same file"),
        (["--split", "tuesday"], "YYYY-MM-DD"),
        (["--per", "0"], "not all, day or a number"),
        (["--split", "1999-01-01"], "both sides"),
    ],
)
def test_bad_flags_are_refused(log, command, flags, message):
    result = run(command, log, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_results_never_replace_the_log(log):
    before = log.read_bytes()
    assert "one of the files being read" in run("audit", log.parent, "--csv", log).stderr
    assert log.read_bytes() == before

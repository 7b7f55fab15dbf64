import csv
import json
import re
import shutil
import stat
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil.cli import main
from nearveil.identity.evaluation import evaluate, measure
from nearveil.identity.gallery.results import Timeline
from nearveil.identity.monitor.incidents import StoredIncident
from nearveil.identity.synthetic import generate_visits
from nearveil.reports.evaluation import finding
from nearveil.reports.incidents import write_incidents
from nearveil.reports.page import HtmlPage
from nearveil.reports.tables import ResultTable

NAMES = ["<script>document.title='ran'</script>", "=1+1", "$a^$ & [bold]\x1b[2J", "山田", "007"]
OPTIONS = {"evaluate": ["--hashes", 100, "-L", 2], "audit": ["--per", "3,30,all,99999"]}
# Returns each piece of text that is under 11 px, is off the screen, spills out of its table cell,
# or has less than WCAG's contrast of 4.5 against the page.
ILLEGIBLE = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).reduce(
    (sum, part, at) => sum + [.2126, .7152, .0722][at] * ((part / 255 + .055) / 1.055) ** 2.4, .05)
  const ground = light(getComputedStyle(document.body).backgroundColor), faults = []
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)
  for (let text; text = texts.nextNode();) {
    const range = new Range(), style = getComputedStyle(text.parentNode)
    range.selectNode(text)
    const box = range.getBoundingClientRect(), ink = light(style.color)
    const room = (text.parentNode.closest('td, th') ?? document.documentElement)
      .getBoundingClientRect()
    if (box.width && (parseFloat(style.fontSize) < 11 || Math.max(ink / ground, ground / ink) < 4.5
      || box.left < room.left - 1 || box.right > Math.min(room.right, innerWidth) + 1))
      faults.push(text.data)
  }
  return {faults, isDark: ground < .5, width: document.documentElement.scrollWidth}
}"""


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


@pytest.fixture(scope="module")
def runs(log, tmp_path_factory):
    """The folder of files that each command saved, and the JSON that it printed."""
    found = {}
    for command, options in OPTIONS.items():
        folder = tmp_path_factory.mktemp(command)
        files = {"--report": "page.html", "--csv": "results.csv", "--user-csv": "users.csv"}
        flags = [part for flag, name in files.items() for part in (flag, folder / name)]
        result = run(command, log, *options, *flags, "--json")
        assert result.exit_code == 0, result.output
        found[command] = folder, json.loads(result.stdout, parse_constant=pytest.fail)
    return found


@pytest.fixture(params=list(OPTIONS))
def saved(request, runs):
    return runs[request.param]


def prose(text):
    return " ".join(text.split())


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
    assert "no proof about a person" in page and "as a mean over users" in page
    assert printed["sampled_from"] is None and "sample of" not in page


def test_the_page_is_self_contained_and_names_stay_text(saved):
    page = Contents((saved[0] / "page.html").read_text())
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & set(attributes)]
    assert "script" not in dict(page.tags)
    assert {NAMES[0], "山田", "007"} <= set(page.texts)
    assert "\x1b" not in "".join(page.texts)


def test_a_name_is_no_formula_in_a_spreadsheet(saved):
    names = {row["user"] for row in read_csv(saved[0] / "users.csv")}
    assert names == {*NAMES, "'=1+1"} - {"=1+1"}


def test_every_page_is_legible_on_a_phone_in_light_and_dark(runs, log, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    week, incidents, tables = (tmp_path / f"{name}.html" for name in ("week", "open", "tables"))
    run("profile", log, "--out", week)
    stored = StoredIncident(
        0, 9, 10**6, 9, 9, "medium", ["new hosts: " + "x" * 99], [], [], [], None
    )
    day = ["1970-01-01"], [[1_234] * 24], [[True] * 24], [[0.5] * 24] * 7
    write_incidents([Timeline(stored.shown("w" * 99, "Asia/Kolkata"), *day)], incidents)
    assert "Not all of the incident" in incidents.read_text()
    page = HtmlPage("Tables of every width", "")
    for columns in range(1, 7):
        for cell in "9", "88.8 (88.8-88.8)", "1,234,567.89 USD":
            header = ["Name", *["Impressions" if columns % 2 else "Top-1 %"] * columns]
            page.table(ResultTable("A table", header, [["w" * 99, *[cell] * columns]]))
    page.save(tables)
    paths = week, incidents, tables, *(folder / "page.html" for folder, _ in runs.values())
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    with playwright.sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium, args=offline).new_page()
        for path in paths:
            tab.goto(path.as_uri())
            for width, scheme in (375, "dark"), (800, "light"), (1280, "light"):
                tab.set_viewport_size({"width": width, "height": 800})
                tab.emulate_media(color_scheme=scheme)
                expected = {"faults": [], "isDark": scheme == "dark", "width": width}
                assert tab.evaluate(ILLEGIBLE) == expected, path


def test_the_picture_of_a_week_is_legible_on_a_phone(log, tmp_path):
    run("profile", log, "--out", tmp_path / "week.svg")
    picture = ElementTree.parse(tmp_path / "week.svg").getroot()
    sizes = re.findall(r"font[^;]*?([\d.]+)px", (tmp_path / "week.svg").read_text())
    assert min(map(float, sizes)) * 375 / float(picture.get("viewBox").split()[2]) >= 11


def test_evaluate_prints_its_tables_and_explains_their_terms(log):
    result = run("evaluate", log, "--method", "bins", "--per", "day", "--hashes", 7, "-L", 3)
    for text in (
        "Top-1 %, mean over users Method One day Bins by vote",
        "Equal error rate %",
        "Threshold for the equal error rate (and for at most 1% false accepts)",
        "3 rounds (L), with 7 hashes in each (k) and buckets 10 wide (w)",
        "bits that were 1 (true noise)",
    ):
        assert text in prose(result.stdout)
    assert "probe" not in result.stdout.lower()
    assert max(map(len, result.stdout.splitlines())) <= 80


@pytest.mark.parametrize("command", [["audit"], ["evaluate", "--method", "nearest"]])
def test_a_sample_is_named_in_the_headline(log, command, tmp_path):
    flags = "--users", 3, "--per", "10,99999", "--split", "2024-01-10"
    result = run(*command, log, *flags, "--report", tmp_path / "page.html")
    page = Contents((tmp_path / "page.html").read_text())
    for text in result.stdout, " ".join(page.texts):
        assert "(a sample of 3 of the log's 5 users)" in text.strip().splitlines()[0]
        assert "The whole log will score lower" in prose(text)
        assert "picks that user out of 3 " in prose(text) and "from 2024-01-10 on" in text
    assert "enough later visits for a test of 99,999 visits" in result.stderr


@pytest.mark.parametrize(
    ("hits", "verdict"),
    [
        ((1, 12), "Mode Closest Hash is the best method, 91.7 points ahead of Nearest neighbour"),
        ((12, 4), "Nearest neighbour is the best .* beyond the noise.* once in (20|100) times"),
        ((9, 6), "Nearest neighbour scores highest, 25.0 points .* within the noise"),
        ((6, 6), "No method is best"),
    ],
)
def test_the_best_method_is_named_only_if_its_lead_is_beyond_the_noise(two_methods, hits, verdict):
    results = []
    for result, count in zip(two_methods.results, hits, strict=True):
        scores = np.diag(np.where(np.arange(12) < count, 1.0, -1))
        results.append(replace(result, measures=measure(scores, np.arange(12))))
    assert re.search(verdict, finding(replace(two_methods, results=results))[-1])


@pytest.fixture(scope="module")
def two_methods():
    options = {"methods": ["nearest", "mch"], "probes": ["all"], "hashing": {"n_hashes": 1}}
    return evaluate(generate_visits(12, 14), **options)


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
def test_bad_flags_are_refused(log, flags, message):
    result = run("evaluate", log, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_results_never_replace_the_log(log):
    before = log.read_bytes()
    assert "one of the files being read" in run("audit", log.parent, "--csv", log).stderr
    assert log.read_bytes() == before

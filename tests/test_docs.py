"""Runs the `sh` and `python` blocks of every page, in order, as a reader would.

A guide starts in an empty folder, and a `text` block right after one of its blocks must match
what that block printed. The other pages start with a few sample files and a running broker.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Index
from nearveil.cli import main
from nearveil.identity.synthetic import generate_visits
from nearveil.web.app import create_app
from nearveil.web.server import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$(?:\s*^```text\n(.*?)^```$)?", re.M | re.S)
COMMAND = re.compile(r"^[^\n]*<<'EOF'\n.*?^EOF$|^[^\n]+", re.M | re.S)
GUIDES = [page for page in PAGES if page.name.startswith("guide-")]
MANUAL = [page for page in PAGES if page not in GUIDES and BLOCK.search(page.read_text())]
# CI itself installs and tests, the demo's site has its own tests, and servers end with their test.
NOT_HERE = re.compile(r"python3 -m venv|scripts/test|nearveil demo --web|kill ")
BROKER = "http://127.0.0.1:8400"
# These are started on free ports, which then stand for their usual ones.
SERVERS = {
    "nearveil serve": BROKER,
    "nearveil ledger serve": "http://127.0.0.1:8410",
    "nearveil relay": "http://127.0.0.1:8420",
}
TITLES = ["Best waterproof hiking boots", "Which tent for a wet weekend", "How to bake sourdough"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    (folder / "products.csv").write_bytes((files("nearveil.demo") / "ads.csv").read_bytes())
    Index.build(folder / "products.csv").save(folder / "products.nv")
    pl.DataFrame(
        {
            "time": [f"2024-03-0{day} 20:00" for day in (1, 2, 3)],
            "url": [f"https://magazine.example.com/{number}" for number in range(3)],
            "title": TITLES,
        }
    ).write_csv(folder / "history.csv")
    log, is_early = generate_visits(users=12, days=22), pl.col("time") < datetime(2024, 1, 22)
    squid = pl.format(
        "{}.000 12 10.0.0.1 TCP_MISS/200 900 GET http://{}/ {} HIER_DIRECT/10.0.0.2 text/html",
        *(pl.col("time").dt.epoch("s"), "host", "user"),
    )
    for name, kept in ("march.log", is_early), ("today.log", ~is_early):
        (folder / name).write_text("\n".join(log.filter(kept).select(squid).to_series()) + "\n")
    return folder


@pytest.fixture(scope="module")
def url(samples):
    with serving(create_app(Broker(Index.open(samples / "products.nv")))) as url:
        yield url


class Reader:
    """Runs a page's blocks in the current folder, and returns what each one prints."""

    def __init__(self, request, urls):
        self.request, self.urls, self.names = request, urls, {}

    def on_free_ports(self, text):
        return re.sub(r"http://127\.0\.0\.1:\d+", lambda url: self.urls.get(url[0], url[0]), text)

    def run(self, language, code):
        if language == "sh":
            return "".join(map(self.run_command, COMMAND.findall(code.replace("\\\n", " "))))
        with redirect_stdout(io.StringIO()) as printed:
            exec(self.on_free_ports(code), self.names)
        return printed.getvalue()

    def run_command(self, line):
        line = self.on_free_ports(line)
        if NOT_HERE.match(line):
            return ""
        if line.endswith("&") and (server := next(filter(line.startswith, SERVERS), None)):
            return "" if SERVERS[server] in self.urls else self.start(line, SERVERS[server])
        if line.startswith("nearveil ") and not re.search(r"[|>$;&*]", line):
            # Running in this process saves the start of Python.
            result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
            assert result.exit_code == 0, f"{line}\n{result.output}{result.exception!r}"
            return result.output
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", line],
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}"
        return done.stdout

    def start(self, line, usual_url):
        command = [sys.executable, "-m", *shlex.split(line.removesuffix("&")), "--port", "0"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.request.addfinalizer(lambda: (server.kill(), server.communicate()))
        ready = re.search(r" at (http\S+)$", said := server.stderr.readline())
        assert ready, said
        self.urls[usual_url] = ready[1]
        return said


def blocks_of(page, request, monkeypatch):
    if "nearveil slot" in page.read_text():
        request.getfixturevalue("slot_folder")  # skips without Pyodide
        monkeypatch.setenv("NEARVEIL_CACHE", str(request.getfixturevalue("lasting_cache")))
    return BLOCK.findall(page.read_text())


def check_printed(quoted, printed):
    """Each quoted line must be a line of the output, in order. An ellipsis stands for anything."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in quoted.splitlines())):
        pattern = re.compile(".*".join(map(re.escape, line.split("…"))))
        assert any(map(pattern.fullmatch, lines)), f"{line!r} is not in:\n{printed}"


@pytest.mark.parametrize("page", MANUAL, ids=lambda p: p.name)
def test_the_examples_run(page, samples, url, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "reader"))
    reader = Reader(request, {BROKER: url})
    for language, code, _ in blocks_of(page, request, monkeypatch):
        reader.run(language, code)


@pytest.mark.parametrize("page", GUIDES, ids=lambda p: p.name)
def test_a_guide_prints_what_it_shows(page, tmp_path, monkeypatch, request):
    (tmp_path / "reader").mkdir()
    monkeypatch.chdir(tmp_path / "reader")
    reader = Reader(request, {})
    for language, code, quoted in blocks_of(page, request, monkeypatch):
        printed = reader.run(language, code)
        check_printed(reader.on_free_ports(quoted), printed)


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("benchmarks/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

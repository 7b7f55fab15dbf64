"""Runs the `sh` and `python` blocks of every page, in order, as a reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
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
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Setting up and testing are what CI itself does, and the broker is already running.
NOT_HERE = re.compile(r"python3 -m venv|scripts/test|nearveil serve .*&$|nearveil demo --web")
# These are started on free ports, which then stand for their usual ones.
SERVERS = {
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


def start_server(line, request):
    command = [sys.executable, "-m", *shlex.split(line.removesuffix("&")), "--port", "0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    request.addfinalizer(lambda: (server.kill(), server.communicate()))
    ready = re.search(r" at (http\S+)$", said := server.stderr.readline())
    assert ready, said
    return ready[1]


def run_line(line):
    if line.startswith("nearveil ") and not re.search(r"[|>$]", line):
        result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])  # spares a start
        assert result.exit_code == 0, f"{line}\n{result.output}{result.exception!r}"
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", line], check=True, env=os.environ | {"PATH": path}
        )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, samples, url, tmp_path, monkeypatch, request):
    if "nearveil slot" in page.read_text():
        request.getfixturevalue("slot_folder")  # skips without Pyodide
        monkeypatch.setenv("NEARVEIL_CACHE", str(request.getfixturevalue("lasting_cache")))
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "reader"))
    names, urls = {}, {"http://127.0.0.1:8400": url}
    for language, text in BLOCK.findall(page.read_text()):
        code = re.sub(r"http://127\.0\.0\.1:\d+", lambda usual: urls.get(usual[0], usual[0]), text)
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if server := next(filter(line.startswith, SERVERS), None):
                urls[SERVERS[server]] = start_server(line, request)
            elif line and not NOT_HERE.match(line):
                run_line(line)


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

"""`nearveil slot`, and the downloads behind it."""

import ast
import hashlib
import html
import io
import json
import lzma
import re
import tempfile
import time

import pytest
import urllib3
from click.testing import CliRunner
from starlette.responses import Response

from nearveil import AdClient, NearveilError
from nearveil.advertising.slot import bundle, downloads, modules, webassembly
from nearveil.advertising.slot.runtime import digest
from nearveil.cli import main
from nearveil.core.work import silent
from nearveil.web import server

pytestmark = pytest.mark.xdist_group("browser")  # so that one worker writes the files


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def cached(slot_folder, lasting_cache, monkeypatch):
    monkeypatch.setenv("NEARVEIL_CACHE", str(lasting_cache))
    monkeypatch.delattr(downloads, "urlopen")


def test_the_command_writes_the_same_files_again_offline(slot_folder, cached, tmp_path):
    (out := tmp_path / "ads").mkdir()
    (out / "mine.txt").write_text("kept")
    result = run("slot", "--out", out)
    assert '<script async src="/ads/slot.js"></script>' in result.stdout
    assert contents(out) == contents(slot_folder) | {"mine.txt": b"kept"}
    assert run("slot", "--out", out / "mine.txt").exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "home_page", "script"),
    [
        ("public/assets/nearveil", "index.html", "/assets/nearveil/slot.js"),
        ("blog/public/js/nearveil/", None, "/js/nearveil/slot.js"),
        ("../var/www/html/js/ads", None, "/js/ads/slot.js"),
        ("static/js/nearveil", None, "/js/nearveil/slot.js"),
        ("assets/nearveil", "index.html", "/assets/nearveil/slot.js"),
        ("sites/a/js/ads", "sites/a/index.html", "/js/ads/slot.js"),
        ("public", None, "/slot.js"),
        ("static/café --root .", None, "/static/caf%C3%A9/slot.js"),
        ("static/ads --root public", None, None),
    ],
)
def test_the_script_is_named_from_the_sites_root(
    arguments, home_page, script, tmp_path, monkeypatch
):
    monkeypatch.setattr(bundle, "write_slot", lambda *_, **__: [])
    (tmp_path / "project/sites/a").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    if home_page:
        (tmp_path / "project" / home_page).touch()
    result = run("slot", "--out", *arguments.split())
    assert re.findall('src="(.*?)"', result.stdout) == ([script] if script else [])
    assert result.exit_code == (0 if script else 2)


def test_folders_are_named_by_their_contents_and_carry_licences(slot_folder):
    client, runtime = sorted(path for path in slot_folder.iterdir() if path.is_dir())
    assert client.name == f"client-{digest(contents(client))}"
    assert runtime.name == f"runtime-{digest(contents(runtime))}"
    licences = (runtime / "LICENSES.txt").read_text()
    for name in "Mozilla Public", "PYTHON SOFTWARE", "NumPy Developers", "Jim Crist", "Skokan":
        assert name in licences
    listing = lzma.decompress((client / "nearveil.xz").read_bytes()).partition(b"\n")[0]
    names = dict(json.loads(listing))
    assert "nearveil/lattice/query.py" in names
    assert "nearveil/search/broker.py" not in names


def test_the_browser_has_every_module_that_the_client_may_use_on_any_route():
    built_in = {"abc", "io", "itertools", "math", "sys", "time", "unicodedata", "zlib"}
    shipped = {name.partition("/")[0] for name in modules._STANDARD} | built_in
    left_out = "|".join(["linalg(?!.norm)", *modules._UNUSED_NUMPY])  # and so no LAPACK
    lacking = set()
    for name, code in modules.imported_by("nearveil.ads.browser").items():
        imported = {one.partition(".")[0] for one in modules._imports(ast.parse(code))}
        parts = re.findall(rf"(?<!')\b(?:np|numpy)\.({left_out})\b", code.decode())
        missing = {*parts, *imported} - shipped - {"msgspec", "nearveil", "numpy"}
        lacking |= {(name.split("/")[1], module) for module in missing}
    # The slot fetches numpy.random for a route that hashes, and only scikit-learn asks for itself.
    assert lacking == {("hashing", "random"), ("hashing", "sklearn")}


def test_nothing_that_is_shipped_needs_the_blanked_tables(slot_folder):
    assert downloads.PYODIDE.name == webassembly.TABLES_FOUND_IN
    for archive in slot_folder.glob("*/*.xz"):
        listing, _, rest = lzma.decompress(archive.read_bytes()).partition(b"\n")
        stream = io.BytesIO(rest)
        files = {name: stream.read(size) for name, size in json.loads(listing)}
        by_name = re.compile(rb"\\N\{[A-Z]|unicodedata\.(name|lookup)\(")
        sources = {name: code for name, code in files.items() if name.endswith(".py")}
        # The parser of regular expressions looks up a name only for a pattern that has one.
        assert {name for name in sources if by_name.search(sources[name])} <= {"re/_parser.py"}


def test_a_download_is_used_only_if_it_has_its_hash(slot_folder, lasting_cache, tmp_path):
    wheel = (lasting_cache / "slot" / downloads.MSGSPEC.name).read_bytes()
    with server.serving(Response(wheel)) as url:
        with pytest.raises(NearveilError, match="not the file that this release pins"):
            downloads.Pin(f"{url}/a.whl", hashlib.sha256().hexdigest()).files(tmp_path, silent)
        assert not (tmp_path / "a.whl").exists()
        (tmp_path / "a.whl").write_bytes(wheel[:-1])
        pin = downloads.Pin(f"{url}/a.whl", downloads.MSGSPEC.sha256)
        for cache in tmp_path, tmp_path / "a.whl" / "unwritable", None:
            assert "msgspec/__init__.py" in pin.files(cache, silent)
    assert (tmp_path / "a.whl").read_bytes() == wheel
    with (
        server.serving(Response(status_code=404)) as url,
        pytest.raises(downloads.UnreachableError, match=r"save that file as .*b\.whl"),
    ):
        downloads.Pin(f"{url}/b.whl", pin.sha256).files(tmp_path, silent)


def test_the_demo_runs_every_party_and_leaves_no_files(cached, tmp_path, monkeypatch):
    def count_six_reports(url, broker):
        with AdClient(broker, relay=f"{url}/relay") as client:
            ads = client.ads(3)
            client.clicked(ads[0])
            for _ in range(600):
                counts = urllib3.request("GET", f"{url}/counts").json()
                if counts["rows"][-1][1] and not counts["isSending"]:
                    break
                time.sleep(0.05)
            assert counts["rows"][0][:3] == [ads[0].hit.record["title"], 1, 1]
            assert counts["rows"][-1][:3] == ["Total", 3, 1]
            client.ads(2)
        assert len(urllib3.request("GET", f"{url}/counts").json()["waiting"]) == 2
        assert ads[0].hit.record["title"] in get_text(f"{url}/report")
        assert ads[0].hit.record["link"].startswith("http://localhost:")
        assert f"<h1>{ads[0].hit.record['title']}</h1>" in get_text(ads[0].hit.record["link"])

    def get_text(url):
        return html.unescape(urllib3.request("GET", url).data.decode())

    def look(site, host, port, ready):
        with server.serving(site) as url:
            ready(url)
            page = get_text(f"{url}/three-chords")
            broker = re.search(r'<nearveil-slot broker="(.*?)" relay="/relay"', page)[1]
            assert (host, port) == ("127.0.0.1", 8401)
            assert broker != url
            assert urllib3.request("GET", f"{broker}/healthz").status == 200
            assert urllib3.request("GET", f"{broker}/nearveil/slot.js").status == 404
            assert urllib3.request("GET", f"{url}/nearveil/slot.js").status == 200
            count_six_reports(url, broker)
            assert list(tmp_path.glob("nearveil-demo-*"))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(server, "serve", look)
    assert "Open http://127.0.0.1:" in run("demo", "--web").stdout
    assert not list(tmp_path.glob("nearveil-demo-*"))
    assert run("demo", "--port", 0).exit_code == 2

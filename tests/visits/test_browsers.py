import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime

import pytest

from nearveil import InputError, read_visits
from nearveil.visits import scan_visits

NOON = int(datetime(2024, 5, 6, 12, tzinfo=UTC).timestamp())
CHROME_NOON = (NOON + 11_644_473_600) * 10**6
PAGE = 0x30000000
CHROME = """
CREATE TABLE urls (id INTEGER PRIMARY KEY, url, title, last_visit_time);
CREATE TABLE visits (id INTEGER PRIMARY KEY, url, visit_time, transition);
INSERT INTO urls VALUES (1, 'https://News.example:8443/a?q=secret', 'News', 0),
                        (2, 'chrome://settings/', '', 0);
"""
FIREFOX = """
CREATE TABLE moz_places (id INTEGER PRIMARY KEY, url, title);
CREATE TABLE moz_historyvisits (
    id INTEGER PRIMARY KEY, from_visit, place_id, visit_date, visit_type);
INSERT INTO moz_places VALUES (1, 'http://old.example/', NULL), (2, 'https://new.example/', 'New');
"""
SAFARI = """
PRAGMA journal_mode = WAL;
CREATE TABLE history_items (id INTEGER PRIMARY KEY, url);
CREATE TABLE history_visits (
    id INTEGER PRIMARY KEY, history_item, visit_time, title, redirect_destination, origin);
INSERT INTO history_items VALUES (1, 'https://a.example/');
INSERT INTO history_visits VALUES (1, 1, 736689600.25, 'A', NULL, 0), (2, 1, 736689601, 'A', 1, 0),
                                  (3, 1, 736689602, 'A', NULL, 1);
"""


def database(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def chrome(path, visits=((1, CHROME_NOON, PAGE),), more=""):
    rows = ", ".join(f"(NULL, {url}, {time}, {kind})" for url, time, kind in visits)
    return database(path, f"{CHROME} INSERT INTO visits VALUES {rows}; {more}")


def firefox(path, rows=f"(1, 0, 2, {NOON}000000, 1)", more=""):
    return database(path, f"{FIREFOX} INSERT INTO moz_historyvisits VALUES {rows}; {more}")


def test_repeat_visits_to_one_url_are_all_kept(tmp_path):
    visits = [(1, CHROME_NOON + hours * 3600 * 10**6, PAGE) for hours in (9, -3, 1)]
    table = read_visits(chrome(tmp_path / "u1.History", visits), timezone="UTC").table
    assert table["time"].dt.hour().to_list() == [9, 13, 21]
    assert table.drop("time").row(0) == ("u1", "news.example", "/a", "News", None)


def test_chrome_counts_from_1601(tmp_path):
    path = chrome(tmp_path / "History", [(1, 13193151310368000, PAGE)])
    assert read_visits(path, timezone="UTC").table["time"][0].strftime("%Y-%m") == "2019-01"


def test_chrome_gives_a_reason_for_every_drop(tmp_path):
    server_redirect_end = 0xA0000000 - 2**32
    kinds = [PAGE, PAGE, PAGE, PAGE | 3, 0x10000000, server_redirect_end]
    visits = [*((1, CHROME_NOON, kind) for kind in kinds), (2, CHROME_NOON, PAGE), (9, 0, PAGE)]
    sources = "CREATE TABLE visit_source (id, source); INSERT INTO visit_source VALUES (2,0), (3,3)"
    path = chrome(tmp_path / "History", visits, sources)
    summary = read_visits(path).summary
    reasons = ["imported", "not_web", "redirect", "subframe", "synced", "unreadable"]
    assert (summary.visits, summary.dropped) == (2, dict.fromkeys(reasons, 1))
    assert any("(2); to keep them, give --include-synced" in note for note in summary.notes)
    assert read_visits(path, include_synced=True).summary.visits == 4


def test_firefox_is_known_by_its_tables_and_keeps_a_redirects_destination(tmp_path):
    time = NOON * 10**6
    rows = f"(1, 0, 1, {time}, 2), (2, 1, 2, {time}, 5), (3, 0, 2, {time}, 9), (4, 0, 2, {time}, 7)"
    visits = read_visits(firefox(tmp_path / "History", rows))
    assert visits.table["host"].to_list() == ["new.example"]
    assert visits.summary.dropped == {"download": 1, "redirect": 1, "reload": 1}


def test_android_firefox_counts_milliseconds(tmp_path):
    android = (
        "ALTER TABLE moz_historyvisits ADD is_local; UPDATE moz_historyvisits SET is_local = 2 - id"
    )
    rows = f"(1, NULL, 2, {NOON}000, 1), (2, NULL, 2, {NOON}000, 1)"
    summary = read_visits(firefox(tmp_path / "places.sqlite", rows, android)).summary
    assert (summary.first.timestamp(), summary.dropped) == (NOON, {"synced": 1})


def test_safari_reads_from_a_folder_that_cannot_be_written(tmp_path):
    path = database(tmp_path / "locked/History.db", SAFARI)
    path.parent.chmod(0o500)
    summary = read_visits(path).summary
    assert list(path.parent.iterdir()) == [path]
    path.parent.chmod(0o700)
    assert summary.first.timestamp() == NOON + 0.25
    assert summary.dropped == {"redirect": 1, "synced": 1}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_running_browser_is_read_whole_and_left_unchanged(tmp_path, scratch):
    path = chrome(tmp_path / "profile/History", [(1, CHROME_NOON, PAGE)] * 8)
    browser = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript('"
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; "
        "INSERT INTO visits SELECT NULL, url, visit_time, transition FROM visits'); "
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", browser, path], **pipes) as process:
        process.stdout.readline()
        before = {file: file.read_bytes() for file in path.parent.iterdir()}
        visits = read_visits(path).summary.visits
        after = {file: file.read_bytes() for file in path.parent.iterdir()}
        process.communicate(b"\n")
    assert len(before) == 2
    assert (visits, after, list(scratch.iterdir())) == (16, before, [])


def test_the_copy_is_private_and_goes_when_a_read_is_abandoned(tmp_path, scratch, monkeypatch):
    monkeypatch.setattr("nearveil.visits.formats.browsers.BATCH_ROWS", 1)
    batches = iter(scan_visits(chrome(tmp_path / "History", [(1, CHROME_NOON, PAGE)] * 20)))
    next(batches)
    assert [folder.stat().st_mode & 0o077 for folder in scratch.iterdir()] == [0]
    batches.close()
    assert not list(scratch.iterdir())


def test_damaged_and_foreign_databases_are_refused(tmp_path, scratch):
    whole = chrome(tmp_path / "whole", [(1, CHROME_NOON, PAGE)] * 400).read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="cut is a truncated or damaged history"):
        read_visits(tmp_path / "cut")
    with pytest.raises(
        InputError, match="Cookies is a SQLite database but not a browser's history"
    ):
        read_visits(database(tmp_path / "Cookies", "CREATE TABLE cookies (name)"))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["BrowserHistory.json", "History.json", "Chrome/Verlauf.json"])
@pytest.mark.parametrize("indent", [None, 2])
def test_takeout_is_one_person_under_any_name(tmp_path, name, indent):
    page = {"url": "https://a.example/", "time_usec": NOON * 10**6}
    rows = [
        page | {"client_id": "phone", "title": "A"},
        page | {"client_id": "laptop"},
        page | {"page_transition": "AUTO_SUBFRAME"},
        page | {"url": "chrome://newtab/"},
        {"url": "https://a.example/"},
    ]
    path = tmp_path / "u1" / name
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"Session": [{}] * 9, "Browser History": rows}, indent=indent))
    visits = read_visits(path, timezone="UTC")
    assert visits.table.select("user", "time").rows() == [("u1", datetime(2024, 5, 6, 12))] * 2
    assert visits.summary.dropped == {"not_web": 1, "subframe": 1, "unreadable": 1}


def test_safaris_export_keeps_only_a_redirects_destination(tmp_path):
    page = {"url": "https://new.example/", "time_usec": NOON * 10**6}
    rows = [page | {"url": "http://old.example/", "destination_url": page["url"]}, page]
    (tmp_path / "History.json").write_text(json.dumps({"metadata": {}, "history": rows}))
    visits = read_visits(tmp_path / "History.json")
    assert visits.table["host"].to_list() == ["new.example"]
    assert visits.summary.dropped == {"redirect": 1}


def test_histories_with_stock_names_stay_apart(tmp_path):
    for at, folder in enumerate(["u1/Default", "u1/Profile 1", "u2/.config/google-chrome/Default"]):
        chrome(tmp_path / folder / "History", [(1, CHROME_NOON + at, PAGE)])
    second = tmp_path / "u2/.config/google-chrome/Default/History"
    assert read_visits([tmp_path / "u1", second]).table["user"].to_list() == ["u1", "u1", "u2"]
    assert read_visits(second, user="u9").table["user"].to_list() == ["u9"]


def test_only_the_history_is_opened_in_a_profile_folder(tmp_path):
    chrome(tmp_path / "Default/History")
    database(tmp_path / "Default/Login Data", "CREATE TABLE logins (password)")
    (tmp_path / "Default/Preferences").write_text("{}")
    assert scan_visits(tmp_path / "Default").paths == [tmp_path / "Default/History"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [
        "XDG_CONFIG_HOME",
        "CHROME_CONFIG_HOME",
        "CHROME_USER_DATA_DIR",
        "APPDATA",
        "LOCALAPPDATA",
    ]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.parametrize(
    ("platform", "place"),
    [
        ("linux", ".config/google-chrome/Default/History"),
        ("linux", ".config/BraveSoftware/Brave-Browser/Profile 2/History"),
        ("linux", "snap/chromium/common/chromium/Default/History"),
        ("linux", ".var/app/com.microsoft.Edge/config/microsoft-edge/Default/History"),
        ("linux", ".mozilla/firefox/x/places.sqlite"),
        ("linux", ".config/mozilla/firefox/x/places.sqlite"),
        ("linux", "snap/firefox/common/.mozilla/firefox/x/places.sqlite"),
        ("linux", ".var/app/org.mozilla.firefox/.mozilla/firefox/x/places.sqlite"),
        ("darwin", "Library/Application Support/Google/Chrome/Default/History"),
        ("darwin", "Library/Application Support/Firefox/Profiles/x/places.sqlite"),
        ("darwin", "Library/Safari/History.db"),
        ("darwin", "Library/Containers/com.apple.Safari/Data/Library/Safari/Profiles/1/History.db"),
        ("win32", "AppData/Local/Microsoft/Edge/User Data/Default/History"),
        ("win32", "AppData/Roaming/Mozilla/Firefox/Profiles/x/places.sqlite"),
    ],
)
def test_own_browsers_are_found(home, monkeypatch, platform, place):
    monkeypatch.setattr("nearveil.visits.own_browsers.PLATFORM", platform)
    firefox(home / place)
    assert read_visits(my_browsers=True).table["user"].to_list() == ["me"]


def test_own_browsers_are_read_only_when_asked_and_an_unused_profile_is_passed_over(
    home, monkeypatch
):
    monkeypatch.setattr("nearveil.visits.own_browsers.PLATFORM", "linux")
    with pytest.raises(InputError, match="found no browser history"):
        read_visits(my_browsers=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "moved"))
    history = chrome(home / "moved/chromium/Default/History")
    shutil.copytree(history.parent, history.parent.with_name("Profile 1"))
    history.write_bytes(b"")
    with pytest.raises(InputError, match="nothing to read"):
        read_visits([])
    summary = read_visits(my_browsers=True, timezone="UTC").summary
    assert summary.visits == 1
    assert summary.notes[0].endswith("History (visits: 1)")
    assert "Profile 1" in summary.notes[0]
    assert summary.notes[1] == f"skipped: {history} is empty"

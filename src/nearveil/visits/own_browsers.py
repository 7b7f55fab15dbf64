"""Finds the histories of the current user's browsers on Linux, macOS and Windows."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from nearveil.core.home import expanded
from nearveil.errors import InputError

PLATFORM = sys.platform

# Each browser's folder on Linux, on macOS and on Windows.
_CHROMIUM = (
    ("google-chrome*", "Google/Chrome*", "Google/Chrome*/User Data"),
    ("chromium", "Chromium", "Chromium/User Data"),
    ("microsoft-edge*", "Microsoft Edge*", "Microsoft/Edge*/User Data"),
    ("BraveSoftware/Brave-*", "BraveSoftware/Brave-*", "BraveSoftware/Brave-*/User Data"),
    ("vivaldi*", "Vivaldi", "Vivaldi/User Data"),
    ("opera*", "com.operasoftware.Opera*", "Opera Software/Opera*"),
)
_HISTORIES = ("History", "*/History")
_FIREFOX = "*/places.sqlite"
_NOBODYS_PROFILES = ("System Profile", "Guest Profile")


def own_histories() -> list[Path]:
    """Return the path of every browser profile's history, even if it cannot be opened."""
    home = expanded("~")
    if not home.is_absolute():
        raise InputError(
            "this account has no home folder to find browsers in; "
            "set HOME, or give the history's path"
        )
    places = {"darwin": _macos, "win32": _windows}.get(PLATFORM, _linux)(home)
    found = {path for folder, pattern in places for path in _matches(folder, pattern)}
    return sorted(path for path in found if path.parent.name not in _NOBODYS_PROFILES)


def _matches(folder: Path, pattern: str) -> list[Path]:
    try:
        if folder.is_dir():  # A glob finds nothing, silently, in a folder that macOS protects.
            os.scandir(folder).close()
        return [path for path in folder.glob(pattern) if path.is_file()]
    except PermissionError:
        return [folder / pattern]


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _linux(home: Path) -> Iterator[tuple[Path, str]]:
    config = _folder("XDG_CONFIG_HOME", home / ".config")
    roots = [
        (config, ""),
        (_folder("CHROME_CONFIG_HOME", config), ""),
        (home, ".var/app/*/config/"),
        (home, "snap/*/common/"),
        (home, "snap/*/current/.config/"),
    ]
    for folder, inside in roots:
        yield folder, f"{inside}mozilla/firefox/{_FIREFOX}"
        for browser, _, _ in _CHROMIUM:
            yield from ((folder, f"{inside}{browser}/{history}") for history in _HISTORIES)
    if os.environ.get("CHROME_USER_DATA_DIR"):
        yield Path(os.environ["CHROME_USER_DATA_DIR"]), "*/History"
    for inside in ("", "snap/firefox/common/", ".var/app/*/"):
        yield home, f"{inside}.mozilla/firefox/{_FIREFOX}"
    yield home, f"snap/firefox/common/.config/mozilla/firefox/{_FIREFOX}"


def _macos(home: Path) -> Iterator[tuple[Path, str]]:
    support = home / "Library/Application Support"
    for _, browser, _ in _CHROMIUM:
        yield from ((support, f"{browser}/{history}") for history in _HISTORIES)
    yield support, f"Firefox/Profiles/{_FIREFOX}"
    yield home / "Library/Safari", "History.db"
    yield home / "Library/Containers/com.apple.Safari/Data/Library/Safari/Profiles", "*/History.db"


def _windows(home: Path) -> Iterator[tuple[Path, str]]:
    local = _folder("LOCALAPPDATA", home / "AppData/Local")
    roaming = _folder("APPDATA", home / "AppData/Roaming")
    for folder in local, roaming:
        for _, _, browser in _CHROMIUM:
            yield from ((folder, f"{browser}/{history}") for history in _HISTORIES)
    yield roaming, f"Mozilla/Firefox/Profiles/{_FIREFOX}"
    yield (
        local,
        f"Packages/Mozilla.Firefox_*/LocalCache/Roaming/Mozilla/Firefox/Profiles/{_FIREFOX}",
    )

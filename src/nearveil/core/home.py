"""The account's own folders. In a container they may be missing, read-only or shared."""

import os
import stat
import sys
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """Replace a leading `~` with the home folder. As in a shell, it stays if there is none."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises RuntimeError instead)


def cache_folder(name: str) -> Path | None:
    """Where to cache one kind of file, or None if the account has no home. It may not exist yet."""
    from platformdirs import user_cache_path

    if chosen := os.environ.get("NEARVEIL_CACHE"):
        return Path(chosen, name)
    try:
        return user_cache_path("nearveil", appauthor=False) / name
    except RuntimeError:
        return None


def is_guarded(folder: Path) -> bool:
    """Whether a folder exists and is safe to load code from, since no stranger can write to it.

    Whoever can write to a folder above it could put another in its place, so those count too,
    unless they are sticky, as /tmp is.
    """
    try:
        real = folder.resolve(strict=True)
        own, *above = (path.stat() for path in (real, *real.parents, *folder.absolute().parents))
    except OSError:
        return False
    if sys.platform == "win32":  # Modes say nothing there, and a user's folders are private.
        return True
    unsticky = [status for status in above if not status.st_mode & stat.S_ISVTX]
    return all(status.st_uid in (0, os.geteuid()) for status in (own, *above)) and not any(
        status.st_mode & stat.S_IWOTH for status in (own, *unsticky)
    )

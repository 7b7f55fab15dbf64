"""Keep a profile in a file that only its owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from nearveil.ads import stored
from nearveil.ads.profile import Profile
from nearveil.core.files import check_output, remove_drafts, replacing
from nearveil.core.home import expanded
from nearveil.errors import InputError


@contextmanager
def open_profile(path: str | os.PathLike[str], *, create: bool = True) -> Iterator[Profile]:
    """Yield the profile in a file, and save it if the block changes it and ends without error.

    The file is locked meanwhile, so that another process cannot overwrite a removal or a count.
    """
    file = _checked(path, must_exist=not create)
    with FileLock(_lock_of(file), mode=0o600):
        remove_drafts(file)  # a crash may have left titles in one
        before = _read(file)
        try:
            profile = Profile.from_bytes(before) if before else Profile()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        yield profile
        if (after := profile.to_bytes()) != before:
            with replacing(file, private=True) as draft:
                draft.write(after)


def erase_profile(path: str | os.PathLike[str]) -> None:
    """Delete a profile, even a damaged one, with any temporary file that a crash left."""
    file = _checked(path, must_exist=True)
    with FileLock(_lock_of(file), mode=0o600):
        remove_drafts(file)
        file.unlink(missing_ok=True)
    _lock_of(file).unlink(missing_ok=True)


def _checked(path: str | os.PathLike[str], must_exist: bool) -> Path:
    """Resolve the path, and refuse a file that is not a profile, so that it is never replaced."""
    file = expanded(path).resolve()
    if not file.exists():
        if must_exist:
            raise InputError(f"there is no profile {path}; `nearveil ads --profile` makes one")
        check_output(file)
    elif not file.is_file() or not stored.MAGIC.startswith(_read(file)[: len(stored.MAGIC)]):
        raise InputError(f"{path} is not a profile of interests; name another file")
    return file


def _read(file: Path) -> bytes:
    if not file.exists():
        return b""
    with file.open("rb") as stream:
        return stream.read(stored.PROFILE_BYTES + 1)


def _lock_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.lock")

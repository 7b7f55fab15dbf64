"""Checks output paths, and replaces files atomically, so that no reader sees half of one."""

import errno
import glob
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nearveil.errors import InputError

_ACL = "system.posix_acl_access"
_READ_BY_ALL = 0o444


class _AccessError(PermissionError):
    """Raised when replacing a file would change who can read it."""


def check_output(path: Path, suffixes: Sequence[str] = ()) -> None:
    """Refuse a path that cannot be written, or has the wrong suffix, before any long work."""
    if suffixes and path.suffix.lower() not in suffixes:
        *others, last = suffixes
        choice = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"cannot write {path}; end its name with {choice}")
    if not path.parent.is_dir():
        raise InputError(
            f"cannot write {path}: the folder {path.parent} does not exist; create it first"
        )
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder; give the name of a file")


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over a file that is being read, under any of its names."""
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is one of the files being read; give another path")


@contextmanager
def replacing(path: Path, *, private: bool = False, keep_group: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once the block has ended without error.

    It keeps the owner, group, mode and ACL of the file that it replaces. A private file keeps only
    the owner, who alone can read it. With `keep_group`, it also keeps the access that the old file
    gave to its group or through an ACL, unless that file was open to everyone.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    inherits = os.name == "posix" and path.is_file()
    mode = 0o600 if private or inherits else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if inherits:
                _inherit_access(file.fileno(), path, private, keep_group)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if isinstance(error, _AccessError) or error.filename not in (None, str(draft)):
            raise
        cause = f"{path} was not written ({error.strerror}); check the folder's room and rights"
        raise OSError(error.errno, cause) from error
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes when the file does, or None if the file cannot be reached."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def lock_beside(path: Path) -> Path:
    """Return the lock file for writers of `path`. Anyone who can read `path` can take the lock."""
    lock = path.with_name(f".{path.name}.lock")
    if os.name == "posix":
        with suppress(FileExistsError), lock.open("xb") as file:
            old = path.stat()
            _take_owners(file.fileno(), old)
            # With an ACL, or under another owner, the mode does not say who the readers are.
            new = os.fstat(file.fileno())
            is_alike = (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid) and not _acl(path)
            readers = old.st_mode & _READ_BY_ALL if is_alike else _READ_BY_ALL
            with suppress(PermissionError):  # a file system that has no modes
                os.fchmod(file.fileno(), 0o600 | readers | readers >> 1)
    return lock


def remove_drafts(path: Path) -> None:
    """Remove the temporary files that killed writers of `path` left. Hold its lock to call this."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        draft.unlink(missing_ok=True)


def _inherit_access(draft: int, path: Path, private: bool, keep_group: bool) -> None:
    old, acl = path.stat(), _acl(path)
    mode, folder = stat.S_IMODE(old.st_mode), path.parent.stat()
    is_shared = folder.st_mode & stat.S_ISVTX and folder.st_mode & stat.S_IWOTH
    if private and is_shared and old.st_uid not in (os.geteuid(), folder.st_uid):
        # Anyone can put a file in /tmp, and would then be handed what is written over it.
        raise _AccessError(
            errno.EPERM, f"{path} is another user's file in a public folder; name a new file"
        )
    _take_owners(draft, old)
    if private and not keep_group:
        return
    if private and mode & stat.S_IRWXO:
        mode, acl = mode & 0o600, None
    new = os.fstat(draft)
    if not _keeps_readers(old, new, mode, has_acl=bool(acl)):
        raise _AccessError(
            errno.EPERM,
            f"{path} was not replaced, since you cannot give the new file its owner and group "
            f"({old.st_uid}:{old.st_gid}), and so would change who can read it; "
            "run this as root, or as its owner and a member of its group",
        )
    if new.st_gid != old.st_gid:  # the new group gets no more than everyone has
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if acl:
        os.setxattr(draft, _ACL, acl)
    elif _acl(draft):  # from the folder's default
        os.removexattr(draft, _ACL)
    _set_mode(draft, mode)


def _take_owners(file: int, old: os.stat_result) -> None:
    """Give a new file the old one's group and owner, as far as this process is allowed to.

    Changing the group needs membership of it, and changing the owner needs root.
    """
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(file, owner, group)


def _keeps_readers(old: os.stat_result, new: os.stat_result, mode: int, has_acl: bool) -> bool:
    """Return whether the same people can read the file under its new owner and group."""
    by_group, by_others = bool(mode & stat.S_IRGRP), bool(mode & stat.S_IROTH)
    if new.st_gid != old.st_gid and (has_acl or by_group != by_others):
        return False
    if old.st_uid in (new.st_uid, 0) or (by_group and by_others):
        return True
    return by_group and not has_acl and _is_member(old.st_uid, new.st_gid)


def _is_member(user: int, group: int) -> bool:
    import pwd  # which Windows lacks

    try:
        entry = pwd.getpwuid(user)
    except KeyError:
        return False
    return group in os.getgrouplist(entry.pw_name, entry.pw_gid)


def _acl(file: Path | int) -> bytes | None:
    """Return a file's ACL, if it has one. Linux keeps it in an extended attribute."""
    try:
        return os.getxattr(file, _ACL) if hasattr(os, "getxattr") else None
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
        return None


def _set_mode(file: int, mode: int) -> None:
    """Set a file's mode, unless it has that mode already.

    A file system with one mode for all its files may refuse any call to change it.
    """
    if stat.S_IMODE(os.fstat(file).st_mode) != mode:
        os.fchmod(file, mode)

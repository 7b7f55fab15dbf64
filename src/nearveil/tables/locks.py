"""Read a file without cancelling this process's SQLite locks on it.

POSIX drops all of a process's locks on a file when the process closes any descriptor of it
(https://sqlite.org/howtocorrupt.html). A folder of logs may hold an open gallery, and a program may
have a browser history open. So, like SQLite, we delay closing our descriptors of a database.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

_DATABASE_STARTS = (b"SQLite format 3\0", b"")  # a database is empty until its first commit

_spares: dict[int, tuple[int, int]] = {}
"""The descriptors that wait to be closed or used again, each with its file's identity."""
_guard = threading.Lock()


def _forget_spares() -> None:
    """Close the spares in a forked child, which has no locks but shares each file's position."""
    global _guard
    _guard = threading.Lock()
    while _spares:
        os.close(_spares.popitem()[0])


if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_spares)


@contextmanager
def open_keeping_locks(path: Path) -> Iterator[BufferedReader]:
    """Open any file for reading. If it is a database that is in use, closing is delayed."""
    if os.name != "posix" or not path.is_file():
        with path.open("rb") as file:
            yield file
        return
    descriptor = _descriptor(path)
    try:
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(0)
            yield file
    finally:
        if os.pread(descriptor, 16, 0) in _DATABASE_STARTS:
            _close_once_unused(descriptor)
        else:
            os.close(descriptor)


def _descriptor(path: Path) -> int:
    wanted = _identity(path)
    with _guard:
        for descriptor, identity in _spares.items():
            if identity == wanted:
                del _spares[descriptor]
                return descriptor
    return os.open(path, os.O_RDONLY)


def _close_once_unused(descriptor: int) -> None:
    """Close this and every other spare whose file nothing else in the process has open."""
    with _guard:
        _spares[descriptor] = _identity(descriptor)
        in_use = set()
        for other in {*map(int, os.listdir("/dev/fd"))} - _spares.keys():  # noqa: PTH208
            with suppress(OSError):  # it was closed meanwhile
                in_use.add(_identity(other))
        for spare in [spare for spare, identity in _spares.items() if identity not in in_use]:
            del _spares[spare]
            os.close(spare)


def _identity(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116
    return status.st_dev, status.st_ino

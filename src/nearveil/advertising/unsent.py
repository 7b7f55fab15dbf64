"""Store the sealed reports that the relay did not accept, so that any process can resend them."""

import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nearveil.ads.reporting import REPORT_BYTES
from nearveil.core.files import replacing

MOST_PARCELS = 1_000
KEPT_SECONDS = 7 * 86_400
"""This is far shorter than a ledger's memory of nonces, so a resent report never counts twice."""


class Unsent:
    """A queue of *parcels*. Each holds one request's reports and the index version they are for.

    Two processes may send the same parcel, and the ledger counts it once. Where no file can be
    written, parcels are kept in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._in_memory: deque[tuple[str, bytes]] = deque(maxlen=MOST_PARCELS)

    def keep(self, version: str, reports: bytes) -> None:
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                name = f"{time.time_ns():020}-{secrets.token_hex(4)}.{version}"
                with replacing(self._folder / name, private=True) as file:
                    file.write(reports)
                _remove(self._files()[:-MOST_PARCELS])
                return
        self._in_memory.append((version, reports))

    @contextmanager
    def taking(self) -> Iterator[list[tuple[str, bytes]]]:
        """Yield the parcels, and forget them unless the block fails."""
        files, parcels = self._files(), list(self._in_memory)
        for path in files:
            with suppress(OSError):  # another process may have sent it
                reports, age = path.read_bytes(), time.time() - path.stat().st_mtime
                if age < KEPT_SECONDS and not len(reports) % REPORT_BYTES:
                    parcels.append((path.suffix[1:], reports))
        yield parcels
        self._in_memory.clear()
        _remove(files)

    def _files(self) -> list[Path]:
        """Return the parcels' files, oldest first."""
        with suppress(OSError):
            return sorted(self._folder.glob("[0-9]*")) if self._folder else []
        return []


def _remove(files: list[Path]) -> None:
    for path in files:
        with suppress(OSError):
            path.unlink()

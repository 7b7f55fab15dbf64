"""The third-party packages that the slot runs on. Each is pinned by hash and downloaded once."""

import hashlib
import io
import tarfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from nearveil.core.files import replacing
from nearveil.core.work import Progress
from nearveil.errors import NearveilError

Files = dict[str, bytes]
"""The contents of some files, keyed by their relative paths."""

_NPM = "https://registry.npmjs.org"
_PYPI = "https://files.pythonhosted.org/packages"
_ABI = "cp314-cp314-pyemscripten_2026_0_wasm32"
_LARGEST_BYTES = 16 << 20


class UnreachableError(NearveilError):
    """A pinned package cannot be downloaded."""


@dataclass(frozen=True)
class Pin:
    """The URL of an archive, and the hash that it must have."""

    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def files(self, cache: Path | None, progress: Progress) -> Files:
        """Return the archive's contents. It is downloaded unless the cache has an intact copy."""
        path, archive = cache / self.name if cache else None, None
        if path:
            with suppress(OSError):
                archive = path.read_bytes()
        if archive is None or not self._matches(archive):
            progress(step := f"Downloading {self.name.partition('-cp')[0]}", 0, 1)
            archive = self._download(path or Path("$NEARVEIL_CACHE", "slot", self.name))
            if path:
                with suppress(OSError), replacing(path) as file:
                    file.write(archive)
            progress(step, 1, 1)
        return unzip(archive) if self.name.endswith(".whl") else _untar(archive)

    def _matches(self, archive: bytes) -> bool:
        return hashlib.sha256(archive).hexdigest() == self.sha256

    def _download(self, path: Path) -> bytes:
        try:
            # This goes through the proxy that the environment names.
            with urlopen(self.url, timeout=30) as response:
                archive = response.read(_LARGEST_BYTES)
        except (OSError, HTTPException) as error:
            raise UnreachableError(
                f"cannot download {self.url} ({error}); go online, or save that file as {path}"
            ) from None
        if not self._matches(archive):
            raise NearveilError(
                f"{self.url} is not the file that this release pins, so it was not used; "
                "try again, or from another network"
            )
        return archive


# The wheels must be built for Pyodide's ABI, which its pyodide-lock.json names.
PYODIDE = Pin(
    f"{_NPM}/pyodide/-/pyodide-314.0.8.tgz",
    "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb",
)
NUMPY = Pin(
    f"{_PYPI}/03/bb/0b255999cbec85fd50dbfcbc231f2a4c2ad074e5684621e172ecb3740c42"
    f"/numpy-2.6.0-{_ABI}.whl",
    "25d2d483a1f15de63ea4a840f2ba0995bcf6e752a51394d67d3460632022a7fc",
)
MSGSPEC = Pin(
    f"{_PYPI}/fa/33/67509d508c2ba46e7ddf00237259e4164dcebabc4650930bc432ccf57946"
    f"/msgspec-0.23.0-{_ABI}.whl",
    "1836f50ad87e7c56600b648a1b75c3bbcce62835cb1f489435fc5fee8d068831",
)
XZ = Pin(
    f"{_NPM}/xz-decompress/-/xz-decompress-0.2.3.tgz",
    "b590b7ea774bd82e812d74c572d6c9fcd4abef4da752c974e8d335439f63e69c",
)
HPKE = Pin(
    f"{_NPM}/hpke/-/hpke-1.1.7.tgz",
    "85610c45d98d8f05950b2493f338c3dbbb218edaf0772d7c36f803bb37e85a5f",
)


def unzip(archive: bytes) -> Files:
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        return {name: members.read(name) for name in members.namelist() if name[-1] != "/"}


def _untar(archive: bytes) -> Files:
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        opened = ((member.name, members.extractfile(member)) for member in members)
        return {name.removeprefix("package/"): file.read() for name, file in opened if file}

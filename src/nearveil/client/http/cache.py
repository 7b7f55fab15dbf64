"""The disk cache of manifests. It keeps one for each broker, in a file named by its version."""

import hashlib
from contextlib import suppress

from nearveil.core.files import replacing
from nearveil.core.home import cache_folder
from nearveil.search.manifest import version_of


class ManifestCache:
    """A cache only saves a download, so trouble with the disk is never an error."""

    def __init__(self, url: str) -> None:
        self._folder = cache_folder(f"manifests/{hashlib.sha256(url.encode()).hexdigest()[:32]}")

    def load(self) -> bytes | None:
        if self._folder is None:
            return None
        with suppress(OSError):
            for path in self._folder.glob("*.manifest"):
                if version_of(manifest := path.read_bytes()) == path.stem:
                    return manifest
        return None

    def store(self, manifest: bytes) -> None:
        if self._folder is None:
            return
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for older in self._folder.glob("*.manifest"):
                older.unlink()
            with replacing(self._folder / f"{version_of(manifest)}.manifest", private=True) as file:
                file.write(manifest)

"""Describes an index from its manifest and its report, without loading its matrices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from nearveil.search import storage
from nearveil.search.indexing.report import Report
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.wire import messages


@dataclass(frozen=True)
class Overview:
    manifest: Manifest
    manifest_bytes: bytes
    report: Report | None = None
    """The report of the build.

    It is None for a remote index, since a broker does not publish it.
    """

    @classmethod
    def of_file(cls, path: Path) -> Self | None:
        """Read only a file's manifest and report. Return None if the file is of an older format."""
        sections = storage.read(path, check_all=False)
        if sections.format < storage.FORMAT:
            return None
        with storage.fitting_together(path):
            manifest = sections["manifest"].read().tobytes()
            report = msgspec.json.decode(sections["report"].read().data, type=Report)
            return cls(messages.decode(manifest, Manifest), manifest, report)

    @property
    def version(self) -> str:
        return version_of(self.manifest_bytes)

    @property
    def kind(self) -> str:
        space = self.manifest.space
        return "text" if space.encoder else "tags" if space.tags else "vectors"

    @property
    def dimensions(self) -> int:
        """The items' dimensions, or the number of distinct tags."""
        return len(self.manifest.space.tags) or self.manifest.space.dimensions

    @property
    def shape(self) -> str:
        return f"{self.dimensions:,} {'tags' if self.kind == 'tags' else 'dimensions'}"

    @property
    def route(self) -> str:
        return str(self.manifest.route.__struct_config__.tag)

    @property
    def filters(self) -> list[str]:
        """The fields that a search's `where` may name."""
        return [name for name, trait in self.manifest.traits.fields.items() if trait.values]

    @property
    def encoder(self) -> str | None:
        """The text model's name. A manifest has only a fingerprint, which names a built-in one."""
        if self.report or self.kind != "text":
            return self.report.encoder if self.report else None
        from nearveil.text.builtin import builtin_name

        return builtin_name(self.manifest.space.encoder)

    def search_bytes(self, k: int) -> int:
        return sum(map(sum, self.manifest.round_trips(k)))

    def ads_bytes(self, k: int) -> int | None:
        """Return the traffic of a request for k ads, or None if the items are not text."""
        trips = self.manifest.round_trips(k, for_ads=True)
        return sum(map(sum, trips)) if self.kind == "text" else None

"""An index: a manifest for clients, the broker's matrices, and the report of its build."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from nearveil.errors import MessageError
from nearveil.lattice.matrix import Matrix
from nearveil.progress import Progress, silent
from nearveil.search import messages, storage
from nearveil.search.guide import Guide, Model
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.report import Report
from nearveil.search.routes.hilbert import Hilbert
from nearveil.search.space import Metric


class Index:
    """A catalogue, prepared for private search. Get one from `build` or `open`."""

    def __init__(
        self, manifest: Manifest, matrices: Mapping[str, Matrix], report: Report, model: bytes
    ) -> None:
        self.manifest, self.matrices, self.report, self._model = manifest, matrices, report, model
        self.guide: Guide | None = None
        if isinstance(manifest.route, Hilbert):
            self.guide = Guide(manifest.route, msgspec.msgpack.decode(model, type=Model))
        self.manifest_bytes = messages.encode(manifest)
        self.version = version_of(self.manifest_bytes)

    @classmethod
    def build(
        cls,
        source: Any,
        *,
        metric: Metric = "cosine",
        route: str = "clusters",
        recall: float = 0.9,
        queries: Any = None,
        ids: Any = None,
        id_column: str | None = None,
        text_columns: Sequence[str] = (),
        vector_column: str | None = None,
        tags_column: str | None = None,
        encoder: str | os.PathLike[str] | None = None,
        progress: Progress = silent,
        **settings: Any,
    ) -> Self:
        """Build an index, choosing the cheapest layout that reaches `recall` among the best ten.

        Args:
            source: A file, an array or sparse matrix shaped (items, dimensions), a data frame,
                or a list of texts, of dicts, or of lists of tags.
            metric: "cosine", "l2", "dot" or "jaccard".
            route: How a search finds its candidates: "clusters", "hilbert" or "lsh".
            recall: The share of the true best ten that a search should return.
            queries: Real queries to measure recall on, as a file, vectors or texts.
            ids: The ids of an array's rows; the row numbers by default.
            id_column: The column of ids, if it should not be found by name.
            text_columns: The columns to encode, if they should not be found by name.
            vector_column: The column of vectors, if there are several.
            tags_column: The column of tags to search by.
            encoder: A text model's name or folder, in place of the default.
            progress: Called as the steps advance.
            settings: For "hilbert": `lists`, `projection`, `dimensions` and `arrangement`.
                For "lsh": `lists` and `bits`.
        """
        # Imported here so that a broker starts without the table and text libraries.
        from nearveil.catalog import read_catalog
        from nearveil.search.build.assemble import assemble
        from nearveil.search.build.goal import Goal

        goal = Goal.of(metric, route, recall, settings)
        progress("Reading the catalogue", 0, 1)
        catalog = read_catalog(
            source,
            ids=ids,
            id_column=id_column,
            text_columns=text_columns,
            vector_column=vector_column,
            tags_column=tags_column,
            prefer_tags=metric == "jaccard",
        )
        progress("Reading the catalogue", 1, 1)
        return cls(*assemble(catalog, goal, queries, encoder, progress))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Map an index from disk, after checking that it is whole."""
        sections = storage.read(Path(path))
        try:
            manifest = messages.decode(sections["manifest"].tobytes(), Manifest)
            report = msgspec.json.decode(sections["report"].tobytes(), type=Report)
            products = manifest.products().items()
            matrices = {step: Matrix(product, sections[step]) for step, (product, _) in products}
            return cls(manifest, matrices, report, sections["model"].tobytes())
        except (KeyError, ValueError, MessageError):
            raise storage.damaged(Path(path), "its parts do not fit together") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. An index already there stays whole until the new one replaces it."""
        small = {
            "manifest": self.manifest_bytes,
            "report": msgspec.json.encode(self.report),
            "model": self._model,
        }
        sections = {name: np.frombuffer(data, np.int8) for name, data in small.items()}
        sections |= {step: matrix.entries for step, matrix in self.matrices.items()}
        storage.write(Path(path), sections, private=bool(self._model))

    def bytes_per_search(self, k: int = 10) -> int:
        """What any search for k hits sends and receives, without envelopes and HTTP headers."""
        return sum(sent + received for sent, received in self.manifest.round_trips(k))

"""The `Index` class, which builds, opens, updates and saves an index."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from nearveil.core.blobs import Blob
from nearveil.core.work import Mapper, Progress, Work, on_threads, silent
from nearveil.lattice.matrix import Matrix
from nearveil.search import storage
from nearveil.search.indexing.overview import Overview
from nearveil.search.indexing.report import Report
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.wire import messages
from nearveil.search.wire.space import Metric
from nearveil.text import EncoderLike

if TYPE_CHECKING:
    from nearveil.catalog.deals import Deal
    from nearveil.search.indexing.listing import Listing

_CONVERTING = (
    "Converting %(path)s from format 1, which takes as long as a build. "
    "`nearveil update %(path)s` stores the result for good."
)

_log = logging.getLogger(__name__)


class Index:
    """A catalogue that is prepared for private search. Get one from `build` or `open`.

    An index never changes, so `updated` returns a new one.
    """

    is_converted = False
    """This is true if the index was opened from a file of an older format."""
    _encoder: EncoderLike = None

    def __init__(
        self,
        manifest: Manifest,
        matrices: Mapping[str, Matrix],
        report: Report,
        model: bytes,
        source: storage.Sections,
    ) -> None:
        self.manifest, self.matrices, self.report = manifest, matrices, report
        self._model, self._source = model, source
        self.guide = manifest.route.private_step(model)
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
        encoding: str | None = None,
        column_names: Sequence[str] = (),
        sheet: str | None = None,
        filters: Sequence[str] = (),
        distinct: str | None = None,
        fields: Sequence[str] | None = None,
        omit: Sequence[str] = (),
        pictures: bool | None = None,
        pictures_from: Sequence[str] = (),
        encoder: EncoderLike = None,
        lists: int | None = None,
        projection: str | None = None,
        dimensions: int | None = None,
        arrangement: str | None = None,
        bits: int | None = None,
        progress: Progress = silent,
        mapper: Mapper = on_threads,
    ) -> Self:
        """Build the cheapest index on which searches reach the given recall.

        Args:
            source: A file, a folder of documents or of shards, an array or sparse matrix shaped
                (items, dimensions), a data frame, or a list of texts, of dicts, of lists of tags,
                of `Path`s or of LangChain's `Document`s.
            metric: "cosine", "l2", "dot" or "jaccard".
            route: How a search finds its candidates: "clusters", "hilbert" or "lsh".
            recall: The share of its true best hits that a search should return, on average.
            queries: Real queries to measure recall on, as a file, vectors or texts.
            ids: The ids of an array's rows. They are the row numbers by default.
            id_column: The column of ids. By default it is guessed from the column names.
            text_columns: The columns of text to search. By default they are guessed too.
            vector_column: The column of vectors, if there are several.
            tags_column: The column of tags to search by.
            encoding: The codec of text files that are not UTF-8, such as "cp1252".
            column_names: The columns of a delimited file that has no header.
            sheet: The sheet to read, if the source is a workbook.
            filters: The fields that a search's `where` may name.
            distinct: A field such as a product's id. A search returns one hit for each value.
            fields: The only fields that clients may see, besides the id, the filters and the dates
                of ads. The default, "*", means all but internal fields such as costs.
            omit: Fields that clients may not see. A nested field has a dotted name.
            pictures: Whether to fetch or read the pictures that the items name, and shrink each
                into its record. By default none is fetched, and the report mentions them.
            pictures_from: Further places that pictures may come from: "private" addresses,
                "any-folder", or the environment's "proxy". It implies `pictures`.
            encoder: A text model's name or folder, an `Encoder`, or a named function from texts
                to vectors, in place of the default.
            lists: For "hilbert" and "lsh", the number of lists or tables.
            projection: For "hilbert", how vectors are shortened: "pca", "jl" or "minhash".
            dimensions: For "hilbert", the dimensions of each curve.
            arrangement: For "hilbert", how the lists differ: "rotated" or "shifted".
            bits: For "lsh", the hyperplanes of each table.
            progress: Called with a step's name, the work done so far and the step's total.
            mapper: A function like `map` that runs the heavy tasks. The default uses threads.
        """
        # Imported here so that a broker starts without the table and text libraries.
        from nearveil.catalog.content import Wishes
        from nearveil.catalog.pictures.attaching import Pictures
        from nearveil.catalog.pictures.choice import chosen_places
        from nearveil.catalog.reading import read_items
        from nearveil.catalog.sources import TextForm
        from nearveil.search.indexing.builders import checked_goal
        from nearveil.search.indexing.create import assemble
        from nearveil.search.indexing.exposure import Wanted, choice_of, with_pictures
        from nearveil.search.indexing.intake import encoder_for, source_of

        curves = {"projection": projection, "dimensions": dimensions, "arrangement": arrangement}
        goal = checked_goal(metric, route, recall, {"lists": lists, "bits": bits, **curves})
        places = chosen_places(pictures, pictures_from)
        progress("Reading the catalogue", 0, 1)
        wanted = Wanted(
            None if fields is None else _names(fields),
            _names(omit),
            _names(filters),
            distinct,
            searched=[*_names(text_columns), *_names(tags_column or ())],
        )
        named = _names(text_columns), vector_column, tags_column
        wishes = Wishes(*named, metric == "jaccard", is_published=choice_of(wanted).shows)
        catalog = read_items(
            source, ids, id_column, wishes, TextForm(encoding, column_names, sheet)
        )
        progress("Reading the catalogue", 1, 1)
        model = encoder_for(catalog.texts is not None, encoder)
        catalog = Pictures(places, pictures is False, progress).attached(catalog, source)
        wanted = wanted if places is None else with_pictures(wanted, catalog)
        items, report = source_of(catalog, goal, wanted, queries, model, progress, encoding)
        report = msgspec.structs.replace(report, pictures=places, sheet=sheet)
        index = cls(**vars(assemble(items, report, model, Work(progress, mapper))))
        return index._remembering(None if encoder is None else model)

    def updated(
        self,
        upsert: Any = None,
        delete: Iterable[str | int] = (),
        *,
        sync: Any = None,
        patch: Any = None,
        max_deleted: float | None = None,
        ids: Any = None,
        encoding: str | None = None,
        column_names: Sequence[str] = (),
        sheet: str | None = None,
        pictures: bool | None = None,
        pictures_from: Sequence[str] = (),
        encoder: EncoderLike = None,
        progress: Progress = silent,
    ) -> Self:
        """Return the index with items added, replaced or removed. Its report says what was done.

        Args:
            upsert: Whole items with their ids, in any form that `build` takes.
            delete: The ids to remove. An unknown id gets a note in the report, not an error.
            sync: The whole catalogue, in place of `upsert`. The items that it lacks are deleted.
            patch: Ids and the fields to change, applied last. A blank or null changes nothing,
                and an unknown id gets a note in the report.
            max_deleted: The largest share of the items that `sync` may delete. By default it is a
                tenth. At 1, even a feed that seems cut short is taken.
            ids: The ids of the rows of `upsert` or `sync`, or else of `patch`.
            encoding: The codec of text files that are not UTF-8.
            column_names: The columns of a delimited file that has no header.
            sheet: The sheet to read, if the source is a workbook.
            pictures: As for `build`. By default the last build's or update's choice is kept.
            pictures_from: As for `build`.
            encoder: The index's text model, for new text. By default it is a built-in one, or the
                one that `build`, `open` or `updated` was last given.
            progress: As for `build`.
        """
        from nearveil.catalog.sources import TextForm
        from nearveil.search.indexing.create import Parts
        from nearveil.search.indexing.update import Request, update

        old = Parts(self.manifest, {**self.matrices}, self.report, self._model, self._source)
        form = TextForm(encoding, column_names, sheet, self.report.sheet)
        request = Request(
            upsert, delete, sync, patch, max_deleted, ids, form, pictures, pictures_from
        )
        encoder = self._encoder if encoder is None else encoder
        index = type(self)(**vars(update(old, request, encoder, Work(progress))))
        return index._remembering(encoder)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        encoder: EncoderLike = None,
        progress: Progress = silent,
    ) -> Self:
        """Open an index on disk, after checking that it is whole.

        A file of format 1 is converted in memory, which takes as long as a build. `save` then
        writes the current format.

        Args:
            path: The index file.
            encoder: The index's text model, for `updated` and for a conversion, if not built in.
            progress: Called as the steps of a conversion advance.
        """
        sections = storage.read(Path(path))
        if sections.format < storage.FORMAT:
            from nearveil.search.indexing.migration import migrate

            _log.warning(_CONVERTING, {"path": path})
            index = cls(**vars(migrate(sections, encoder, Work(progress))))
            index.is_converted = True
            return index._remembering(encoder)
        with storage.fitting_together(Path(path)):
            manifest = messages.decode(sections["manifest"].read().tobytes(), Manifest)
            report = msgspec.json.decode(sections["report"].read().data, type=Report)
            matrices = {
                step: Matrix.of(product, step, sections)
                for step, (product, _) in manifest.products().items()
            }
            model = sections["model"].read().tobytes()
            source = storage.source_in(sections)
            return cls(manifest, matrices, report, model, source)._remembering(encoder)

    def save(self, path: str | os.PathLike[str], *, progress: Progress = silent) -> None:
        """Write the index to one file. An existing index is replaced atomically."""
        progress("Writing the index", 0, 1)
        sections = {
            "manifest": Blob.of(self.manifest_bytes),
            "report": Blob.of(msgspec.json.encode(self.report)),
            "model": Blob.of(self._model),
        }
        for step, matrix in self.matrices.items():
            sections |= matrix.sections(step)
        sections |= {storage.SOURCE + name: blob for name, blob in self._source.items()}
        private = storage.is_private({name: blob.size for name, blob in sections.items()})
        storage.write(Path(path), sections, private=private)
        progress("Writing the index", 1, 1)

    def bytes_per_search(self, k: int = 10) -> int:
        """Return the bytes that a search for k hits sends and receives, without HTTP overhead."""
        return self.overview.search_bytes(k)

    @property
    def overview(self) -> Overview:
        return Overview(self.manifest, self.manifest_bytes, self.report)

    def __len__(self) -> int:
        return self.manifest.traits.count

    def __contains__(self, id: object) -> bool:
        return id in self._listing

    def __repr__(self) -> str:
        overview = self.overview
        return (
            f"<Index of {len(self):,} items in {overview.shape}, by {self.manifest.space.metric}, "
            f"route {overview.route}, recall {self.report.recall:.3f}, version {self.version[:8]}>"
        )

    def ids(self) -> list[str | int]:
        """Return the items' ids, in the order in which they were given."""
        return self._listing.ids()

    def record(self, id: str | int) -> dict[str, Any]:
        """Return one item's id and fields as clients see them, without its vector."""
        return self._listing.record(id)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield every item's record, in the order of `ids`."""
        return self._listing.records()

    def deals(self) -> list["Deal"]:
        """Return each ad's exact bid and budgets, in the order of `ids`. Clients never see them."""
        return self._listing.deals()

    def _remembering(self, encoder: EncoderLike) -> Self:
        self._encoder = encoder
        return self

    @cached_property
    def _listing(self) -> "Listing":
        from nearveil.search.indexing.listing import Listing

        return Listing(self._source)


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)

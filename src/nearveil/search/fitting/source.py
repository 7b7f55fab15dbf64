"""The catalogue that an index was built from. The index file keeps it for updates and rebuilds."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog.publishing import Choice
from nearveil.core.blobs import Blob
from nearveil.core.work import on_threads
from nearveil.errors import DamagedIndexError
from nearveil.search.fitting.goal import Goal
from nearveil.search.storage import Sections, damaged

Rows = Any
"""A NumPy array, a SciPy CSR array, or a Polars frame or series."""

Form = tuple[Literal["dense", "sparse", "frame", "series"], str, int]
"""How a table is stored: its kind and, for a dense array, its dtype and width."""
_TABLES = "records", "contents", "texts", "terms", "queries", "slots"
_TALLY = "words/keys", "words/uses", "words/items"


class Recipe(msgspec.Struct, frozen=True):
    """The options of a build, which every update follows too."""

    goal: Goal
    filters: tuple[str, ...]
    distinct: str | None
    encoder: str
    """The fingerprint of the text encoder, or an empty string if the items are not text."""
    names: tuple[str, ...]
    """The names of the dimensions, if they have any."""
    fields: tuple[str, ...] = ()
    """The names of a record's values, in order. Updates only ever add to the end."""
    published: Choice = Choice()

    @property
    def declared(self) -> list[str]:
        """The fields that searches can filter by, and the `distinct` field."""
        return [*dict.fromkeys(filter(None, (*self.filters, self.distinct)))]


class Wear(msgspec.Struct, frozen=True):
    """How much updates have changed an index since it was last clustered."""

    items: int
    recall: float
    """The recall at the last clustering. `items` is the number of items at that time."""
    unmeasured: int = 0
    """The number of items that have changed since recall was last measured."""
    scatters: list[int] = []
    """The result of `promise.scatters` when recall was last measured."""
    overflow: int = 0
    """The number of clusters at the end that hold new items which fitted nowhere else."""
    split_columns: int = 0
    """The number of columns of records that updates have added since the last full packing."""


@dataclass(frozen=True)
class Source:
    """A catalogue. Every table but the queries has one row for each item."""

    recipe: Recipe
    records: pl.DataFrame
    """The ids and records, in the columns that the module `records` describes."""
    contents: Rows
    """The vectors as they were given or encoded, or a series of lists of tags."""
    texts: pl.DataFrame | None
    """The searched columns, in full even if a record's are shortened. `whole_texts` joins them."""
    terms: pl.DataFrame | None
    """The parsed terms of each ad.

    They are stored because new rows could change how dates parse.
    """
    queries: Rows | None
    """The user's sample queries, in the same form as the contents."""


class Tally(NamedTuple):
    """The words of each item's text, kept so that an update need not read every text again."""

    keys: Rows
    """The key of each word, in rising order."""
    counts: Rows
    """A sparse matrix of word counts, with a row for each item and a column for each word."""
    lengths: Rows
    """The number of words in each item."""

    def tables(self) -> tuple[Rows, Rows, Rows]:
        """Return the tally as Polars tables, since those are stored compressed."""
        counts = self.counts
        uses = pl.DataFrame({"word": counts.indices, "count": counts.data})
        return (
            pl.Series(self.keys),
            uses,
            pl.DataFrame({"end": counts.indptr[1:], "length": self.lengths}),
        )

    @classmethod
    def of_tables(cls, keys: Rows, uses: Rows, items: Rows) -> "Tally":
        starts = np.insert(items["end"].to_numpy(), 0, 0)
        parts = uses["count"].to_numpy(), uses["word"].to_numpy(), starts
        counts = sparse.csr_array(parts, (items.height, len(keys)))
        counts.check_format()  # SciPy's kernels trust the indices
        return cls(keys.to_numpy(), counts, items["length"].to_numpy())


@dataclass(frozen=True)
class Stored:
    source: Source
    slots: Rows
    """The item in each slot."""
    wear: Wear
    tally: Tally | None = None

    def sections(self) -> Sections:
        tables = vars(self.source) | {"slots": self.slots.astype("<u4")[:, None]}
        packed = {name: _pack(tables[name]) for name in _TABLES if tables[name] is not None}
        if self.tally:
            packed |= zip(_TALLY, map(_pack, self.tally.tables()), strict=True)
        forms = {name: form for name, (form, _) in packed.items()}
        head = msgspec.json.encode((self.source.recipe, self.wear, forms))
        return {"recipe": Blob.of(head)} | {name: blob for name, (_, blob) in packed.items()}

    @classmethod
    def of(cls, sections: Sections) -> Self:
        recipe, wear, forms = read_head(sections)
        tables: dict[str, Rows] = dict.fromkeys(["texts", "terms", "queries"])
        unpacked = on_threads(lambda name: unpack_rows(forms[name], sections[name]), forms)
        tables |= zip(forms, unpacked, strict=True)
        slots = tables.pop("slots").astype(np.int64).ravel()
        words = [tables.pop(name) for name in _TALLY if name in tables]
        tally = Tally.of_tables(*words) if words else None
        return cls(Source(recipe, **tables), slots, wear, tally)


def read_head(sections: Sections) -> tuple[Recipe, Wear, dict[str, Form]]:
    """Return the recipe, the wear and the form of each table, without reading the tables."""
    head = sections["recipe"].read().data
    return msgspec.json.decode(head, type=tuple[Recipe, Wear, dict[str, Form]])


@contextmanager
def decoding() -> Iterator[None]:
    """Report any failure to decode a stored source as damage."""
    try:
        yield
    except DamagedIndexError:
        raise
    except Exception:  # four libraries decode it, each with errors of its own
        raise damaged("the index", "its copy of the catalogue cannot be read") from None


def take(rows: Rows, numbers: Any) -> Rows:
    if not isinstance(rows, np.ndarray):
        return rows[numbers]
    taken = rows.take(numbers, axis=0)
    taken.flags.writeable = False  # so that it is stored without another copy
    return taken


def stacked(old: Rows, new: Rows) -> Rows:
    """Stack new rows under old ones, in the old ones' form. The dtype widens only if it must."""
    if isinstance(old, pl.Series):
        return pl.concat([old, new])
    is_sparse = sparse.issparse(old)
    new = sparse.csr_array(new) if is_sparse else new.toarray() if sparse.issparse(new) else new
    values = new.data if is_sparse else new
    with np.errstate(all="ignore"):
        narrow = np.promote_types(old.dtype, np.float32)
        fits = np.allclose(values.astype(narrow), values, rtol=1e-6, atol=0)
        dtype = (
            old.dtype if (values.astype(old.dtype) == values).all() else narrow if fits else float
        )
    parts = [part.astype(dtype, copy=False) for part in (old, new)]
    return sparse.vstack(parts, format="csr") if is_sparse else np.concatenate(parts)


def _pack(rows: Rows) -> tuple[Form, Blob]:
    if isinstance(rows, np.ndarray):
        # The caller may still change an array that it can write to.
        own = np.array(rows, order="C", copy=rows.flags.writeable or None)
        return ("dense", own.dtype.str, own.shape[1]), Blob.of(own)
    file = io.BytesIO()
    if sparse.issparse(rows):
        sparse.save_npz(file, rows, compressed=False)
        return ("sparse", "", 0), Blob.of(file.getbuffer())
    is_series = isinstance(rows, pl.Series)
    (rows.to_frame("value") if is_series else rows).write_ipc(file, compression="zstd")
    return ("series" if is_series else "frame", "", 0), Blob.of(file.getbuffer())


def unpack_rows(form: Form, blob: Blob) -> Rows:
    kind, dtype, width = form
    if kind == "dense":
        return np.frombuffer(blob.read(), dtype).reshape(-1, width)
    file = io.BytesIO(blob.read().data)
    if kind == "sparse":
        return sparse.csr_array(sparse.load_npz(file))
    import pyarrow.ipc  # slow to import, but Polars' own reader panics on damage

    table = pyarrow.ipc.open_file(file).read_all()
    table.validate(full=True)
    frame = pl.DataFrame(table)
    return frame.to_series() if kind == "series" else frame

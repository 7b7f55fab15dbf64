import json
import struct
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from nearveil.catalog import read_catalog, read_queries
from nearveil.errors import InputError

VECTORS = np.array([[1, 0.5, 0], [0, 2, -3]], np.float32)


def write(path):
    lists = [[1, 0.5, 0], [0, 2, -3]]
    match path.suffix:
        case ".npy":
            np.save(path, VECTORS)
        case ".fvecs":
            path.write_bytes(b"".join(struct.pack("<i3f", 3, *row) for row in lists))
        case ".npz":
            sparse.save_npz(path, sparse.csc_matrix(VECTORS))
        case ".parquet":
            pl.DataFrame({"values": VECTORS}).write_parquet(path)
        case ".jsonl":
            path.write_text("\n".join(json.dumps({"embedding": row}) for row in lists))
        case ".csv":
            pd.DataFrame({"id": [0, 1], "vector": lists}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("suffix", ["npy", "fvecs", "npz", "parquet", "jsonl", "csv"])
def test_files_read_whole_and_are_refused_when_cut_short(tmp_path, suffix):
    path = write(tmp_path / f"vectors.{suffix}")
    catalog = read_catalog(path)
    assert (catalog.records.columns, catalog.texts) == (["id"], None)
    for vectors in (catalog.vectors, read_queries(path)):
        assert isinstance(vectors, sparse.csr_array if suffix == "npz" else np.ndarray)
        np.testing.assert_array_equal(sparse.csr_array(vectors).toarray(), VECTORS)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(InputError, match=path.name):
        read_catalog(path)


@pytest.mark.parametrize(
    "source",
    [
        VECTORS.tolist(),
        VECTORS.astype(">f8"),
        pd.DataFrame(VECTORS),
        pd.DataFrame({"title": ["a", "b"], "embedding": list(VECTORS)}),
        [{"vector": row} for row in VECTORS],
    ],
)
def test_vectors_in_memory(source):
    catalog = read_catalog(source, ids=np.array(["007", "8"]))
    np.testing.assert_array_equal(catalog.vectors, VECTORS)
    assert catalog.records["id"].to_list() == ["007", "8"]


def test_arrays_are_neither_copied_nor_widened():
    source = np.ones((4, 2), np.uint8)
    vectors = read_catalog(source).vectors
    assert vectors.dtype == np.uint8 and np.shares_memory(vectors, source)


def test_one_flat_vector_is_one_query():
    assert read_queries(VECTORS[0]).shape == (1, 3)


def test_a_short_list_beside_a_title_is_a_field():
    assert read_catalog([{"title": "Shoe", "sizes": [38, 39]}]).texts == ["Shoe"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2], [3, np.nan]], "row 1: dimension 1 is NaN"),
        (sparse.csr_array([[0, 0], [np.inf, 0]]), "row 1: dimension 0 is infinite"),
        ([[1, 2], [3]], "row 1: the vector has 1 dimensions but the first has 2"),
        ([{"vector": [1, 2]}, {"vector": [3]}], "row 1: the vector has 1 dimensions"),
        ([{"vector": [1, 2]}, {"vector": None}], "row 1: no vector"),
        ([{"vector": [1, 2]}, {"vector": [1, None]}], "row 1: dimension 1 is NaN or missing"),
        ([{"vector": [1, 2]}, {"vector": [1, "x"]}], "row 1: .* is not a list of numbers"),
        ([{"a": [1, 2], "b": [3, 4]}], "several columns of vectors"),
        (np.ones(3), "reshape"),
        (np.ones((0, 3)), "empty"),
        (np.ones((1, 2), complex), "real numbers"),
        (np.ones((1, 4_097)), "limit for dense vectors is 4,096"),
        (sparse.csr_array((1, 100_001)), "limit for sparse vectors is 100,000"),
        (42, "cannot read this int"),
    ],
)
def test_bad_vectors(source, message):
    with pytest.raises(InputError, match=message):
        read_catalog(source)


def test_pickles_and_wrong_counts_of_ids_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        read_catalog(tmp_path / "objects.npy")
    with pytest.raises(InputError, match="1 ids for 2 items"):
        read_catalog(VECTORS, ids=["a"])


def test_bare_numbers_do_not_lose_their_first_row(tmp_path):
    np.savetxt(tmp_path / "bare.csv", VECTORS, delimiter=",")
    assert np.array_equal(read_catalog(tmp_path / "bare.csv").vectors, VECTORS)


@pytest.mark.parametrize(
    "rows",
    [
        "0,25;1200,5\n-3;1,5E+01",
        "0,25;1.200,5\n\N{MINUS SIGN}3;15",
        "0,25;1\xa0200,5\n-3;15",
        "0.25;1,200.5\n-3;15",
    ],
)
def test_numbers_as_spreadsheets_write_them(tmp_path, rows):
    (path := tmp_path / "points.csv").write_text(f"x;y\n{rows}\n", encoding="utf-8")
    assert read_catalog(path).vectors.tolist() == [[0.25, 1200.5], [-3, 15]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,200;3\n4;5", "'1,200' may have a decimal mark"), ("0,5;3\n0.5;5", "is not a number")],
)
def test_a_decimal_mark_is_never_guessed(tmp_path, rows, message):
    (path := tmp_path / "points.csv").write_text(f"x;y\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_catalog(path)


def test_quoted_numbers_in_a_list():
    assert read_catalog([{"vector": ["0.5", "2"]}]).vectors.tolist() == [[0.5, 2]]


def test_a_column_of_class_labels_does_not_displace_the_numbers():
    catalog = read_catalog(
        [{"x": n, "y": 1, "z": 2, "kind": ("oak", "elm")[n % 2]} for n in range(4)]
    )
    assert catalog.vectors[3].tolist() == [3, 1, 2]
    assert catalog.records.columns == ["id", "kind"]


def write_large(path, shape, dtype):
    match path.suffix:
        case ".npy":
            np.lib.format.open_memmap(path, "w+", dtype, shape)
        case ".fvecs":
            with path.open("wb") as file:
                file.write(struct.pack("<i", shape[1]))
                file.truncate(4 * shape[0] * (shape[1] + 1))
        case ".npz":
            sparse.save_npz(path, sparse.csr_array(np.ones(shape, dtype)), compressed=False)


@pytest.mark.parametrize(
    ("suffix", "shape", "dtype", "message"),
    [
        ("npy", (5_000, 5_000), "f4", "5,000 dimensions"),
        ("npy", (5_000, 32, 32), "f4", "reshape it"),
        ("npy", (5_000, 512), "c8", "real numbers"),
        ("fvecs", (5_000, 5_000), "f4", "5,000 dimensions"),
        ("npz", (10, 100_001), "f4", "100,001 dimensions"),
        ("npz", (1_000, 1_000), "c8", "real numbers"),
    ],
)
def test_an_array_file_is_refused_from_its_header(tmp_path, suffix, shape, dtype, message):
    write_large(path := tmp_path / f"large.{suffix}", shape, dtype)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_catalog(path)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_parquet_vectors_are_refused_by_their_first_row(tmp_path):
    table = pl.DataFrame({"title": ["hat", "cap"], "embedding": [[0.5] * 5_000, None]})
    table.write_parquet(path := tmp_path / "wide.parquet")
    with pytest.raises(InputError, match="5,000 dimensions"):  # and not the second row's fault
        read_catalog(path)
    assert read_catalog(path, text_columns=["title"]).texts == ["hat", "cap"]

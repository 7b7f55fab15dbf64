"""A user's embeddings are read however they were written, or the column is named."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError
from nearveil.catalog import read_catalog, read_queries
from nearveil.cli import main

EXPORTS = Path(__file__).with_name("exports")
QUERY = np.load(EXPORTS / "query16.npy").ravel()
VECTORS = np.random.default_rng(5).normal(0, 0.05, (4, 24)).astype(np.float32)


def ids(catalog):
    return list(catalog.fields.values("id"))


def third_is_nearest(vectors):
    scores = vectors @ QUERY / np.linalg.norm(vectors, axis=1)
    return vectors.shape == (6, 16) and scores.argmax() == 2


def beside_text(cells, name="embedding"):
    return pl.DataFrame({"title": [f"item {n}" for n in range(len(cells))], name: cells})


@pytest.mark.parametrize(
    ("name", "third"),
    [
        ("postgres_array_embedding.csv", "3"),
        ("embedding_as_bytes.parquet", 3),
        ("text_and_a_column_per_dimension.csv", "3"),
        ("glove_word_vectors.txt", "lamp"),
        ("pgvector_copy_no_header.tsv", "3"),
        ("numpy_printed_embedding.csv", "3"),
        ("embeddings_dense.npz", 102),
        ("ids_128_bits.jsonl", "1267650600228229401496703205377"),
        ("shards", "doc2"),
    ],
)
def test_an_export_gives_its_vectors(name, third):
    catalog = read_catalog(EXPORTS / name)
    assert third_is_nearest(catalog.vectors)
    assert ids(catalog)[2] == third
    assert third_is_nearest(
        np.array(
            [[*q.values()] if isinstance(q, dict) else q for q in read_queries(EXPORTS / name)]
        )
    )


@pytest.mark.parametrize("name", ["text_and_a_column_per_dimension.csv", "glove_word_vectors.txt"])
def test_an_index_accepts_its_own_file_and_a_bare_query(name):
    index = Index.build(EXPORTS / name)
    assert index.updated(sync=EXPORTS / name).version == index.version
    assert Client(Broker(index)).search(QUERY)[0].id == index.ids()[2]


def test_wide_vectors_are_read():
    assert read_catalog(EXPORTS / "embeddings_3072_dimensions.npy").vectors.shape == (3, 3072)


def test_a_point_is_filtered_by_its_payload():
    index = Index.build(EXPORTS / "qdrant_points.jsonl", filters=["payload.colour"])
    colour = index.record(1)["payload"]["colour"]
    hits = Client(Broker(index)).search(QUERY, k=6, where=[f"payload.colour={colour}"])
    expected = {r["id"] for r in index.records() if r["payload"]["colour"] == colour}
    assert {hit.id for hit in hits} == expected


def test_a_sparsevec_counts_from_one():
    vectors = read_catalog(EXPORTS / "pgvector_sparsevec.csv").vectors.toarray()
    assert np.array_equal(vectors, np.eye(6, 16) + 0.5 * np.eye(6, 16, 2))
    assert read_catalog(beside_text(["{}/3", "{3:2}/3"], "s")).vectors.toarray()[1, 2] == 2
    with pytest.raises(InputError, match=r"row 1.*positions run from 1"):
        read_catalog(beside_text(["{1:1}/3", "{0:1}/3"]))


WRITERS = {
    "braces": lambda v: "{" + ",".join(map(str, v)) + "}",
    "printed": str,
    "repr": repr,
    "scalars": lambda v: str(list(v)),
    "tuple": lambda v: str(tuple(v.tolist())),
    "tensor": lambda v: f"tensor({v.tolist()}, device='cuda:0')",
    "batch": lambda v: str([v.tolist()]),
    "spaces": lambda v: " ".join(map(str, v)),
    "bars": lambda v: "|".join(map(str, v)),
    "semicolons": lambda v: "; ".join(map(str, v)),
    "bytes": lambda v: v.tobytes(),
    "doubles": lambda v: v.astype(float).tobytes(),
    "halves": lambda v: v.astype(np.float16).tobytes(),
    "base64": lambda v: base64.b64encode(v.tobytes()).decode(),
    "bytea": lambda v: "\\x" + v.tobytes().hex(),
}


@pytest.mark.parametrize("name", ["embedding", "title_vector", "ada"])
@pytest.mark.parametrize("form", WRITERS)
def test_a_written_vector_is_read_under_any_name(form, name):
    vectors = np.tile(VECTORS, 2)
    catalog = read_catalog(beside_text([WRITERS[form](one) for one in vectors], name))
    assert np.allclose(catalog.vectors, vectors, atol=1e-4)
    assert catalog.fields.names == ["id", "title"]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda v: str(np.tile(v, 64)), r"printed with \.\.\."),
        (lambda v: v.astype(">f4").tobytes(), "not plainly little-endian"),
        (lambda v: (v.view("<u4") >> 16).astype("<u2").tobytes(), "not plainly little-endian"),
        (lambda v: (v * 500).astype("i1").tobytes(), "not plainly little-endian"),
        (lambda v: str(v.astype(">f4").tobytes()), "not plainly little-endian"),
        (lambda v: ";".join(map(str, v)).replace(".", ","), "not a list of numbers"),
        (lambda v: {"indices": [1, 2], "values": [0.5, 2.0]}, "not a list of numbers"),
    ],
)
def test_an_unreadable_vector_names_its_column(write, cause):
    with pytest.raises(InputError, match=f"column 'embedding'.*{cause}"):
        read_catalog(beside_text([write(one) for one in VECTORS]))


@pytest.mark.parametrize(
    "write",
    [
        lambda v: {"data": [{"embedding": v, "index": 0}]},
        lambda v: json.dumps(dict(enumerate(v))),
        lambda v: "Trail boot " + " ".join(map(str, v)),
    ],
)
def test_a_buried_vector_is_not_passed_over(write):
    table = beside_text([write(one) for one in VECTORS.tolist()], "answer")
    with pytest.raises(InputError, match="column 'answer' seems to hold embeddings"):
        read_catalog(table)
    assert read_catalog(table, text_columns=["title"]).texts[0] == "item 0"


def test_bits_are_dimensions():
    bits = np.random.default_rng(0).integers(0, 2, (3, 64))
    catalog = read_catalog(beside_text(["".join(map(str, one)) for one in bits]))
    assert np.array_equal(catalog.vectors, bits)


def test_other_numbers_and_codes_stay_fields():
    rng = np.random.default_rng(0)
    table = beside_text(["mosquito", "tick"], "vector").with_columns(
        embedding_model=pl.lit("text-embedding-3-small"),
        vector_id=pl.lit("9f86d081" * 8),
        meta=pl.struct(related=pl.lit([*range(30)]), place=pl.lit([51.5, -0.1])),
        sizes=pl.lit(",".join(map(str, np.arange(4, 14, 0.5)))),
        related=pl.lit(",".join(map(str, rng.permutation(40)))),
        prices=pl.lit(";".join(map(str, rng.uniform(5, 20, 20).round(2)))),
        shape=pl.lit(f"LINESTRING ({' '.join(map(str, rng.uniform(2, 9, 20)))})"),
        digest=pl.Series([rng.bytes(64).hex() for _ in range(2)]),
        thumbnail=pl.Series([rng.bytes(400) for _ in range(2)]),
        **{f"week_{n}": pl.lit(n * 1.5) for n in range(20)},
    )
    catalog = read_catalog(table)
    assert catalog.texts == ["item 0", "item 1"]
    assert "'week_*' in --vector" in catalog.notes[0]
    assert read_catalog(table, vector_column="week_*").vectors.shape == (2, 20)


@pytest.mark.parametrize("pattern", ["{}", "V{}", "embedding[{}]"])
def test_numbered_columns_go_in_the_order_of_their_numbers(pattern):
    columns = {pattern.format(n): VECTORS[:, n] for n in sorted(range(24), key=str)}
    catalog = read_catalog(beside_text([1.5] * 4, "price").with_columns(**columns))
    assert np.array_equal(catalog.vectors, VECTORS)
    assert catalog.fields.names == ["id", "title", "price"]


def test_numbered_columns_may_have_decimal_commas():
    table = beside_text(["0,5", "-1,25"], "emb_0").with_columns(emb_1=pl.lit("2,5"))
    assert read_catalog(table).vectors.tolist() == [[0.5, 2.5], [-1.25, 2.5]]


def rows(separator, labels=None):
    cells = [[*map(str, one)] for one in VECTORS]
    cells = [[a, *b] for a, b in zip(labels, cells, strict=True)] if labels else cells
    return "".join(separator.join(one) + "\n" for one in cells)


LISTS = dict(zip("abcd", VECTORS.tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("v.txt", rows(" "), [0, 1, 2, 3]),
        ("v.tsv", rows("\t"), [0, 1, 2, 3]),
        ("v.txt", re.sub("(?m)^(.) ", r"\1\t", rows(" ", "abcd")), [*"abcd"]),
        ("v.csv", re.sub("(?m)^(.) ", r"\1,", rows(" ", "abcd")), [*"abcd"]),
        ("v.csv", rows(",", "7395"), [*"7395"]),
        ("v.vec", "4 24\n" + rows(" ", ',"#7').replace("\n", " \n"), [*',"#7']),
        ("v.txt", "".join(f"{one}\n" for one in LISTS.values()), [0, 1, 2, 3]),
        ("v.json", json.dumps(VECTORS.tolist()), [0, 1, 2, 3]),
        ("v.json", json.dumps(LISTS), [*"abcd"]),
        (
            "v.json",
            json.dumps({"ids": [*LISTS], "embeddings": [*LISTS.values()], "uris": None}),
            [*"abcd"],
        ),
        (
            "v.json",
            json.dumps([{"id": k, "vector": {"text": v}} for k, v in LISTS.items()]),
            [*"abcd"],
        ),
        ("v.json", json.dumps({"data": [{"embedding": v} for v in LISTS.values()]}), [0, 1, 2, 3]),
    ],
    ids=range(12),
)
def test_bare_rows_are_vectors(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    catalog = read_catalog(tmp_path / name)
    assert np.allclose(catalog.vectors, VECTORS)
    assert (ids(catalog), catalog.fields.names) == (expected, ["id"])


def test_a_nested_vector_leaves_the_record():
    hits = [{"_id": k, "title": "Boot", "_source": {"a": 1, "knn": v}} for k, v in LISTS.items()]
    catalog = read_catalog(hits)
    assert np.allclose(catalog.vectors, VECTORS)
    assert next(catalog.fields.values("_source")) == {"a": 1}


def test_an_archive_of_arrays_is_a_table(tmp_path):
    path = tmp_path / "v.npz"
    np.savez_compressed(path, VECTORS[:, :3], title=np.array([*"abcd"]), model=np.array("e5"))
    catalog = read_catalog(path)
    assert np.array_equal(catalog.vectors, VECTORS[:, :3])
    assert catalog.records["title"].to_list() == [*"abcd"]
    np.savez(path, train=VECTORS, test=VECTORS[:2])
    with pytest.raises(InputError, match=r"'train' \(4, 24\), 'test' \(2, 24\)"):
        read_catalog(path)
    np.savez(path, x=VECTORS, ids=np.array([*"abcd"], object))
    with pytest.raises(InputError, match="'ids' holds pickled"):
        read_catalog(path)


def test_shards_are_joined_in_the_order_of_their_numbers(tmp_path):
    for number, row in zip((1, 2, 10, 11), VECTORS, strict=True):
        np.save(tmp_path / f"part-{number}.npy", row[None])
    for other in "README.md", "_SUCCESS", "dataset_info.json":
        (tmp_path / other).write_text("{}")
    assert np.array_equal(read_catalog(tmp_path).vectors, VECTORS)
    np.save(tmp_path / "part-12.npy", VECTORS[:, :5])
    with pytest.raises(InputError, match=r"part-12\.npy has vectors of 5 dimensions"):
        read_catalog(tmp_path)


def test_shards_keep_their_values_and_their_lines(tmp_path):
    first, second = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    first.write_text(
        '{"id": 1, "title": "Boot", "size": 41}\n{"id": 3, "title": "Sock", "size": 9}\n'
    )
    second.write_text('{"id": "x", "title": "Hat", "size": "M", "new": true}\n')
    catalog = read_catalog([first, second])
    assert (ids(catalog), [*catalog.fields.values("size")]) == ([1, 3, "x"], [41, 9, "M"])
    second.write_text('{"id": 2, "title": "Hat"}\n{"id": 1, "title": "Cap"}\n')
    with pytest.raises(InputError, match=r"line 1 of .*a\.jsonl, line 2 of .*b\.jsonl"):
        read_catalog([first, second])


def test_build_takes_several_files(tmp_path):
    arguments = ["build", *sorted((EXPORTS / "shards").iterdir()), "--out", tmp_path / "i.nv"]
    assert CliRunner().invoke(main, [*map(str, arguments)]).exit_code == 0
    assert Index.open(tmp_path / "i.nv").ids() == [f"doc{n}" for n in range(6)]


@pytest.mark.parametrize("name", ["vectors.bvecs", "vectors.fbin", "embeddings.safetensors"])
def test_the_line_that_a_refusal_gives_converts_the_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"is an? \\.?{name.partition('.')[2]} file") as refusal:
        read_catalog(shutil.copy(EXPORTS / name, f"it's {name}"))
    exec(re.sub(".*in Python with: ", "", str(refusal.value)))
    assert read_catalog("vectors.npy").vectors.shape == (6, 16)


def test_hdf5_is_named():
    with pytest.raises(InputError, match=r"an HDF5 file.*h5py.*'train'"):
        read_catalog(EXPORTS / "ann_benchmarks.hdf5")


def test_columns_by_year_are_no_dimensions():
    catalog = read_catalog([{"title": "Malaria", "vectors_2023": 4, "vectors_2024": 7}])
    assert catalog.texts == ["Malaria"]


def test_libsvm_lines_are_not_encoded_as_words(tmp_path):
    (tmp_path / "a.txt").write_text("+1 1:0.5 3:1\n-1 2:0.25\n")
    with pytest.raises(InputError, match=r"LIBSVM.*load_svmlight_file"):
        read_catalog(tmp_path / "a.txt")

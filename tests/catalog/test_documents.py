"""Folders of Markdown, text and HTML, and LangChain's documents."""

import os
import random
import textwrap

import pytest
from click.testing import CliRunner
from langchain_core.documents import Document

from nearveil import Broker, Client, Index, InputError
from nearveil.catalog import read_catalog, read_queries
from nearveil.cli import main

GUIDE = """---
title: "Field guide"
---
Read this **first**. <!-- a secret --> <script>track()</script>

Tents
-----
Pitch on [level ground](https://example.com/ground).

```sh
# not a heading
peg --all
```

### Pegs

| Soil | Peg |
| --- | --- |
| Sand | Wide |

## Stoves

Light it outside.
"""
PAGE = """<!doctype html><meta charset="windows-1252"><title>Shop</title>
<style>p {color: red}</style>
<header><h1>Site name</h1></header><nav>Home</nav><div role="navigation">Menu</div>
<ul class="navbar"><li>Basket</ul>
<article><header><h1>Returns<a class="headerlink">#</a></h1></header><script>if (a<b) x()</script>
<p>Caf\xe9s re<b>fund</b> &amp; swap<br>goods.<p hidden>Draft
<aside>Keep the receipt.</aside></article>
<aside>Adverts</aside><footer>Copyright</footer>"""


def passages(path):
    return read_catalog(path).records.drop("id").rows()


def prose(rng, words):
    return " ".join("".join(rng.choices("abcdefgh", k=5)) for _ in range(words)) + "."


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs/shop").mkdir(parents=True)
    (tmp_path / "docs/guide.md").write_text(GUIDE)
    (tmp_path / "docs/shop/returns.HTML").write_text(PAGE, "windows-1252")
    (tmp_path / "docs/notes.txt").write_text("Boil the\r\nkettle.", "utf-16")
    return tmp_path / "docs"


def test_each_passage_has_its_source_and_heading_and_no_markup(folder):
    assert passages(folder) == [
        ("guide.md", "Field guide", "Read this first."),
        ("guide.md", "Field guide > Tents", "Pitch on level ground.\n\n# not a heading\npeg --all"),
        ("guide.md", "Field guide > Tents > Pegs", "Soil Peg\n\nSand Wide"),
        ("guide.md", "Field guide > Stoves", "Light it outside."),
        ("notes.txt", "", "Boil the kettle."),
        ("shop/returns.HTML", "Returns", "Cafés refund & swap goods.\n\nKeep the receipt."),
    ]
    assert passages(folder / "guide.md") == passages(folder)[:4]


def test_what_is_hidden_foreign_huge_or_binary_stays_out(folder, monkeypatch):
    before = passages(folder)
    monkeypatch.setattr("nearveil.limits.DOCUMENT_BYTES", 1 << 20)
    for name in ".git/a.md", ".env.txt", "node_modules/a.md", "../private/a.md", "a.pdf":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("secret")
    links = {"out.md": "../private/a.md", "out": "../private", "in.md": ".env.txt", "up": "."}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    unfit = {"huge.txt": b"a " * 600_000, "binary.html": b"a\0b", "latin.md": b"caf\xe9"}
    for name, content in unfit.items():
        (folder / name).write_bytes(content)
    assert passages(folder) == before
    notes = " ".join(read_catalog(folder).notes)
    assert all(name in notes for name in (*unfit, "out.md", "'out'", "a.pdf"))
    with pytest.raises(InputError, match="is not UTF-8"):
        read_catalog(folder / "latin.md")
    (empty := folder / "empty").mkdir()
    for name in "train.pdf", "README.md":
        (empty / name).write_text("a data set")
        with pytest.raises(InputError, match="no documents to search"):
            read_catalog(empty)


def test_a_page_may_nest_deeper_than_the_stack(tmp_path):
    (tmp_path / "a.html").write_text("<span>" * 5_000 + "deep")
    assert passages(tmp_path / "a.html") == [("a.html", "", "deep")]


@pytest.mark.parametrize("most_words", [12, 400])
def test_no_word_is_lost_and_an_edit_keeps_the_other_ids(tmp_path, most_words):
    rng, path = random.Random(0), tmp_path / "a.md"
    paragraphs = [prose(rng, rng.randint(3, most_words)) for _ in range(300)]
    path.write_text("\n\n".join(paragraphs))
    before = read_catalog(path).records
    assert " ".join(before["text"]).split() == " ".join(paragraphs).split()
    assert before["text"].str.len_chars().max() <= 800
    path.write_text("\n\n".join([prose(rng, 20), *paragraphs]))
    assert len({*before["id"]} - {*read_catalog(path).records["id"]}) <= 3 < len(before) / 5


def test_repeated_passages_have_ids_of_their_own(tmp_path):
    (tmp_path / "a.md").write_text("# A\nSame.\n# A\nSame.")
    assert read_catalog(tmp_path).records["id"].n_unique() == 2


def test_an_update_replaces_a_documents_passages(folder, tmp_path):
    def run(*words):
        result = CliRunner().invoke(main, [*map(str, words)])
        assert result.exit_code == 0, result.output
        return Index.open(tmp_path / "i.nv")

    old = run("build", folder, "--out", tmp_path / "i.nv", "--filter", "source")
    (folder / "guide.md").write_text(GUIDE.replace("Light it outside", "Never light it in a tent"))
    (folder / "notes.txt").unlink()
    new = run("update", tmp_path / "i.nv", "--upsert", folder)
    assert len({*old.ids()} - {*new.ids()}) == len({*new.ids()} - {*old.ids()}) == 1
    (hit,) = Client(Broker(new)).search("stoves", 1, where="source=guide.md")
    assert hit.record["text"] == "Never light it in a tent."
    assert len(run("update", tmp_path / "i.nv", "--sync", folder)) == len(old) - 1
    with pytest.raises(InputError, match="may be the index's 'shop/returns"):
        new.updated(folder / "shop")


def test_a_document_is_deleted_by_its_source():
    texts = ("a.md", "tents"), ("a.md", "pegs"), ("kit/a.md", "stoves")
    index = Index.build([Document(text, metadata={"source": source}) for source, text in texts])
    index = index.updated(delete=["a.md", index.ids()[0], "b.md"])
    assert [record["text"] for record in index.records()] == ["stoves"]
    assert (index.report.change.deleted, index.report.notes) == (
        2,
        ("there is no id 'b.md' to delete",),
    )


def test_a_txt_file_is_a_document_only_if_its_lines_are_wrapped_prose(tmp_path):
    rng, path = random.Random(0), tmp_path / "a.txt"
    titles = [prose(rng, 12)[:-1] for _ in range(6)]
    for lines in titles, [*titles[:3], "", *titles[3:]], [f"{title}.\n" for title in titles]:
        path.write_text("\n".join(lines))
        assert len(read_catalog(path).texts) == 6
    paragraphs = [prose(rng, 60) for _ in range(3)]
    path.write_text("\n\n".join(map(textwrap.fill, paragraphs)))
    assert read_catalog(path).texts == paragraphs
    assert len(read_queries(path)) > 10


def test_langchains_documents_keep_their_ids_and_metadata():
    metadata = {"source": "a.pdf", "id": 7, "title": "Manual", "page": 2}
    documents = [
        Document("Pitch the tent", id="tent", metadata={"page": 1}),
        Document("Light the stove", metadata=metadata),
        Document("Lace the boots", metadata=metadata),
    ]
    index = Index.build(documents, filters=["page"])
    assert index.report.text_columns == ("text",)
    (hit,) = Client(Broker(index)).search("stove", 1, where="page>1")
    kept = {"source": "a.pdf", "source_id": 7, "title": "Manual", "page": 2}
    assert hit.record == {"text": "Light the stove", **kept}
    assert {*index.updated(documents[:0:-1]).ids()} == {*index.ids()} > {"tent"}
    with pytest.raises(InputError, match="row 1"):
        Index.build([documents[0], "text"])


def test_build_and_update_count_the_texts_that_were_cut_short():
    texts = [" ".join(f"w{n}" for n in range(count)) for count in (128, 129)] + ["ha " * 2_000]
    index = Index.build(texts, ids=[*"abc"])
    assert "cut short 2 of 3 texts" in " ".join(index.report.notes)
    assert "cut short 1 of 1" in " ".join(index.updated(["x " + texts[1]], ids=["d"]).report.notes)


def test_a_sync_never_deletes_a_document_that_it_cannot_read(tmp_path):
    for name, text in ("menu", "Piñata and café"), ("tents", "Air a tent"), ("boots", "Dry boots"):
        (tmp_path / f"{name}.md").write_bytes(text.encode("cp1252"))
    index = Index.build(tmp_path, encoding="cp1252")
    with pytest.raises(InputError, match=r"'menu\.md' is in the index, but is now not UTF-8"):
        index.updated(sync=tmp_path)
    (tmp_path / "menu.md").rename(tmp_path / "never indexed.md")
    assert len(index.updated(sync=tmp_path)) == 2


def test_an_encoding_reaches_a_folder(tmp_path):
    (tmp_path / "menu.md").write_bytes("Piñata and café".encode("cp1252"))
    assert read_catalog(tmp_path, encoding="cp1252").texts == ["Piñata and café"]
    with pytest.raises(InputError, match="--encoding"):
        read_catalog(tmp_path)
    with pytest.raises(InputError, match="not a text encoding"):
        read_catalog(tmp_path, encoding="base64")

"""Find the documents in a folder, and read them as passages."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import polars as pl

from nearveil import limits
from nearveil.catalog.documents.passages import Passages, passage_ids
from nearveil.errors import InputError
from nearveil.tables.packed import check_encoding, reading

_MARKDOWN, _HTML = (".md", ".markdown", ".mdx"), (".html", ".htm", ".xhtml")
MARKUP_SUFFIXES = *_MARKDOWN, *_HTML
SUFFIXES = *MARKUP_SUFFIXES, ".txt", ".text", ".rst"
_OTHERS_FOLDERS = "node_modules", "__pycache__", "site-packages"
_ABOUT_A_FOLDER = "readme", "license", "licence"
_FOREIGN = "not Markdown, text or HTML"
_HEADING_CHARACTERS = 300
_WRAPPED_WIDTHS = range(50, 121)


class _Unreadable(InputError):
    """A file cannot be a document. The message is a phrase such as "binary", for use in a note."""


def read_documents(path: Path, encoding: str | None = None) -> Passages:
    """Read the passages of a file or a folder.

    Unreadable files in a folder are noted and skipped.
    """
    if encoding is not None:
        check_encoding(encoding)
    left_out: dict[str, list[str]] = defaultdict(list)
    is_folder, sources, rows, unreadable = path.is_dir(), [], [], []
    root = path if is_folder else path.parent
    for file in _files(path, left_out) if is_folder else [path]:
        source = _name(file, root)
        try:
            own = [*_passages(file, encoding)]
        except _Unreadable as cause:
            if not is_folder:
                raise InputError(
                    f"{path} is {cause}; a document is UTF-8 text of up to "
                    f"{limits.DOCUMENT_BYTES >> 20} MB, so convert it or split it"
                ) from None
            left_out[str(cause)].append(source)
            unreadable.append((source, str(cause)))
            continue
        sources.append(source)
        ids = passage_ids((source, f"{heading}\n{text}") for heading, text in own)
        rows += [(key, source, *passage) for key, passage in zip(ids, own, strict=True)]
    notes = [f"left out as {cause}: {_some(names)}" for cause, names in left_out.items()]
    # A data set's folder has a README too, which is not what its user means to search.
    is_data = _FOREIGN in left_out and all(Path(s).stem.lower() in _ABOUT_A_FOLDER for s in sources)
    if not rows or is_data:
        raise InputError(
            f"{path} has no documents to search{''.join(f' ({note})' for note in notes)}; "
            "give Markdown, text or HTML files, or name the file of a table"
        )
    frame = pl.DataFrame(
        rows, dict.fromkeys(["id", "source", "heading", "text"], pl.String), orient="row"
    )
    documents = f"{len(sources):,} documents" if len(sources) > 1 else sources[0]
    notes.insert(0, f"cut {documents} into {len(rows):,} passage{'s' * (len(rows) > 1)}")
    return Passages(
        frame, str(path), notes=tuple(notes), documents=tuple(sources), unreadable=tuple(unreadable)
    )


def is_wrapped_prose(start: bytes) -> bool:
    """Whether a .txt file holds paragraphs that were wrapped to a width, not one text a line."""
    lines = map(str.strip, start.decode(errors="replace").splitlines())
    paragraphs = [one.strip().split("\n") for one in "\n".join(lines).split("\n\n") if one.strip()]
    breaks = [pair for paragraph in paragraphs for pair in pairwise(paragraph)]
    inside_sentences = sum(
        len(line) in _WRAPPED_WIDTHS and line[-1] not in ".?!" for line, _ in breaks
    )
    ended = sum(
        own[-1].rstrip("\"')").endswith((".", "?", "!", ":")) for own in paragraphs if own[1:]
    )
    return (
        2 * inside_sentences > len(breaks) and 2 * ended > sum(len(p) > 1 for p in paragraphs) > 1
    )


def _files(root: Path, left_out: dict[str, list[str]]) -> Iterator[Path]:
    """Yield a folder's documents. Links are skipped, as they repeat a file or leave the folder."""
    waiting, inside = [root], root.resolve()
    while waiting:
        with reading(folder := waiting.pop()):
            entries = sorted(folder.iterdir())
        for entry in entries:
            is_document = entry.suffix.lower() in SUFFIXES
            if entry.name.startswith(".") or entry.name in _OTHERS_FOLDERS:
                continue
            if entry.is_symlink():
                if not Path(os.path.realpath(entry)).is_relative_to(inside):
                    left_out["a link that leaves the folder"].append(_name(entry, root))
            elif entry.is_dir():
                waiting.append(entry)
            elif is_document and entry.is_file():
                yield entry
            else:
                left_out[_FOREIGN].append(_name(entry, root))


def _passages(file: Path, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each passage of a file."""
    # Only documents need these libraries, so other catalogues do not wait for them.
    from nearveil.catalog.documents import markup
    from nearveil.catalog.documents.cutting import cut

    with reading(file), file.open("rb") as stream:
        content = stream.read(limits.DOCUMENT_BYTES + 1)
    if len(content) > limits.DOCUMENT_BYTES:
        raise _Unreadable(f"over {limits.DOCUMENT_BYTES >> 20} MB")
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    if b"\0" in content and not (is_utf16 or encoding):
        raise _Unreadable("binary")
    if (suffix := file.suffix.lower()) in _HTML:
        sections = markup.html_sections(content)
    else:
        try:
            text = content.decode(encoding or ("utf-16" if is_utf16 else "utf-8-sig"))
        except UnicodeError:
            raise _Unreadable(f"not {encoding or 'UTF-8'} (see --encoding or encoding=)") from None
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        sections = (markup.markdown_sections if suffix in _MARKDOWN else markup.text_sections)(text)
    for section in sections:
        heading = " > ".join(section.headings)[-_HEADING_CHARACTERS:]
        yield from ((heading, passage) for passage in cut(section.paragraphs))


def _name(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix().encode(errors="backslashreplace").decode()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if names[3:] else ""
    return ", ".join(repr(name) for name in names[:3]) + more

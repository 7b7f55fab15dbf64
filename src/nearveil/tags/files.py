"""Tag the pages in files and folders. A page that cannot be tagged does not stop the others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from nearveil.advertising.judging.genres import UNJUDGED
from nearveil.advertising.pages import Article
from nearveil.core.files import replacing
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError
from nearveil.tags import AUTO, LEFT_OUT, Tag, checked_genre, kept_genre, make_tags
from nearveil.tags.document import Document, put_tag_in_bytes, read_document
from nearveil.text import Encoder
from nearveil.visits.genres.names import genre_name

_SUFFIXES = (".html", ".htm")
_PAGES_AT_ONCE = 1_000


class Outcome(NamedTuple):
    """The result of tagging one page. `tag` is None if the page could not be tagged."""

    name: str
    tag: Tag | None
    why_left_out: str
    """Why the page adds no interest. It is empty for a page that does."""


class _File(NamedTuple):
    path: Path
    html: bytes
    document: Document
    genre: str | None


def tag_title(title: str, text: str, genre: str | None, encoder: Encoder) -> Outcome:
    document = Document(Article(title, text, text), None)
    [tag] = make_tags([document], [checked_genre(genre)], encoder)
    return Outcome("this page", tag, _why_left_out(tag))


def tag_files(
    given: Sequence[Path],
    genre: str | None,
    encoder: Encoder,
    *,
    write: bool = False,
    progress: Progress = silent,
) -> list[Outcome]:
    """Make the tag of each HTML file in these files and folders. With `write`, also insert it."""
    genre, named = checked_genre(genre), set(given)
    paths = list(dict.fromkeys(page for path in given for page in _pages_in(path)))
    if not paths:
        raise InputError(f"there is no {' or '.join(_SUFFIXES)} file in {given[0]}; check the path")
    outcomes: dict[Path, Outcome] = {}
    for start in range(0, len(paths), _PAGES_AT_ONCE):
        files = []
        for path in paths[start : start + _PAGES_AT_ONCE]:
            try:
                files.append(_read(path, genre, path in named))
            except InputError as error:
                removed = write and _remove_stale_tag(path)
                done = "its old tag was removed" if removed else "it was not tagged"
                outcomes[path] = Outcome(str(path), None, f"{done}, since {error}")
        tags = make_tags([file.document for file in files], [file.genre for file in files], encoder)
        for file, tag in zip(files, tags, strict=True):
            outcomes[file.path] = Outcome(str(file.path), tag, _why_left_out(tag))
        if write:
            with ThreadPoolExecutor() as writers:  # Each write mostly waits for the disk.
                list(writers.map(_write, files, tags))
        progress("Tagging pages", len(outcomes), len(paths))
    return [outcomes[path] for path in paths]


def _pages_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        one for one in path.rglob("*") if one.suffix.lower() in _SUFFIXES and one.is_file()
    )


def _read(path: Path, genre: str | None, is_named: bool) -> _File:
    document = read_document(html := path.read_bytes())
    if not document.article.title:
        raise InputError("it has no title; give it a <title>")
    if "\N{REPLACEMENT CHARACTER}" in document.article.title:
        raise InputError("its title cannot be decoded; declare its encoding with <meta charset>")
    if genre is None or not is_named:
        # A genre for a whole folder must not undo the protection that one page was given.
        kept, origin = kept_genre(document)
        if kept in LEFT_OUT and (origin == "given" or genre != AUTO):
            genre = None
    return _File(path, html, document, genre)


def _write(file: _File, tag: Tag) -> None:
    html = put_tag_in_bytes(file.html, tag.html, file.document.old_tag is not None)
    if html != file.html:
        with replacing(file.path.resolve()) as new:
            new.write(html)


def _remove_stale_tag(path: Path) -> bool:
    """Remove a tag that describes the page's former content. Return whether there was one."""
    old_tag = read_document(html := path.read_bytes()).old_tag
    # A tag that adds no interest stays, since its genre may have been set by hand.
    if old_tag is None or genre_name(old_tag.get("data-genre", "")) in LEFT_OUT:
        return False
    with replacing(path.resolve()) as new:
        new.write(put_tag_in_bytes(html, "", has_old_tag=True))
    return True


def _why_left_out(tag: Tag) -> str:
    if tag.genre == UNJUDGED:
        return "its language cannot be judged"
    if tag.genre not in LEFT_OUT:
        return ""
    return {
        "judged": f"its genre seems to be {tag.genre}; if that is wrong, give it a --genre",
        "given": f"its genre was set to {tag.genre}",
        "old tag": f"its old tag says {tag.genre}; to judge it again, give it --genre {AUTO}",
    }[tag.origin]

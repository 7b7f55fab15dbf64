"""Normalises the values that filters compare, and splits texts that list several values.

A manifest holds each cell as `spellings` gives it. The client finds the members of its lists,
so that an index from any release is read alike. The broker chose those texts, so nothing here
may raise, or take more than linear time over them.
"""

import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_CODE = r"[a-z]{1,3}(?:-[a-z]{2,4})?"
_CODES = re.compile(rf"(?:{_CODE} ?[,;|] ?)+(?:{_CODE})?")  # such as "US, CA" and "en-GB;fr"

# "M,L,XXXL" is surely a list. "Canada, Mexico" and "Acme, Inc." look alike, and only one is.
_SURE_SEPARATOR = re.compile(r"[,;|、،•](?! )")
_ANY_SEPARATOR = re.compile(r"[,;|、،•/](?!(?<=\d/)\d)")  # but not the slash of "1/2"
_NEVER_A_LIST = re.compile(
    r"n/a|\w+://[^ ,;|]*|[^\d,;|]*(\d\d?(,\d{3})+(\.\d+)?|\d{3}(,000)+|\d+,5)[^\d,;|]*"
)
_PATH_LEVELS = 12
_ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789 -"
_BRACKETS = ("[]", "{}", "()")
QUOTED = re.compile(r"""(?:^|(?<=[,;|]))\s*(?:"([^"]*)"|'([^']*)')\s*(?=$|[,;|])""")
MAY_LIST = re.compile(r"[,;|、،•/\[{(>]")
"""A text with none of these characters is its own only member."""


def spellings(value: object) -> tuple[str, ...]:
    """Return a value with case and spacing normalised, and then any short codes that it lists."""
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    text = " ".join(text.casefold().replace("_", " ").split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return (whole[1],)
    if isinstance(value, float) and round(value, 2) == value:  # as a price is typed
        return text, f"{value:.2f}"
    codes = re.findall(_CODE, text) if _CODES.fullmatch(text) else []
    return (text, *codes) if text else ()


def lines_of(value: object) -> list[object]:
    """Split a text at line breaks and tabs, which `spellings` would turn into spaces."""
    if not isinstance(value, str) or value.isprintable():
        return [value]
    return [line for line in value.replace("\t", "\n").splitlines() if line.strip()] or [value]


def names_in(text: str) -> list[str]:
    """Split a normalised text where it is certainly a list. Each piece may be a list too."""
    return _split(_unbracketed(text), _SURE_SEPARATOR)


def parts_of(name: str) -> list[str]:
    """Split a name at every character that might separate the members of a list."""
    return _split(name, _ANY_SEPARATOR)


def paths_to(name: str) -> list[str]:
    """Return ["shoes", "shoes > boots"] for "shoes>boots", or [] if the name is not a path."""
    levels = [level.strip() for level in name.split(">", _PATH_LEVELS - 1)]
    if len(levels) == 1 or not all(levels):
        return []
    return [" > ".join(levels[: depth + 1]) for depth in range(len(levels))]


class Member(NamedTuple):
    """One of the names in a filter's value. Only the index shows whether it is a list in turn."""

    name: str
    parts: tuple[str, ...]
    """The values that it lists, if it is a list."""

    def values(self, wanted: bool, names: Container[str]) -> tuple[str, ...]:
        """Return the name or its parts, judging by the `names` that the field's items have."""
        name, parts = self
        if parts == (name,):
            return parts
        is_known, are_known = name in names, [part in names for part in parts]
        # In doubt, take the reading that lets fewer items through, so that no hit breaks either.
        if not wanted:
            is_list = any(are_known) or not is_known
        elif is_known:
            is_list = all(are_known) and "/" not in name  # "black/white" asks for both
        else:
            is_list = any(are_known)
        return parts if is_list else (name,)


def members_of(value: object) -> list[Member]:
    """Split a filter's value as far as is possible without the index."""
    members: list[Member] = []
    for line in lines_of(value) if isinstance(value, str) else ():
        text, *codes = spellings(line) or ("",)
        text = "" if codes else _unbracketed(text)
        quoted = [(spellings(one[1] or one[2]) or ("",))[0] for one in QUOTED.finditer(text)]
        members += [Member(name, (name,)) for name in (*codes, *map(_tidy_path, quoted))]
        members += [
            Member(_tidy_path(name), (*map(_tidy_path, parts_of(name)),))
            for name in _split(QUOTED.sub("", text), _SURE_SEPARATOR)
        ]
    return members


def near_spellings(text: str, alphabet: str = _ALPHABET) -> Iterator[str]:
    """Yield each text that one swapped, dropped, added or changed character makes of this one."""
    letters = sorted({*text, *alphabet})
    cuts = [(text[:at], text[at:]) for at in range(len(text) + 1)] if 2 < len(text) <= 24 else []
    for head, tail in cuts:
        yield head + tail[1:2] + tail[:1] + tail[2:]
        yield head + tail[1:]
        yield from (head + letter + rest for letter in letters for rest in (tail, tail[1:]))


def _tidy_path(name: str) -> str:
    return [name, *paths_to(name)][-1]


def _unbracketed(text: str) -> str:
    return text[1:-1].strip() if text[:1] + text[-1:] in _BRACKETS else text


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    pieces = separator.split(text)
    if len(pieces) > 1 and _NEVER_A_LIST.fullmatch(text):
        return [text]
    return [member for piece in pieces if (member := _trimmed(piece))]


def _trimmed(piece: str) -> str:
    piece = piece.strip()
    if not piece.endswith(('"', "'", "0")):
        return piece
    if piece[:1] + piece[-1:] in ('""', "''") and piece[0] not in piece[1:-1]:
        piece = piece[1:-1].strip()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(piece)) else piece

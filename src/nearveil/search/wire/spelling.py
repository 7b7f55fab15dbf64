"""The spelling in which filters compare values, and how a text lists several.

A manifest holds each cell as `spellings` gives it. The client finds the members of its lists,
so that an index from any release is read alike. The broker chose those texts, so nothing here
may raise, or take more than linear time over them.
"""

import re
import unicodedata
from collections.abc import Container, Iterator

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
_BRACKETS = ("[]", "{}", "()")
QUOTED = re.compile(r"""(?:^|(?<=[,;|]))\s*(?:"([^"]*)"|'([^']*)')\s*(?=$|[,;|])""")
MAY_LIST = re.compile(r"[,;|、،•/\[{(>]")
"""A text with none of these characters is its own only member."""


def spellings(value: object) -> tuple[str, ...]:
    """What a value matches: itself in any case or spacing and, if it lists codes, each of those."""
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    text = " ".join(text.casefold().replace("_", " ").split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return (whole[1],)
    if isinstance(value, float) and round(value, 2) == value:  # as a price is typed
        return text, f"{value:.2f}"
    codes = re.findall(_CODE, text) if _CODES.fullmatch(text) else []
    return (text, *codes) if text else ()


def lines_of(value: object) -> list[object]:
    """The members of a text that has one on each line or between tabs, which spelling hides."""
    if not isinstance(value, str) or value.isprintable():
        return [value]
    return [line for line in value.replace("\t", "\n").splitlines() if line.strip()] or [value]


def names_in(text: str) -> list[str]:
    """The members that a spelled text surely has. Each may be one name, or a list in its turn."""
    return _split(_unbracketed(text), _SURE_SEPARATOR)


def parts_of(name: str) -> list[str]:
    """The members that a name has if it is a list."""
    return _split(name, _ANY_SEPARATOR)


def paths_to(name: str) -> list[str]:
    """For a path such as "shoes>boots", each one that leads to it, and last itself, all tidied."""
    levels = [level.strip() for level in name.split(">", _PATH_LEVELS - 1)]
    if len(levels) == 1 or not all(levels):
        return []
    return [" > ".join(levels[: depth + 1]) for depth in range(len(levels))]


def meanings(value: object, wanted: bool, names: Container[str]) -> list[tuple[str, ...]]:
    """The values that a filter's value lists, each as its spellings.

    `names` holds what the items of its field surely have, which tells a name from a list.
    """
    whole = spellings(value) or ("",)
    if not isinstance(value, str):
        return [whole]
    found: list[str] = []
    for line in lines_of(value):
        text, *codes = spellings(line) or ("",)
        found += codes or map(_tidy_path, _members(text, wanted, names))
    # An item may have the whole text too, with its quotes or brackets.
    return [(member, whole[0]) for member in found] or [whole]


def near_spellings(text: str) -> Iterator[str]:
    """The texts that are one slip of the hand away. Trying these costs the same for any index."""
    letters = sorted({*text, *"abcdefghijklmnopqrstuvwxyz0123456789 -"})
    cuts = [(text[:at], text[at:]) for at in range(len(text) + 1)] if 2 < len(text) <= 24 else []
    for head, tail in cuts:
        yield head + tail[1:2] + tail[:1] + tail[2:]
        yield head + tail[1:]
        yield from (head + letter + rest for letter in letters for rest in (tail, tail[1:]))


def _members(text: str, wanted: bool, names: Container[str]) -> Iterator[str]:
    text = _unbracketed(text)
    for quoted in QUOTED.finditer(text):
        yield (spellings(quoted[1] or quoted[2]) or ("",))[0]
    for name in _split(QUOTED.sub("", text), _SURE_SEPARATOR):
        parts = parts_of(name)
        is_known, *are_known = (_tidy_path(one) in names for one in (name, *parts))
        # In doubt, take the reading that lets fewer items through, so that no hit breaks either.
        if not wanted:
            is_list = any(are_known) or not is_known
        elif is_known:
            is_list = all(are_known) and "/" not in name  # "black/white" asks for both
        else:
            is_list = any(are_known)
        yield from parts if is_list else [name]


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

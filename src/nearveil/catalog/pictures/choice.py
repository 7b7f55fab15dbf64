"""The places that the user lets pictures come from, and the errors of a single picture."""

from collections.abc import Iterable

from nearveil import limits
from nearveil.errors import InputError

PRIVATE, PROXY, ANY_FOLDER = PLACES = "private", "proxy", "any-folder"
"""The places that pictures come from only if the user names them."""

Places = tuple[str, ...]


class PictureError(Exception):
    """One picture failed. The message never quotes the feed, so equal failures can be counted."""


class PassingError(PictureError):
    """The failure may be temporary, so an earlier copy of the picture can still be used."""


def chosen_places(
    pictures: bool | None, named: Iterable[str], before: Places | None = None
) -> Places | None:
    """Return the allowed places, or None if pictures are off. `before` is the index's choice."""
    places = tuple(sorted({named} if isinstance(named, str) else set(named)))
    if unknown := [place for place in places if place not in PLACES]:
        raise InputError(
            f"pictures cannot come from {unknown[0]!r:.40}; choose from {', '.join(PLACES)}"
        )
    if places and pictures is False:
        raise InputError("pictures are turned off, so leave out --pictures-from or pictures_from=")
    if pictures or places:
        return places
    return before if pictures is None else None


def needing(place: str) -> str:
    """Return the end of a message, which says how to allow a place."""
    return f"which needs --pictures-from {place} or pictures_from="


def within_limit(content: bytes) -> bytes:
    if len(content) > limits.PICTURE_FILE_BYTES:
        raise PictureError(f"over {limits.PICTURE_FILE_BYTES >> 20} MB")
    return content

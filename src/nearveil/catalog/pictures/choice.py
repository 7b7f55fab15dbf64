"""What the user allows of a feed's pictures, and how one picture fails."""

from collections.abc import Iterable

from nearveil import limits
from nearveil.errors import InputError

PRIVATE, PROXY, ANY_FOLDER = PLACES = "private", "proxy", "any-folder"
"""The places that pictures come from only if the user names them."""

Places = tuple[str, ...]


class PictureError(Exception):
    """Why one picture is missing. It quotes nothing of the feed, so like failures read alike."""


class PassingError(PictureError):
    """The host failed in a way that may pass, so an earlier copy of the picture still serves."""


def chosen_places(
    pictures: bool | None, named: Iterable[str], before: Places | None = None
) -> Places | None:
    """The places allowed, or None if pictures are not wanted. An index keeps its earlier choice."""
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
    return f"which needs --pictures-from {place} or pictures_from="


def within_limit(content: bytes) -> bytes:
    if len(content) > limits.PICTURE_FILE_BYTES:
        raise PictureError(f"over {limits.PICTURE_FILE_BYTES >> 20} MB")
    return content

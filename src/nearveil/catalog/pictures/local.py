"""Read a picture that needs no network: a file beside the feed, or a data: URI."""

import base64
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes, urlsplit
from urllib.request import url2pathname

from nearveil import limits
from nearveil.catalog.pictures.choice import (
    ANY_FOLDER,
    PictureError,
    Places,
    needing,
    within_limit,
)


def read_inline(uri: str) -> bytes:
    kind, _, text = uri.partition(",")
    try:
        content = unquote_to_bytes(text)
        return within_limit(base64.b64decode(content) if "base64" in kind.lower() else content)
    except ValueError:
        raise PictureError("a damaged data: URI") from None


def read_file(address: str, folder: Path | None, places: Places) -> bytes:
    """Read a picture's file. `folder` is the feed's resolved folder, or None if it has none."""
    try:
        if address.lower().startswith("file:"):
            address = url2pathname(urlsplit(address).path)
        for spelling in address, unquote(address).replace("\\", "/"):
            path = ((folder or Path()) / spelling).resolve()
            if ANY_FOLDER not in places and not (folder and path.is_relative_to(folder)):
                raise PictureError(f"outside the feed's folder, {needing(ANY_FOLDER)}")
            if path.is_file():  # a pipe or a device might never end
                with path.open("rb") as file:
                    return within_limit(file.read(limits.PICTURE_FILE_BYTES + 1))
    except (OSError, ValueError, RuntimeError):  # the last is for a loop of links
        raise PictureError("a file that cannot be read") from None
    raise PictureError("no such file")

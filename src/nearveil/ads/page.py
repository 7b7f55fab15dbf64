"""A page that someone has read, and its conversion to and from a publisher's tag."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.ads import stored
from nearveil.errors import InputError

NAME = "nearveil-page"


@dataclass(frozen=True, eq=False)
class Page:
    """One page that a person has read. `make_page` makes one from its title and text."""

    vector: NDArray[Any]
    """The page's vector in the catalogue's space. Only its direction counts."""
    genre: str
    label: str
    """The page's title. Pages with the same label count as one page that was read again."""
    time: float
    """When the page was read, in seconds since 1970."""
    encoder: str = ""
    """The fingerprint of the encoder that made the vector."""
    baseline: float = 0.0
    """The cosine that this encoder gives to unrelated texts."""


def tag_attributes(page: Page) -> dict[str, str]:
    """Return the attributes of a page's `meta` element. The vector takes a byte per dimension."""
    vector = np.asarray(page.vector, np.float64)
    if not np.isfinite(vector).all():
        raise InputError("the page's vector has a value that is not finite")
    direction = stored.pack_direction(vector) if vector.any() else bytes(len(vector))
    return {
        "name": NAME,
        "data-title": " ".join(page.label.split()),
        "data-genre": page.genre,
        "data-encoder": page.encoder,
        "data-baseline": f"{page.baseline:g}",
        "content": base64.b64encode(direction).decode(),
    }


def read_tag(values: Mapping[str, str], now: float) -> Page:
    """Return the page that a tag describes, given its attributes without the `data-` prefix."""
    try:
        vector = np.frombuffer(base64.b64decode(values["content"], validate=True), np.int8)
        baseline = float(values["baseline"])
        return Page(vector, values["genre"], values["title"], now, values["encoder"], baseline)
    except (KeyError, ValueError):
        raise InputError("the page's tag is damaged; make it again with `nearveil tag`") from None

"""The tag in which a page carries its own vector and genre, so that browsers run no encoder."""

import base64
from collections.abc import Mapping

import numpy as np

from nearveil.ads import stored
from nearveil.ads.page import Page
from nearveil.errors import InputError

NAME = "nearveil-page"


def tag_attributes(page: Page) -> dict[str, str]:
    """The attributes of a page's `meta` element. Its vector takes a byte for each dimension."""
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
    """Invert `tag_attributes`, given the names without their `data-`."""
    try:
        vector = np.frombuffer(base64.b64decode(values["content"], validate=True), np.int8)
        baseline = float(values["baseline"])
        return Page(vector, values["genre"], values["title"], now, values["encoder"], baseline)
    except (KeyError, ValueError):
        raise InputError("the page's tag is damaged; make it again with `nearveil tag`") from None

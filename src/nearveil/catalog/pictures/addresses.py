"""Find where a feed says that each item's picture is."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nearveil.tables import name_key

PICTURE = "picture"
"""The field of a record that the ad slot shows."""

_OF_A_PRODUCT = (
    *(PICTURE, "image_link", "image_src", "product_image_url", "image", "images", "image_url"),
    *("image_urls", "picture_url", "pictures", "featured_image", "main_image", "photo", "photos"),
    *("photo_url", "img", "img_url", "thumbnail", "thumbnail_url"),
)
_OF_A_VARIANT = "variant_image", "variant_image_url"
_INNER_NAMES = "src", "url", "link"

_SUFFIX = r"\.(?:jpe?g|png|gif|webp|avif|svg|bmp|tiff?|heic)"
_ADDRESS = re.compile(rf"(?is)data:|(?:[a-z][a-z\d+.-]*:)?//|.*{_SUFFIX}$")
# A comma may be within an address, as in "w_90,h_90", so only some commas end one.
_FIRST = re.compile(rf"(?i).*?(?:{_SUFFIX}(?= ?[,;])|(?=[|\n]|[,; ]https?://|$))")
_JSON_LIST = re.compile(r"""\[\s*["']([^"']+)""")


def picture_columns(names: Iterable[str], id_column: str | None) -> list[str]:
    """Return the columns that may hold an item's main picture, the likeliest first."""
    is_variant = name_key(id_column or "").startswith("variant")
    usual = _OF_A_VARIANT + _OF_A_PRODUCT if is_variant else _OF_A_PRODUCT + _OF_A_VARIANT
    spelled = {name_key(name): name for name in names}
    return [spelled[key] for key in map(name_key, usual) if key in spelled]


def first_address(cell: Any) -> str | None:
    """Return the first URL, path or data: URI in a cell. Shops list their main picture first."""
    return next(filter(_ADDRESS.match, _listed(cell)), None)


def is_inline(address: str | None) -> bool:
    return (address or "")[:5].lower() == "data:"


def _listed(cell: Any) -> Iterator[str]:
    if isinstance(cell, dict):
        cell = [cell.get(name) for name in _INNER_NAMES]
    if isinstance(cell, list):
        for member in cell:
            yield from _listed(member)
    elif isinstance(cell, str) and is_inline(cell := cell.strip()):
        yield cell
    elif isinstance(cell, str) and (quoted := _JSON_LIST.match(cell)):
        yield quoted[1].replace("\\/", "/")
    elif isinstance(cell, str) and (first := _FIRST.match(cell)):
        # WooCommerce writes a comma within an address as "\,".
        yield first[0].strip(" ,;").replace("\\,", ",")

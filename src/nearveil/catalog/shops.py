"""Recognise the rows of WooCommerce's and Magento's exports that belong to another row's product.

Both give a product one row and each of its variants another, in any order. A WooCommerce variation
names its product in `Parent`. A Magento product lists its variants in `configurable_variations`,
and has a further row for each store view that overrides one of its values.
"""

from dataclasses import dataclass, replace

import polars as pl

from nearveil.catalog.rearranged import picked
from nearveil.catalog.terms.columns import as_text
from nearveil.tables import Table

# WooCommerce translates the header but not the types. Its first columns are ID, Type and SKU.
_VARIATION = r"^(?:subscription_)?variation(?:,|$)"
_VARIABLE = r"^variable(?:[,-]|$)"
_LISTED_SKU = r"(?:^|\|)sku=[^,|]+"


@dataclass(frozen=True)
class Parents:
    """The product to which each row of a table belongs."""

    rows: pl.Series
    """For each row, the number of its product's row. That is its own, unless it is a variant."""
    key: str
    """The column of the products' ids."""
    link: str
    """The column that ties variants to their products."""


def find_parents(table: Table) -> Parents | None:
    """Return each row's product, or None if no row is a variant of another."""
    return _woocommerce_parents(table) or _magento_parents(table)


def without_store_views(table: Table) -> Table:
    """Leave out a Magento product's rows for store views, if its default row is there too."""
    view, sku = table.find(["store_view_code"]), table.find(["sku"])
    if not view or not sku:
        return table
    is_default, skus = _text(table, view).is_null(), _text(table, sku)
    is_extra = ~is_default & skus.is_in(skus.filter(is_default).implode()).fill_null(False)
    if not is_extra.any():
        return table
    note = f"left out {is_extra.sum():,} of the rows, which repeat a product for a store view"
    return picked(replace(table, notes=(*table.notes, note)), (~is_extra).arg_true().to_list())


def _woocommerce_parents(table: Table) -> Parents | None:
    names = table.frame.columns
    kind = table.find(["type"]) or (names[1] if names[2:] and names[0] == "ID" else None)
    if not kind or not (is_variant := _text(table, kind).str.contains(_VARIATION)).any():
        return None
    number, sku = table.find(["id"]), table.find(["sku"]) or names[min(2, len(names) - 1)]
    # A variation names its product by SKU, or as id:7 if the product has none.
    spellings = [_text(table, sku), *(["id:" + _text(table, number)] if number else [])]
    is_product = _text(table, kind).str.contains(_VARIABLE)
    products = {name: row for row in is_product.arg_true() for name in (s[row] for s in spellings)}
    products.pop(None, None)
    links = [parent] if (parent := table.find(["parent"])) else names
    found = {name: _rows_named(_text(table, name), products, is_variant) for name in links}
    link = max(found, key=lambda name: found[name].count() * (name != sku))
    key = number if number and not _text(table, number).has_nulls() else sku
    return _parents(found[link], key, link)


def _magento_parents(table: Table) -> Parents | None:
    link, sku = table.find(["configurable_variations"]), table.find(["sku"])
    if not link or not sku:
        return None
    listed = _text(table, link).str.extract_all(_LISTED_SKU)
    products = {
        pair.partition("=")[2]: row
        for row, pairs in enumerate(listed.to_list())
        for pair in pairs or ()
    }
    is_variant = listed.is_null()
    if visibility := table.find(["visibility"]):  # One that the shop lists by itself is an item.
        is_variant &= ~_text(table, visibility).str.contains("Catalog|Search").fill_null(False)
    return _parents(_rows_named(_text(table, sku), products, is_variant), sku, link)


def _rows_named(names: pl.Series, products: dict[str, int], is_variant: pl.Series) -> pl.Series:
    rows = names.replace_strict(products, default=None, return_dtype=pl.Int64)
    return pl.select(pl.when(is_variant).then(rows)).to_series()


def _parents(rows: pl.Series, key: str, link: str) -> Parents | None:
    own = pl.int_range(len(rows), eager=True)
    return Parents(rows.zip_with(rows.is_not_null(), own), key, link) if rows.count() else None


def _text(table: Table, name: str) -> pl.Series:
    """Return a column as text, in which a cell that is empty or nested is null."""
    column = table.frame[name].alias("cells")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    return as_text(column).replace("", None)

"""Join the rows that a shop's export gives one product, or make an item of each variant.

In Shopify's export, a product's first row has its title. The others repeat its handle or id, and
add a variant or a picture. `shops.py` recognises the rows of WooCommerce and Magento.
"""

import re
from dataclasses import replace

import polars as pl

from nearveil.catalog.columns import HANDLE_NAMES, tells_apart
from nearveil.catalog.fields import ABSENT
from nearveil.catalog.names import ID_NAMES
from nearveil.catalog.prose import usual_texts
from nearveil.catalog.rearranged import picked
from nearveil.catalog.records import plain
from nearveil.catalog.shops import Parents, find_parents, without_store_views
from nearveil.tables import Table, name_key
from nearveil.tables.cells import Cells

_OF_ONE_VARIANT = re.compile(
    "variant|price|cost|sku|barcode|gtin|upc|mpn|weight|inventory|stock|quantity|qty|value"
    r"|^ean|ean\d*$"  # but not the middle of "cleaning"
)


def with_whole_items(table: Table, id_column: str | None) -> tuple[Table, str | None]:
    """Return a table with a row for each item, and the column of its ids if that is known.

    An item is a product, unless `id_column` names the variants' own ids.
    """
    table = without_store_views(table)
    if parents := find_parents(table):
        is_variant = parents.rows != pl.int_range(len(parents.rows), eager=True)
        if id_column in (None, parents.key):
            table = _with_variant_skus(table, parents.key, is_variant)
            table = _with_cells_divided(table, parents, is_variant)
            return _products(table, parents.key, parents.rows, is_variant), parents.key
        return _variants_alone(table, parents, is_variant, id_column), id_column
    return _with_rows_joined(table, id_column)


def _with_variant_skus(table: Table, key: str, is_variant: pl.Series) -> Table:
    """If products have SKUs as ids, keeps the variants' SKUs in a column so that they are found."""
    if name_key(key) != "sku" or table.find(["variant_sku"]):
        return table
    skus = _only(table.frame[key], is_variant).alias("variant_sku")
    return replace(table, frame=table.frame.with_columns(skus))


def _with_cells_divided(table: Table, parents: Parents, is_variant: pl.Series) -> Table:
    """Blank the cells that must not be joined, where a product and its variants both have one.

    The product's title, description and pictures win. So do the variants' prices, stock and sizes.
    """
    frame = table.frame.to_dict()
    for name, column in table.frame.to_dict().items():
        if column.dtype.is_nested() or name == parents.key or name_key(name) == "sku":
            continue
        is_filled = _is_filled(column)
        if _OF_ONE_VARIANT.search(name_key(name)):
            overridden = parents.rows.filter(is_variant & is_filled)
            yields = ~is_variant & parents.rows.is_in(overridden.implode())
        else:
            yields = is_variant & (is_filled.gather(parents.rows) | (name == parents.link))
        frame[name] = _only(column, ~yields)
    return replace(table, frame=pl.DataFrame(frame))


def _variants_alone(
    table: Table, parents: Parents, is_variant: pl.Series, id_column: str | None
) -> Table:
    """Fill each variant's blank cells from its product's row, and then leave that row out."""
    shared = [
        name
        for name in table.frame.columns
        if not _OF_ONE_VARIANT.search(name_key(name)) and name not in (id_column, parents.link)
    ]
    table = _inheriting(table, shared, parents.rows, is_variant)
    is_item = is_variant | ~parents.rows.is_in(parents.rows.filter(is_variant).implode())
    note = f"left out {(~is_item).sum():,} of the rows, whose variants are the items"
    return picked(replace(table, notes=(*table.notes, note)), is_item.arg_true().to_list())


def _inheriting(table: Table, names: list[str], products: pl.Series, heirs: pl.Series) -> Table:
    """Fill the blank cells that `heirs` have in these columns from their rows in `products`."""
    frame, given, height = table.frame.to_dict(), dict(table.given), table.frame.height
    own = pl.int_range(height, eager=True)
    for name in names:
        is_filled = _is_filled(frame[name])
        if not (inherits := heirs & ~is_filled & is_filled.gather(products)).any():
            continue
        sources = products.zip_with(inherits, own)
        frame[name] = frame[name].gather(sources)
        if name in given:
            values = given[name].spread(height, ABSENT)
            kept = {row: values[at] for row, at in enumerate(sources) if values[at] != ABSENT}
            given[name] = Cells.of([*kept.values()], [*kept])
    return replace(table, frame=pl.DataFrame(frame), given=given)


def _is_filled(column: pl.Series) -> pl.Series:
    return column.fill_null("") != "" if column.dtype == pl.String else column.is_not_null()


def _only(column: pl.Series, is_kept: pl.Series) -> pl.Series:
    return column.zip_with(is_kept, column.clear(len(column)))


def _with_rows_joined(table: Table, id_column: str | None) -> tuple[Table, str | None]:
    """Handle exports in which a product's further rows repeat its handle or id."""
    title = usual_texts(table).get("title")
    key = table.find(HANDLE_NAMES) or id_column or table.find(ID_NAMES)
    if not title or not key or key == title or table.frame[key].dtype.is_nested():
        return table, id_column
    keys, titles = table.frame[key], table.frame[title]
    is_handle = bool(table.find(HANDLE_NAMES))
    if titles.dtype != pl.String or not (
        is_handle or (titles.has_nulls() and not keys.has_nulls())
    ):
        return table, id_column
    is_blank = titles.fill_null("") == ""
    keys = keys.forward_fill().zip_with(is_blank, keys)  # Some exports write a handle only once.
    if not (is_later := ~keys.is_first_distinct() & keys.is_not_null()).any():
        return table, id_column
    rows = pl.select(pl.int_range(len(keys)).alias("row"), keys.alias("key"))
    firsts = (
        rows.select(pl.col("row").min().over("key")).to_series().zip_with(is_later, rows["row"])
    )
    # An id that comes again with a title is a mistake, and so is a handle among other titles.
    repeats = (titles == titles.gather(firsts)).fill_null(False)
    continues = is_blank.filter(is_later)
    if not (continues | repeats.filter(is_later) if is_handle else continues).all():
        return table, id_column
    if id_column not in (None, key):
        return _variants(table, id_column or key, firsts, is_later & is_blank), id_column
    own = table.find([*ID_NAMES, "variant_sku"])
    body = usual_texts(table).get("body")
    is_bare = is_blank & table.frame[body].is_null() if body else is_blank
    if id_column is None and not is_bare.any() and own and tells_apart(table.frame[own]):
        return table, None  # Every row is a whole item with an id of its own.
    return _products(table, key, firsts, is_later), key


def _products(table: Table, key: str, firsts: pl.Series, is_later: pl.Series) -> Table:
    """Return a row for each product. Where its rows differ, the cell lists their values.

    `firsts` gives each row the number of its product's main row, and `is_later` marks the others.
    """
    products = picked(table, (~is_later).arg_true().to_list())
    frame, given = products.frame.to_dict(), dict(products.given)
    for column in table.frame:
        if column.name == key or column.dtype.is_nested() or not column.filter(is_later).count():
            continue
        cells = plain(column)
        cells = cells.replace("", None) if cells.dtype == pl.String else cells
        rows = pl.DataFrame({"first": firsts, "later": is_later, "cell": cells})
        rows = rows.sort("first", "later", maintain_order=True)
        lists = rows.group_by("first", maintain_order=True).agg(pl.col("cell").drop_nulls())["cell"]
        distinct = lists.list.unique(maintain_order=True)
        frame[column.name] = lists.list.first()
        given.pop(column.name, None)
        if (distinct.list.len() > 1).any():
            values = [v if len({*v}) > 1 else next(iter(v), None) for v in lists.to_list()]
            given[column.name] = Cells.of(values)
            if cells.dtype == pl.String:  # so that every variant's words are searched
                frame[column.name] = distinct.list.join(", ").replace("", None)
    note = (
        f"joined the {len(firsts):,} rows into {len(products.frame):,} products by {key!r}; "
        "to make each variant an item, name the column of their ids with --id or id_column="
    )
    return replace(products, frame=pl.DataFrame(frame), given=given, notes=(*table.notes, note))


def _variants(table: Table, id_column: str, firsts: pl.Series, continues: pl.Series) -> Table:
    """Copy a product's own cells to its variants, and drop rows that only add a picture."""
    is_picture, shared = continues & ~_is_filled(table.frame[id_column]), []
    for name, column in table.frame.to_dict().items():
        is_own = _OF_ONE_VARIANT.search(name_key(name)) or name == id_column
        if is_own and re.search("price|value", name_key(name)):
            is_picture &= ~_is_filled(column)
        is_shared = "image" in name_key(name) or not _is_filled(column).filter(continues).any()
        if is_shared and not is_own:
            shared.append(name)
    table = _inheriting(table, shared, firsts, continues)
    if not is_picture.any():
        return table
    note = f"left out {is_picture.sum():,} of the rows, which only add a picture to a product"
    return picked(replace(table, notes=(*table.notes, note)), (~is_picture).arg_true().to_list())

"""Users' files and arrays to one table of items, or to queries."""

from nearveil.catalog.reading import Catalog, read_catalog, read_queries

__all__ = ["Catalog", "read_catalog", "read_queries"]

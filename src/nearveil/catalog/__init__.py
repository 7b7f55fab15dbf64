"""Read users' files and arrays as a catalogue of items, or as queries."""

from nearveil.catalog.reading import Catalog, read_catalog, read_queries

__all__ = ["Catalog", "read_catalog", "read_queries"]

"""The client's half of a search, with no I/O in it. It needs only NumPy and msgspec."""

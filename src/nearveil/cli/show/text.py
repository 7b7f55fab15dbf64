"""Formats values for a terminal."""


def printable(value: object) -> str:
    """Return the value on one line, with control characters escaped so that they do nothing."""
    text = " ".join(str(value).split())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size(count: float) -> str:
    """Return a number of bytes in decimal units, such as "1.5 MB"."""
    for unit, amount in ("GB", 1e9), ("MB", 1e6), ("KB", 1e3):
        if count >= amount:
            return f"{count / amount:.{1 if count < 10 * amount else 0}f} {unit}"
    return f"{count:.0f} bytes"

"""Values as they are shown in a terminal."""


def printable(value: object) -> str:
    """Text that cannot steer a terminal: line breaks become spaces, other controls escapes."""
    text = " ".join(str(value).split())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size(count: float) -> str:
    """Bytes in decimal units."""
    for unit, amount in ("GB", 1e9), ("MB", 1e6), ("KB", 1e3):
        if count >= amount:
            return f"{count / amount:.{1 if count < 10 * amount else 0}f} {unit}"
    return f"{count:.0f} bytes"

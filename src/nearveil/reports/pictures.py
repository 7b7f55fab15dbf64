"""Pictures drawn with Matplotlib: their shared style, and how they are saved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearveil.core.files import check_output, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT = "#2b6cb0"
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")

_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    # Otherwise a pair of dollar signs in a user's name would start a formula.
    "text.parse_math": False,
}


def label(text: str, longest: int) -> str:
    """Return a user's text cut to `longest` characters, with its control characters replaced."""
    shown = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
    return shown if len(shown) <= longest else shown[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this size in inches, then save it so that only its owner can read it."""
    from matplotlib import style
    from matplotlib.figure import Figure

    check_output(path, PICTURE_SUFFIXES)
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, so the warning adds nothing.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield (figure := Figure(figsize=(width, height)))
        with replacing(path, private=True) as file:
            figure.savefig(file, format=path.suffix[1:].lower())

"""The look that all plots share, and saving them."""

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
    # Users' names stay text, where a pair of dollar signs would start a formula.
    "text.parse_math": False,
}


def label(text: str, longest: int) -> str:
    """A user's text, cut to fit and without the control characters that would spoil an SVG."""
    shown = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
    return shown if len(shown) <= longest else shown[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"


@contextmanager
def styled_figure(width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this size in inches. Draw it and save it within the block."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, which says as much as the warning.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(width, height))


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this size in inches, then save it for its owner's eyes only."""
    check_output(path, PICTURE_SUFFIXES)
    with styled_figure(width, height) as figure:
        yield figure
        with replacing(path, private=True) as file:
            figure.savefig(file, format=path.suffix[1:].lower())

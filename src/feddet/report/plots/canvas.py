"""The look that all plots share, and the rules that keep names legible and literal."""

import io
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from feddet.logs import printable

WIDTH = 11.0  # inches, which the page shows at about their natural size
INK, MUTED, FAINT = "#161c28", "#5b6577", "#b9c1ce"
# Tol's and Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc3311", "#aa4499", "#56b4e9", "#999933", "#882255")
_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",  # text stays text, so the viewer finds a font for any script
    "svg.hashsalt": "feddet",  # the same runs give the same files
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "text.color": INK,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff4",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
_MOST_MARKERS = 25


@dataclass(frozen=True)
class Line:
    name: str  # lines of one name share an entry in the legend
    colour: str
    width: float = 1.4
    dashes: str = "-"

    def draw(self, axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
        # A single point draws no line, so it always needs a marker.
        marker = "o" if np.size(x) == 1 or (np.size(x) <= _MOST_MARKERS and self.width > 1) else ""
        axes.plot(x, y, marker=marker, markersize=3, zorder=2 + self.width / 10, **self.style)

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "linewidth": self.width, "linestyle": self.dashes}


GLOBAL, CENTRALIZED = Line("global", INK, 2.2), Line("centralized", MUTED, 1.6, "--")


def figure(height_inches: float) -> Figure:
    return Figure((WIDTH, height_inches))


def lines_for(names: Sequence[str], together: str, dashes: str = "-") -> list[Line]:
    """A colour for each name. If there are too many, all share a thin line named `together`."""
    if len(names) > len(COLOURS):
        return [Line(together, FAINT, 0.7 if dashes == "-" else 1, dashes)] * len(names)
    return [Line(name, colour, dashes=dashes) for name, colour in zip(names, COLOURS, strict=False)]


def legend(axes: Axes | Figure, lines: Sequence[Line]) -> None:
    """Add a legend below a whole figure or one half of it, in as many columns as fit."""
    room = 140 if isinstance(axes, Figure) else 70  # characters
    distinct = list(dict.fromkeys(lines))
    if not distinct:
        return
    # Labels are passed explicitly, since Matplotlib hides any that starts with an underscore.
    handles = [Line2D([], [], **line.style) for line in distinct]
    labels = [label(line.name, room - 10) for line in distinct]
    columns = max(1, room // (max(map(width_of, labels)) + 9))
    if isinstance(axes, Figure):
        axes.legend(handles, labels, ncols=columns, loc="outside lower center")
    else:
        axes.legend(handles, labels, ncols=columns, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def label(name: str, room: int = 28) -> str:
    """Shorten a name to `room` characters. The middle goes, since names differ at their ends."""
    name = printable(name, limit=None)
    if width_of(name) <= room:
        return name
    head, tail = (
        sum(width < room / 2 for width in accumulate(map(width_of, end)))
        for end in (name, name[::-1])
    )
    return f"{name[:head]}…{name[-tail:]}"


def width_of(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        yield


def to_svg(drawn: Figure) -> bytes:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()

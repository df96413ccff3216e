"""Figures for print: a column or a page wide, with embedded fonts."""

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from measureprop.app.report.markup import escape_math

COLUMN_INCHES = 3.3
PAGE_INCHES = 6.8
NOTE_LETTERS_PER_INCH = 21  # The note below a figure is wrapped by this.
MAX_TICKS = 8  # An axis with at most this many values gets a tick at each.
SETTINGS = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # This is TrueType. Publishers reject the default, Type 3.
}


def use_paper_style(further: dict[str, Any] | None = None) -> Any:
    """Return a context, or decorator, within which figures are to be made and saved."""
    return matplotlib.rc_context(SETTINGS | (further or {}))


def make_panels(
    columns: int = 1, rows: int = 1, height: float = 2.5, **sharing: Any
) -> tuple[Figure, Any]:
    """Make a figure a column wide or, with several columns, a page wide. `height` is in inches."""
    width = COLUMN_INCHES if columns == 1 else PAGE_INCHES
    figure = Figure((width, height * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).ravel()


def scale_numeric_axis(axes: Axes, values: np.ndarray, *, is_linear: bool = False) -> None:
    """Make the axis logarithmic if its values span a decade and would crowd at the left.

    The values get a tick each, unless they are many or lie close together.
    """
    spans_decade = values[0] > 0 and values[-1] >= 10 * values[0]
    places = values
    if spans_decade and np.median(values) <= 0.55 * values[-1] and not is_linear:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        places = np.log(values)
    if len(values) <= MAX_TICKS and (np.diff(places) > np.ptp(places) / 16).all():
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
    elif places is values and (values % 1 == 0).all():
        axes.locator_params("x", integer=True)


def save(figure: Figure, path: Path, note: str) -> None:
    """Save a figure with `note` in small print below it. The title is left to the caption."""
    lines = textwrap.fill(note, int(NOTE_LETTERS_PER_INCH * figure.get_figwidth()))
    figure.supxlabel(escape_math(lines), fontsize=6, style="italic")
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    figure.savefig(path, dpi=150, metadata=metadata)

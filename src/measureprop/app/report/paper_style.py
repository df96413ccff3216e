"""Figures for print: a column or a page wide, with embedded fonts, and readable in grey."""

import textwrap
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from measureprop.app.report.comparison import compute_margin
from measureprop.app.report.plots import escape_math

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


class Style(NamedTuple):
    """A curve's style. The colours are mostly Okabe and Ito's, and markers differ in grey too."""

    label: str
    colour: str
    marker: str
    line: str


METHODS = {
    "mp": Style("MP", "#0072B2", "o", "-"),
    "mp_no_entropy": Style("MP, nu = 0", "#56B4E9", "v", ":"),
    "mp_short": Style("MP, 20 iterations", "#AA4499", "d", "-"),
    "mp_short_no_entropy": Style("MP, 20 iterations, nu = 0", "#DDAA33", "x", ":"),
    "sq_loss": Style("SQ-Loss", "#D55E00", "s", "--"),
    "mlp": Style("MLP", "#009E73", "^", "-."),
    "self_trained": Style("Self-trained", "#000000", "D", "-"),
    "mp_prior": Style("MP with MLP prior", "#332288", "P", "--"),
    "poisson": Style("Poisson", "#CC79A7", "X", "-"),
    "mbo": Style("Poisson MBO", "#882255", "*", "-."),
    "s3pcm": Style("S3PCM", "#E69F00", "<", ":"),
    "bnsm": Style("BNSM", "#999933", ">", "--"),
    "laprls": Style("LapRLS", "#999933", ">", ":"),
    "auto": Style("Auto", "#44AA99", "p", "-"),
}
# Other curves take these in turn. The lengths share no factor, so combinations rarely repeat.
OTHER_COLOURS = ("#333333", "#999999", "#661100", "#117733", "#CC6677")
OTHER_MARKERS = ("+", "h", "1", "8", "2", "H", "3")
OTHER_LINES = ("--", ":", "-", "-.")


def use_paper_style(further: dict[str, Any] | None = None) -> Any:
    """Return a context, or decorator, within which figures are to be made and saved."""
    return matplotlib.rc_context(SETTINGS | (further or {}))


def choose_styles(names: Iterable[str]) -> dict[str, Style]:
    """Choose a style for each curve. A built-in method has the same style in every figure."""
    others = zip(cycle(OTHER_COLOURS), cycle(OTHER_MARKERS), cycle(OTHER_LINES))
    return {name: METHODS.get(name) or Style(name, *next(others)) for name in dict.fromkeys(names)}


def make_panels(
    columns: int = 1, rows: int = 1, height: float = 2.5, **sharing: Any
) -> tuple[Figure, Any]:
    """Make a figure a column wide or, with several columns, a page wide. `height` is in inches."""
    width = COLUMN_INCHES if columns == 1 else PAGE_INCHES
    figure = Figure((width, height * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).ravel()


def tabulate_means(frame: pd.DataFrame, by: list[str], value: str) -> pd.DataFrame:
    """Tabulate the mean and half its 95% interval."""
    groups = frame.groupby(by, sort=False)[value]
    return groups.agg(runs="count", mean="mean", margin=compute_margin).reset_index()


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


def draw_curves(axes: Axes, frame: pd.DataFrame, x: str, series: str, value: str) -> None:
    """Draw means and 95% intervals for each series. Values of x that are text get no line."""
    table = tabulate_means(frame, [series, x], value)
    is_numeric = pd.api.types.is_numeric_dtype(table[x])
    styles = choose_styles(table[series])
    names = pd.Index(table[x].unique())
    for number, (name, style) in enumerate(styles.items()):
        curve = table[table[series] == name].sort_values(x)
        positions = curve[x]
        if not is_numeric:
            positions = names.get_indexer(curve[x]) + 0.6 * ((number + 0.5) / len(styles) - 0.5)
        axes.errorbar(
            positions,
            curve["mean"],
            curve.margin if curve.margin.notna().any() else None,
            color=style.colour,
            marker=style.marker,
            linestyle=style.line if is_numeric else "none",
            elinewidth=0.6,
            capsize=1.5,
            label=escape_math(style.label),
        )
    if is_numeric:
        scale_numeric_axis(axes, np.sort(names.to_numpy(float)))
    else:
        axes.set_xticks(range(len(names)), [escape_math(name) for name in names])
    axes.grid(axis="y", alpha=0.25, linewidth=0.5)


def add_legend(figure: Figure) -> None:
    """Add one legend for all panels, where it hides no curve."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        entries |= {part.get_label(): part for part in axes.containers}
    n_columns = 2 if figure.get_figwidth() == COLUMN_INCHES else 5
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=n_columns)


def save(figure: Figure, path: Path, note: str) -> None:
    """Save a figure with `note` in small print below it. The title is left to the caption."""
    lines = textwrap.fill(note, int(NOTE_LETTERS_PER_INCH * figure.get_figwidth()))
    figure.supxlabel(escape_math(lines), fontsize=6, style="italic")
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    figure.savefig(path, dpi=150, metadata=metadata)

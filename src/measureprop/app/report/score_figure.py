"""The figure of scores: a panel for each data set, with a curve or a point for each method."""

import math
import textwrap
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from measureprop.app.report import paper_style, units
from measureprop.app.report.scores import Scores, format_name, order_values
from measureprop.utils.text import atomic_write

# The reference alone is red and thick. It lies below the other curves, so that it hides none.
REFERENCE_STYLE = {"color": "#D1201F", "marker": "o", "ls": "-", "lw": 2.4, "ms": 6, "zorder": 1.8}
# These cycles have coprime lengths, so that a marker and line rarely repeat, even in greyscale.
COLOURS = ("#0072B2", "#009E73", "#E69F00", "#332288", "#AA4499", "#333333", "#56B4E9", "#8C6D31")
MARKERS = ("s", "^", "D", "P", "o", "*", "d")
LINES = ("-", "--", "-.")
PUBLISHED_STYLE = {"ls": ":", "lw": 1.0, "mfc": "white", "mew": 0.8, "ms": 4, "zorder": 1.5}
GAP_STYLE = {"marker": "x", "ls": "", "ms": 5, "mew": 1.3, "clip_on": False, "zorder": 5}
IDEAL_STYLE = {"color": "0.6", "lw": 0.8, "zorder": 1}
PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False}  # A name may hold dollar signs.
MIN_OUTLIER_GAP = 15  # An outlier trails by more than this many percentage points.
MIN_LOG_RATIO = 30  # Other metrics get a logarithmic axis if their means span this factor.
MAX_NAME_LENGTH = 34  # Longer names are wrapped.
MAX_NARROW_NAME_LENGTH = 22  # With longer method names, a single panel is a page wide.


def _wrap(name: str) -> str:
    return textwrap.fill(name, MAX_NAME_LENGTH)


def _list_points(scores: Scores) -> pd.DataFrame:
    """List the measured and the published scores, each with its panel, its curve and its x."""
    layout, points = scores.layout, []
    for cell in scores.cells.itertuples():
        column = scores.columns[cell.column]
        # The last key is x, unless the data set doesn't sweep x but another key.
        *others, (key, value) = column.settings or [("", "")]
        place = {"panel": format_name(column.dataset, others), "key": key, "x": value}
        score = {"mean": cell.mean, "spread": getattr(cell, scores.spread)}
        name = scores.rows[cell.row]
        curve = {"method": name, "curve": name, "is_repeated": cell.is_repeated}
        points.append(place | score | curve | {"is_published": False})
    if layout.published is not None:
        published = layout.published.dropna(subset=layout.metric)
        # A share can't exceed 1, so larger values were copied from a paper in percent.
        scale = units.get_scale(layout.metric) if published[layout.metric].median() <= 1 else 1
        ours = {point["panel"] for point in points}
        for row in published.to_dict("records"):
            value, panel = units.format_value(row.get(layout.x)), str(row["dataset"])
            place = {"panel": panel if panel in ours else f"{panel} (published)", "x": value}
            place["key"] = layout.x if value else ""
            score = {"mean": row[layout.metric] * scale, "spread": np.nan}
            curve = {"method": str(row["method"]), "curve": f"{row['method']} (published)"}
            points.append(place | score | curve | {"is_repeated": False, "is_published": True})
    return pd.DataFrame(points)


def _choose_styles(points: pd.DataFrame, scores: Scores) -> dict[str, dict[str, Any]]:
    """Choose each curve's style. A published curve is a dotted, hollow form of its method's."""
    others = zip(cycle(COLOURS), cycle(MARKERS), cycle(LINES))
    by_method = {
        name: REFERENCE_STYLE
        if row == scores.reference
        else dict(zip(("color", "marker", "ls"), next(others), strict=True))
        for row, name in enumerate(points.method.unique())
    }
    return {
        point.curve: by_method[point.method] | (PUBLISHED_STYLE if point.is_published else {})
        for point in points.drop_duplicates("curve").itertuples()
    }


def _find_outliers(points: pd.DataFrame, metric: str) -> pd.Series:
    """Find the percentages so far behind that including them in the axis would flatten the rest."""
    signed_mean = units.get_sign(metric) * points["mean"]
    levels = np.sort(signed_mean.dropna().unique())[::-1]
    for lowest, below in pairwise(levels if units.get_scale(metric) == 100 else []):
        kept = points[signed_mean >= lowest]
        is_far = lowest - below > max(levels[0] - lowest, MIN_OUTLIER_GAP)
        # At least half of the scores stay, and at each x there is one to compare with.
        covers_x = set(kept.x) == set(points.x[signed_mean.notna()])
        if (
            is_far
            and covers_x
            and kept.curve.nunique() > 1
            and 2 * len(kept) >= signed_mean.count()
        ):
            return signed_mean < lowest
    return pd.Series(False, points.index)


def _choose_limits(points: pd.DataFrame, metric: str) -> tuple[float, float, str]:
    """Return the ends and the scale of an axis that holds the points and their error bars."""
    means, spreads = points["mean"][~points.is_outlier].dropna(), points.spread.fillna(0)
    is_share = units.get_scale(metric) == 100
    if means.empty:
        return 0, 100 if is_share else 1, "linear"
    if (
        not is_share
        and not units.is_speed_up(metric)
        and 0 < MIN_LOG_RATIO * means.min() < means.max()
    ):
        return means.min() / 2, means.max() * 2, "log"
    low, high = (means - spreads).min(), (means + spreads).max()
    room = 0.1 * (high - low) or 0.02 * abs(high) or 1
    # The marks of gaps and of outliers need more room at the worse end.
    extra = room * (len(means) < len(points))
    low -= room + extra * (units.get_sign(metric) > 0)
    high += room + extra * (units.get_sign(metric) < 0)
    if is_share and means.max() <= 100:
        high = min(high, 100)
    return max(low, 0) if means.min() >= 0 else low, high, "linear"


def _place_points(axes: Axes, points: pd.DataFrame) -> pd.Series:
    """Set up the axis of x, and return the position of each point on it."""
    axes.set_xlabel(units.describe_key(max(points.key)))
    numbers = pd.to_numeric(points.x, errors="coerce")
    is_threads = max(points.key) == "threads"
    if np.isfinite(numbers[points.x != ""]).all() and (numbers.nunique() > 1 or is_threads):
        values = np.sort(numbers.dropna().unique()).astype(float)
        paper_style.scale_numeric_axis(axes, values, is_linear=is_threads)
        return numbers
    names = order_values(points.x) or [""]
    slant = {"rotation": 30, "ha": "right"} if len("".join(names)) > MAX_NAME_LENGTH else {}
    axes.set_xticks(range(len(names)), map(_wrap, names), **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)
    curves, distinct = pd.factorize(points.curve)
    shifts = 0.6 * ((curves + 0.5) / len(distinct) - 0.5)
    return points.x.map({name: number for number, name in enumerate(names)}) + shifts


def _draw_curves(axes: Axes, points: pd.DataFrame, styles: dict[str, Any], scores: Scores) -> None:
    """Draw scores against x. Gaps and outliers are marked at the edge of the panel."""
    metric = scores.layout.metric
    points = points.assign(position=_place_points(axes, points))
    is_numeric = points.position.equals(pd.to_numeric(points.x, errors="coerce"))
    edge, inwards = (0, 1) if units.get_sign(metric) > 0 else (1, -1)
    at_edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    n_marks: dict[float, int] = {}
    for name, unordered in points.groupby("curve", sort=False):
        curve = unordered.sort_values("position")
        style = styles[name] | ({} if is_numeric else {"ls": ""})
        if curve.position.isna().all() or (is_numeric and curve.is_repeated.all()):
            axes.axhline(curve["mean"].iloc[0], **style | {"marker": ""})
        else:
            spread = curve.spread.mask(curve.is_outlier)
            bars = {"yerr": spread, "elinewidth": 0.6, "capsize": 1.5} if spread.any() else {}
            line = axes.errorbar(curve.position, curve["mean"], **bars, **style | {"marker": ""})[0]
            marks = style | {"ls": "", "clip_on": False, "zorder": line.get_zorder() + 0.1}
            axes.plot(curve.position, curve["mean"].mask(curve.is_outlier), **marks)
        for point in curve[curve.is_outlier | curve["mean"].isna()].itertuples():
            n_marks[point.position] = n_marks.get(point.position, 0) + 1
            height = edge + inwards * (0.065 * n_marks[point.position] - 0.03)
            arrow = {"marker": "v" if inwards > 0 else "^", "mfc": style.get("mfc"), "mew": 0.8}
            mark = GAP_STYLE | at_edge | (arrow if point.is_outlier else {})
            axes.plot(point.position, height, color=style["color"], **mark)
            if point.is_outlier:
                side = -1 if point.position == points.position.max() else 1
                axes.annotate(
                    scores.format_number(point.mean),
                    (point.position, height),
                    (5 * side, 0),
                    at_edge["transform"],
                    "offset points",
                    ha="left" if side > 0 else "right",
                    va="center",
                    color=style["color"],
                    fontsize=6.5,
                )
    if units.is_speed_up(metric) and max(points.key) == "threads" and is_numeric:
        # Our speed-ups are over the fewest threads that were timed, and published ones over one.
        fewest = 1 if points.is_published.all() else points.position[~points.is_published].min()
        ends = np.array([fewest, points.position.max()])
        axes.plot(ends, ends / fewest, label="ideal", **IDEAL_STYLE)
    axes.grid(axis="y", alpha=0.25, linewidth=0.5)


def _draw_dots(axes: Axes, points: pd.DataFrame, styles: dict[str, Any], scores: Scores) -> None:
    """Draw a dot plot with a row for each method, for a figure in which nothing is swept."""
    for place, point in enumerate(points.itertuples()):
        style = styles[point.curve] | {"ls": "", "clip_on": False}
        if np.isnan(point.mean) or point.is_outlier:
            is_left = units.get_sign(scores.layout.metric) > 0
            text = ("← {}" if is_left else "{} →").format(scores.format_number(point.mean))
            axes.text(
                0.02 if is_left else 0.98,
                place,
                text if point.is_outlier else "failed or missing",
                transform=axes.get_yaxis_transform(),
                ha="left" if is_left else "right",
                va="center",
                color=style["color"],
                fontsize=7,
            )
        else:
            axes.errorbar(point.mean, place, xerr=point.spread, color=style["color"], lw=0.8)
            axes.plot(point.mean, place, **style)
    axes.set_yticks(range(len(points)), map(_wrap, points.curve))
    axes.set_ylim(len(points) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.25, linewidth=0.5)


def _add_legend(figure: Figure, curves: pd.DataFrame, styles: dict[str, Any]) -> None:
    """Add one legend above the panels, with as many columns as its longest name allows."""
    is_flat = curves.groupby("curve").is_repeated.all()
    entries = [
        (_wrap(name), style | ({"marker": ""} if is_flat[name] else {}))
        for name, style in styles.items()
    ]
    if any(line.get_label() == "ideal" for axes in figure.axes for line in axes.lines):
        entries.append(("ideal", IDEAL_STYLE))
    if curves["mean"].isna().any():
        entries.append(("failed or missing", GAP_STYLE | {"color": "0.3"}))
    inches = 0.55 + 0.058 * max(min(len(name), MAX_NAME_LENGTH) for name, _ in entries)
    n_rows = math.ceil(len(entries) / max(figure.get_figwidth() // inches, 1))
    legend = figure.legend(
        [Line2D([], [], **style) for _, style in entries],
        [""] * len(entries),
        loc="outside upper center",
        ncols=math.ceil(len(entries) / n_rows),
        columnspacing=1.2,
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(name)  # Some versions of Matplotlib skip a label that starts with "_".
    figure.set_figheight(figure.get_figheight() + 0.15 * n_rows)


def _draw_panel(
    axes: Axes, points: pd.DataFrame, styles: dict[str, Any], scores: Scores, has_curves: bool
) -> None:
    """Draw one panel. A figure without curves has no legend, so its panels name the methods."""
    metric, first = scores.layout.metric, points.iloc[0]
    (low, high, scale), title = first.limits, first.panel
    label = units.describe_metric(metric)
    if has_curves:
        _draw_curves(axes, points, styles, scores)
        if axes.lines[-1].get_label() == "ideal":
            low, high = 0, max(high, 1.05 * axes.lines[-1].get_ydata()[-1])
        axes.set(yscale=scale, ylim=(low, high), ylabel=label)
    else:
        _draw_dots(axes, points, styles, scores)
        axes.set(xscale=scale, xlim=(low, high), xlabel=label)
        title = format_name(title, [(first.key, first.x)])
    if scale == "log":
        (axes.yaxis if has_curves else axes.xaxis).set_major_formatter("{x:g}")
    axes.set_title(_wrap(title))


@paper_style.use_paper_style(PLAIN_TEXT)
def draw_figure(scores: Scores) -> Figure:
    """Draw the scores, and any published ones. The figure has no title or caption."""
    points, metric = _list_points(scores), scores.layout.metric
    styles = _choose_styles(points, scores)
    has_curves = points.groupby("panel").x.nunique().max() > 1
    # If only one panel has measured scores, the panels of published scores share its limits.
    has_one_axis = points.panel[~points.is_published].nunique() == 1 and not units.is_speed_up(
        metric
    )
    axis = points.panel.where(np.full(len(points), not has_one_axis), "")
    points["is_outlier"] = pd.concat(
        [_find_outliers(own, metric) for _, own in points.groupby(axis)]
    )
    points["limits"] = axis.map(
        {name: _choose_limits(own, metric) for name, own in points.groupby(axis)}
    )

    panels = [own for _, own in points.groupby("panel", sort=False)]
    # If all panels have the same labels on the vertical axis, only the leftmost show them.
    label_sets = {() if has_curves else tuple(own.curve) for own in panels}
    n_columns = min(len(panels), 2 if len(panels) == 4 or len(label_sets) > 1 else 3)
    longest = max((len(name) for labels in label_sets for name in labels), default=0)
    line_height = 0.3 if longest > MAX_NAME_LENGTH else 0.2
    height = max(0.6 + line_height * len(labels) if labels else 2.1 for labels in label_sets)
    figure, grid = paper_style.make_panels(n_columns, math.ceil(len(panels) / n_columns), height)
    if longest > MAX_NARROW_NAME_LENGTH:
        figure.set_figwidth(paper_style.PAGE_INCHES)
    for number, (axes, own) in enumerate(zip(grid, panels, strict=False)):
        _draw_panel(axes, own, styles, scores, has_curves)
        if len(label_sets) == 1 and number % n_columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=has_curves)
    for axes in grid[len(panels) :]:
        axes.remove()
    if has_curves:
        _add_legend(figure, points, styles)
    if scores.reference is not None:
        names = [text for axes in grid[: len(panels)] for text in axes.get_yticklabels()]
        for text in names + [text for legend in figure.legends for text in legend.get_texts()]:
            if text.get_text() == _wrap(scores.rows[scores.reference]):
                text.set_fontweight("bold")
    return figure


def write_figure(scores: Scores, stem: Path, description: str) -> None:
    """Write the figure as STEM.pdf and STEM.png. `description` goes only into their metadata."""
    figure = draw_figure(scores)
    with paper_style.use_paper_style(PLAIN_TEXT):
        for suffix, metadata in (
            ("png", {"Description": description}),
            ("pdf", {"Subject": description, "CreationDate": None}),
        ):
            with atomic_write(Path(f"{stem}.{suffix}")) as draft:
                figure.savefig(draft, dpi=200, metadata=metadata)
            figure.set_layout_engine("none")  # The PDF keeps the layout of the PNG.

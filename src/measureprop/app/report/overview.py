"""A picture of a table's rows in two dimensions, with their predictions and given labels."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from measureprop.app.report.markup import escape_math
from measureprop.core.rows import to_dense
from measureprop.estimators.smoothed import smooth_over_graph
from measureprop.graph.space import Space
from measureprop.labelling.labeller import Labeller
from measureprop.metrics.confusion import predicted_codes
from measureprop.model_selection.suspects import rank_suspects
from measureprop.utils.text import escape_name

MAX_ROWS = 800  # This bounds the time that t-SNE takes.
MAX_LABELS = 250  # The sample has more labelled rows only if the unlabelled ones run out.
MAX_SUSPECTS = 30  # At most this many labels are circled as suspect.
# Without a list of suspects, a label is circled if another class is ten times as likely.
MIN_LOG_ODDS = np.log(10)
MAX_NAMED_CLASSES = 20  # The legend names this many classes, as there are no more colours.
# A given graph is embedded by smoothing N_PROBES columns of noise over N_STEPS of its edges.
N_PROBES, N_STEPS = 32, 12


def _sample_rows(y: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(len(y))
    labelled = shuffled[y[shuffled] >= 0][: max(MAX_LABELS, MAX_ROWS - np.sum(y < 0))]
    unlabelled = shuffled[y[shuffled] < 0][: MAX_ROWS - len(labelled)]
    return np.unique(np.concatenate([suspects, labelled, unlabelled]))


def _embed_in_plane(labeller: Labeller, rows: np.ndarray) -> np.ndarray:
    """Embed the rows in a plane, so that neighbours in the graph lie near one another."""
    task = labeller.task_
    dataset, graph = task.dataset, task.graph(labeller.workflow_.choice.estimator, labeller.y_)
    if dataset.weights is not None:
        noise = np.random.default_rng(0).standard_normal((len(labeller.y_), N_PROBES), np.float32)
        points = smooth_over_graph(dataset.weights, noise, N_STEPS, 0)[rows]
    elif dataset.rows.shape[1] <= 2:
        return np.pad(to_dense(dataset.rows[rows]), ((0, 0), (0, 2 - dataset.rows.shape[1])))
    elif graph and graph.geometry:
        points = graph.geometry.space.embed(dataset.rows[rows])
    else:
        space = Space.fit(
            dataset.rows[rows], "euclidean", "diagonal", task.compute_column_scales(labeller.y_)
        )
        points = space.embed(dataset.rows[rows])
    from sklearn.manifold import TSNE  # It is slow to import.

    points = points / (np.abs(points).max() or 1)
    start = "pca" if np.ptp(points, axis=0).any() else "random"
    perplexity = min(30, (len(rows) - 1) / 3)
    layout = TSNE(perplexity=perplexity, max_iter=300, angle=0.8, init=start, random_state=0)
    return layout.fit_transform(points)


def draw_overview(labeller: Labeller, suspects: pd.DataFrame | None) -> Figure:
    """Draw a sample of the rows by t-SNE, and circle the labels that are likely wrong."""
    dataset, marked = labeller.task_.dataset, np.zeros(0, int)
    if suspects is not None:
        marked = np.array(suspects.index[:MAX_SUSPECTS], int)
    elif held := labeller.output_.calibrations.held_out:
        marked = rank_suspects(held, MAX_SUSPECTS, min_lead=MIN_LOG_ODDS)[0]
    rows = _sample_rows(labeller.y_, marked)
    points, given = _embed_in_plane(labeller, rows), labeller.y_[rows]
    predicted = predicted_codes(labeller.posterior_, dataset, rows)
    by_size = np.argsort(-np.bincount(predicted, minlength=len(dataset.classes)), kind="stable")
    palette = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))  # Dark shades come first.
    colours = palette[np.argsort(by_size) % len(palette)]

    figure = Figure((10, 7), layout="constrained")
    axes, is_given = figure.subplots(), given >= 0
    axes.scatter(*points[~is_given].T, s=14, c=colours[predicted[~is_given]], alpha=0.7, lw=0)
    axes.scatter(*points[is_given].T, s=45, c=colours[given[is_given]], edgecolors="black", lw=0.8)
    axes.scatter(*points[np.isin(rows, marked)].T, s=200, facecolors="none", edgecolors="red", lw=2)
    shown = f"{len(rows):,} of {len(labeller.y_):,} rows. Similar rows lie near one another."
    axes.set(xticks=[], yticks=[], xlabel=shown)

    def legend_entry(label: object, size: int, face: object, edge: str) -> Line2D:
        name = escape_math(escape_name(str(label))[:32])
        return Line2D([], [], ls="", marker="o", ms=size, mfc=face, mec=edge, label=f" {name}")

    entries = [
        legend_entry(dataset.classes[c], 7, colours[c], "none") for c in by_size[:MAX_NAMED_CLASSES]
    ]
    if len(by_size) > MAX_NAMED_CLASSES:
        rest = f"and {len(by_size) - MAX_NAMED_CLASSES} more, colours reused"
        entries.append(legend_entry(rest, 7, "none", "none"))
    entries += [
        legend_entry("given label", 7, "white", "black"),
        legend_entry("suspect label", 12, "none", "red"),
    ]
    figure.legend(handles=entries, loc="outside right center", frameon=False, fontsize=9)
    return figure

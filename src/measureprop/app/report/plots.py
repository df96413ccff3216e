"""The pictures that a run leaves in its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from measureprop.app.report.markup import escape_math
from measureprop.propagation import Progress
from measureprop.speech.formats.segments import ScoredSegment
from measureprop.utils.text import atomic_write

PICTURE_SECONDS = 4.0  # The picture of an utterance shows at most this much of it.
MAX_NAMED_CLASSES = 64  # A larger confusion matrix has no room for the names of its classes.
MAX_DRAWN_POINTS = 5000  # At most this many unlabelled points are drawn on the decision regions.
N_COLOURS = 10
CLASS_COLOURS = {"cmap": "tab10", "vmin": -0.5, "vmax": N_COLOURS - 0.5}


def save(figure: Figure, path: Path, title: str, caveat: str = "") -> None:
    """Save a figure with the title above it and the caveat below."""
    figure.suptitle(escape_math(title))
    if caveat:
        figure.supxlabel(escape_math(caveat), fontsize=8, style="italic", wrap=True)
    with atomic_write(path) as draft:
        figure.savefig(draft, dpi=120)


def draw_confusion_matrix(names: np.ndarray, counts: np.ndarray) -> Figure:
    """Draw the confusion matrix, with each true class's row scaled to sum to 1."""
    figure = Figure((7.5, 7))
    axes = figure.subplots(gridspec_kw={"left": 0.12, "right": 1.0, "top": 0.94, "bottom": 0.15})
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= MAX_NAMED_CLASSES:
        labels = [escape_math(str(name)[:12]) for name in names]
        axes.set_xticks(range(len(names)), labels, fontsize=7, rotation=90)
        axes.set_yticks(range(len(names)), labels, fontsize=7)
    axes.set(xlabel="predicted", ylabel="true")
    # Without fixed positions, Matplotlib would measure every tick label for each of these texts.
    axes.set_title("", y=1)
    axes.xaxis.set_label_coords(0.5, -0.1)
    axes.yaxis.set_label_coords(-0.11, 0.5)
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    return figure


def draw_convergence(history: Sequence[Progress]) -> Figure:
    """Draw the objective, and the bound on its distance from the minimum, at each iteration."""
    figure = Figure((7, 4))
    axes = figure.subplots(gridspec_kw={"bottom": 0.18})
    iterations, objectives, gaps = np.array(history, float).reshape(-1, 3).T
    for name, values in (("objective", objectives), ("gap", gaps)):
        axes.semilogy(iterations, np.where(values > 0, values, np.nan), label=name)
    axes.set(xlabel="iteration", ylabel="in working precision")
    axes.yaxis.set_major_formatter("{x:g}")  # Powers of ten would load the slow mathtext parser.
    axes.minorticks_off()
    axes.legend()
    return figure


def draw_grid(cells: Sequence[dict[str, object]], accuracies: Sequence[float]) -> Figure:
    """Draw a grid's accuracies, with the last setting along the columns."""
    *others, last = cells[0]
    row_names = [", ".join(f"{n.partition('.')[2]}={cell[n]}" for n in others) for cell in cells]
    column_names = [f"{cell[last]}" for cell in cells]
    rows, columns = list(dict.fromkeys(row_names)), list(dict.fromkeys(column_names))
    table = np.full((len(rows), len(columns)), np.nan)  # A search may leave cells untried.
    figure = Figure(
        (3.5 + 0.9 * len(columns), min(1.8 + 0.4 * len(rows), 40)), layout="constrained"
    )
    axes, best = figure.subplots(), max(accuracies)
    table[list(map(rows.index, row_names)), list(map(columns.index, column_names))] = accuracies
    axes.imshow(table, cmap="YlGn", aspect="auto", vmax=best + 0.4 * np.ptp(accuracies))
    for (row, column), value in np.ndenumerate(table):
        text, weight = "" if np.isnan(value) else f"{value:.3f}", "bold" if value == best else None
        axes.text(column, row, text, ha="center", va="center", weight=weight)
    axes.set_yticks(range(len(rows)), map(escape_math, rows))
    axes.set_xticks(range(len(columns)), map(escape_math, columns))
    axes.set_xlabel(last)
    return figure


def draw_regions(
    X: np.ndarray, y: np.ndarray, classify: Callable[[np.ndarray], np.ndarray]
) -> Figure:
    """Draw where in the plane each class is predicted."""
    figure = Figure((6.5, 5), layout="constrained")
    axes = figure.subplots()
    margin = 0.15 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    plane = np.meshgrid(*np.linspace(X.min(axis=0) - margin, X.max(axis=0) + margin, 120).T)
    classes = classify(np.reshape(plane, (2, -1)).T).reshape(plane[0].shape)
    axes.pcolormesh(*plane, classes % N_COLOURS, alpha=0.3, **CLASS_COLOURS)
    axes.scatter(*X[y < 0][:MAX_DRAWN_POINTS].T, s=7, c="0.3")
    axes.scatter(*X[y >= 0].T, s=70, c=y[y >= 0] % N_COLOURS, edgecolors="k", **CLASS_COLOURS)
    return figure


def _draw_spectrogram(axes: Axes, samples: np.ndarray, rate: int) -> None:
    from scipy.signal import spectrogram  # It is slow to import.

    window, overlap, n_fft = (int(seconds * rate) for seconds in (0.01, 0.008, 0.03))
    frequencies, times, power = spectrogram(samples, rate, "hann", window, overlap, n_fft)
    decibels = 10 * np.log10(power + 1e-14)
    highest = frequencies[-1] / 1000
    floor, extent = decibels.max() - 70, (times[0], times[-1], 0, highest)
    axes.imshow(decibels, "Greys", aspect="auto", origin="lower", vmin=floor, extent=extent)
    axes.set(ylabel="kHz", ylim=(0, min(8, highest)))


def _draw_tier(axes: Axes, segments: Sequence[ScoredSegment], start: float, end: float) -> None:
    for segment in segments:
        if segment.start < end and segment.end > start:
            axes.axvline(segment.start - start, color="0.6", linewidth=0.6)
            centre = (max(segment.start, start) + min(segment.end, end)) / 2 - start
            label = escape_math(segment.label)
            axes.text(centre, 0.5, label, ha="center", va="center", fontsize=8, rotation=90)


def draw_utterance(
    samples: np.ndarray,
    rate: int,
    tiers: dict[str, list[ScoredSegment]],
    centres: np.ndarray,
    confidence: np.ndarray | None,
) -> Figure:
    """Draw a few seconds of spectrogram, labels and confidence, from the first tier's start."""
    first = next(iter(tiers.values()))
    start = max(0, min(first[0].start if first else 0, len(samples) / rate - PICTURE_SECONDS))
    samples = samples[int(start * rate) :][: int(PICTURE_SECONDS * rate)]
    end = start + len(samples) / rate
    figure = Figure((13, 5.5))  # Fixed margins avoid a layout engine, which would draw twice.
    figure.subplots_adjust(left=0.05, right=0.985, top=0.93, bottom=0.12, hspace=0.15)
    heights = [5, *[1] * len(tiers), 2]
    top, *middle, bottom = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    _draw_spectrogram(top, samples, rate)
    for axes, (name, segments) in zip(middle, tiers.items(), strict=True):
        _draw_tier(axes, segments, start, end)
        axes.set(yticks=[], ylabel=name)
    if confidence is not None:
        shown = (start <= centres) & (centres < end)
        bottom.plot(centres[shown] - start, confidence[shown])
    unit = f"seconds after {start:.1f}" if start else "seconds"
    bottom.set(xlabel=unit, ylabel="confidence", xlim=(0, end - start), ylim=(0, 1))
    return figure

"""The pictures that a run logs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import spectrogram

PICTURE_SECONDS = 4.0


def _literal(text: Any) -> str:
    return str(text).replace("$", r"\$")


def save(figure: Figure, path: Path, title: str, caveat: str = "") -> Path:
    figure.suptitle(_literal(title))
    if caveat:
        figure.supxlabel(_literal(caveat), fontsize=8, style="italic", wrap=True)
    figure.savefig(
        path, dpi=120, **({"metadata": {"CreationDate": None}} if path.suffix == ".pdf" else {})
    )
    return path


def confusion_matrix(names: np.ndarray, counts: np.ndarray) -> Figure:
    figure = Figure((7.5, 7))
    axes = figure.subplots(gridspec_kw={"left": 0.12, "right": 1.0, "top": 0.94, "bottom": 0.15})
    image = axes.imshow(
        counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), cmap="Blues", vmin=0, vmax=1
    )
    if len(names) <= 64:
        labels = [_literal(name)[:12] for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), labels, fontsize=7)
    axes.set(xlabel="predicted", ylabel="true")
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    return figure


def convergence(history: Sequence[Any]) -> Figure:
    figure = Figure((7, 4))
    axes = figure.subplots(gridspec_kw={"bottom": 0.18})
    for name in ("objective", "gap"):
        values = np.array([getattr(step, name) for step in history])
        axes.semilogy(
            [step.iteration for step in history], np.where(values > 0, values, np.nan), label=name
        )
    axes.set(xlabel="iteration", ylabel="in working precision")
    axes.minorticks_off()
    axes.legend()
    return figure


def grid_heat_map(cells: Sequence[dict[str, Any]], accuracies: Sequence[float]) -> Figure:
    """The last setting runs along the columns, and all the others along the rows."""
    *others, last = cells[0]
    columns = list(dict.fromkeys(str(cell[last]) for cell in cells))
    table = (
        np.reshape(accuracies, (-1, len(columns)))
        if len(cells) % len(columns) == 0
        else np.array([accuracies])
    )
    figure = Figure(
        (3.5 + 0.9 * table.shape[1], min(1.8 + 0.4 * len(table), 40)), layout="constrained"
    )
    axes = figure.subplots()
    axes.imshow(table, cmap="YlGn", aspect="auto", vmax=table.max() + 0.4 * np.ptp(table))
    for (row, column), value in np.ndenumerate(table):
        axes.text(
            column,
            row,
            f"{value:.3f}",
            ha="center",
            va="center",
            weight="bold" if value == table.max() else None,
        )
    rows = [
        ", ".join(f"{name.split('.')[1]}={cell[name]}" for name in others)
        for cell in cells[:: table.shape[1]]
    ]
    axes.set_yticks(range(len(table)), rows)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_xlabel(last)
    return figure


def plane_around(X: np.ndarray, n: int = 120) -> tuple[np.ndarray, np.ndarray]:
    margin = 0.15 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    xs, ys = np.linspace(X.min(axis=0) - margin, X.max(axis=0) + margin, n).T
    grid_x, grid_y = np.meshgrid(xs, ys)
    return grid_x, grid_y


def draw_points(axes: Any, X: np.ndarray, y: np.ndarray) -> None:
    axes.scatter(*X[y < 0][:5000].T, s=7, c="0.3")
    axes.scatter(
        *X[y >= 0].T, s=70, c=y[y >= 0] % 10, cmap="tab10", vmin=-0.5, vmax=9.5, edgecolors="k"
    )


def decision_contours(
    X: np.ndarray, y: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
) -> Figure:
    xs, ys = plane_around(X)
    decided = predict(np.column_stack([xs.ravel(), ys.ravel()])).reshape(xs.shape)
    figure = Figure((6.5, 5), layout="constrained")
    axes = figure.subplots()
    axes.contourf(
        xs,
        ys,
        decided % 10,
        levels=np.arange(11) - 0.5,
        cmap="tab10",
        vmin=-0.5,
        vmax=9.5,
        alpha=0.3,
    )
    draw_points(axes, X, y)
    return figure


def utterance(
    samples: np.ndarray,
    rate: int,
    segments: Sequence[Any],
    centres: np.ndarray,
    confidence: np.ndarray,
) -> Figure:
    samples = samples[: int(PICTURE_SECONDS * rate)]
    end = len(samples) / rate
    figure = Figure((13, 5.5), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[5, 1, 2])
    frequencies, times, power = spectrogram(
        samples, rate, "hann", int(0.01 * rate), int(0.008 * rate), int(0.03 * rate)
    )
    decibels = 10 * np.log10(power + 1e-14)
    top.imshow(
        decibels,
        "Greys",
        aspect="auto",
        origin="lower",
        vmin=decibels.max() - 70,
        extent=(times[0], times[-1], 0, frequencies[-1] / 1000),
    )
    top.set(ylabel="kHz", ylim=(0, min(8, frequencies[-1] / 1000)))
    for segment in (segment for segment in segments if segment.start < end):
        middle.axvline(segment.start, color="0.6", linewidth=0.6)
        centre = (segment.start + min(segment.end, end)) / 2
        middle.text(
            centre, 0.5, _literal(segment.label), ha="center", va="center", fontsize=8, rotation=90
        )
    middle.set(yticks=[], ylabel="label")
    bottom.plot(centres[centres < end], confidence[centres < end])
    bottom.set(xlabel="seconds", ylabel="confidence", xlim=(0, end), ylim=(0, 1))
    return figure

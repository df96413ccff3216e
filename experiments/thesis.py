"""The thesis (2019): deformed kernels.

Two moons with 67 points to train on, one a class labelled, and 33 to test; the thesis's two
timing tables, in seconds; and its three micro-benchmarks, on one thread and with numba in Cython's
place. Its times are those of S3PCM in its tables, from the authors' machine.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd
from scipy.linalg.blas import dgemm
from sklearn.datasets import make_moons

from experiments.findings import Findings, Verdict
from experiments.lab import Lab, Record
from experiments.settings import load_dataset
from experiments.timing import timed
from measureprop import BNSM, S3PCM
from measureprop.app.config.schema import Settings
from measureprop.app.report.paper_style import make_panels
from measureprop.core.dataset import draw_per_class
from measureprop.deformed.basis import (
    choose_control_points,
    compute_galerkin_matrix,
    compute_spectral_basis,
)
from measureprop.deformed.kernel import compute_total_std, laplacian
from measureprop.graph.graph import Graph
from measureprop.runtime.threads import limit_threads

STAGES = ("neighbours", "Laplacian", "Riemann matrix", "spectral basis")
POINT_STYLES = {-1: (".", 12, "k"), 0: ("s", 45, "w"), 1: ("^", 55, "w")}


def score_moons(n_seeds: int) -> Iterator[Record]:
    models = {
        "supervised": BNSM(gamma=0),
        "BNSM": BNSM(),
        "S3PCM": S3PCM(),
        "S3PCM, c = sqrt(n)": S3PCM(n_controls=8),
    }
    for seed in range(n_seeds):
        X, truth = make_moons(100, noise=0.05, random_state=seed)
        y, rows = np.full(67, -1), draw_per_class(np.arange(67), truth, 1)
        y[rows] = truth[rows]
        margin = 0.15 * np.ptp(X, axis=0)
        axes = np.linspace(X.min(axis=0) - margin, X.max(axis=0) + margin, 40).T
        plane = np.column_stack([grid.ravel() for grid in np.meshgrid(*axes)])  # for the figures
        for name, model in models.items():
            guess = model.fit(X[:67], y).predict(X[67:])
            agreement = np.mean(guess == BNSM().fit(X[:67], y).predict(X[67:]))
            yield {
                "part": "scores",
                "model": name,
                "seed": seed,
                "accuracy": 100 * np.mean(guess == truth[67:]),
                "agreement": 100 * agreement,
            }
            if seed == 0 and "sqrt" not in name:
                for (a, b), value in zip(plane, model.decision_function(plane), strict=True):
                    yield {"part": "plane", "model": name, "x": a, "y": b, "value": value}
        if seed == 0:
            yield from (
                {"part": "points", "x": a, "y": b, "value": int(label)}
                for (a, b), label in zip(X, y, strict=False)
            )


def time_stages(X: np.ndarray) -> np.ndarray:
    """Return the seconds of each of the STAGES, as the minimum over three runs."""
    points = X - X.mean(axis=0, dtype=float)
    sigma, count = 0.35 * compute_total_std(points), int(np.ceil(4 * np.sqrt(len(X))))

    def time_once() -> list[float]:
        searching, graph = timed(Graph.build, X, n_neighbors=6, bandwidth="mean", one_sided=1)
        summing, penalty = timed(laplacian, graph.weights)
        choosing, chosen = timed(choose_control_points, points, count)
        decomposing, basis = timed(compute_spectral_basis, points[chosen], sigma)
        make_blocks = graph.split_into_compact_blocks
        projecting, _ = timed(
            compute_galerkin_matrix, points, penalty, points[chosen], sigma, basis, make_blocks
        )
        return [searching, summing, projecting, choosing + decomposing]

    return np.min([time_once() for _ in range(3)], axis=0)


def tabulate_stages(settings: Settings, name: str) -> Iterator[Record]:
    seconds = time_stages(load_dataset(settings).rows[:])
    yield {"part": "stages", "data": name, "code": "ours"} | dict(zip(STAGES, seconds, strict=True))


def count_differences(a: Any, b: Any) -> int:
    count = 0
    for i in range(len(a)):
        count += a[i] != b[i]
    return count


def time_micro_benchmarks() -> Iterator[Record]:
    rng, compiled = np.random.default_rng(0), numba.njit(count_differences)
    A = np.asfortranarray(rng.random((800, 800)))
    tall, row = rng.random((20_000, 30)), rng.random(30)
    a, b = rng.bytes(200_000), rng.bytes(200_000)
    contests = {
        "BLAS dgemm / numpy.dot": (lambda: dgemm(1.0, A, A), lambda: np.dot(A, A)),
        "apply_along_axis / broadcasting": (
            lambda: np.apply_along_axis(np.add, 1, tall, row),
            lambda: tall + row,
        ),
        "Hamming loop in Python / compiled": (
            lambda: count_differences(a, b),
            lambda: compiled(a, b),
        ),
    }
    for contest, (first, second) in contests.items():
        # The two alternate, so that a burst of load can't slow all the runs of one. They use one
        # thread, as NumPy and SciPy each have a BLAS, whose idle threads would slow the other's.
        with limit_threads(1):
            turns = [(timed(first)[0], timed(second)[0]) for _ in range(20)]
        fastest = np.min(turns, axis=0)
        yield {"part": "micro", "contest": contest, "first": fastest[0], "second": fastest[1]}


def run(lab: Lab) -> Iterator[Record]:
    lab.note_data("Two moons (generated)")
    yield from lab.run_part(score_moons, 2 if lab.quick else 10)
    yield from lab.run_part(time_micro_benchmarks)
    yield from lab.run_part(
        tabulate_stages, "breast cancer", on=lab.compose("dataset=breast_cancer")
    )
    with lab.if_available("the MNIST timings"):
        yield from lab.run_part(
            tabulate_stages, "MNIST", on=lab.compose("dataset=mnist", "dataset.n_samples=3000")
        )


def judge(frame: pd.DataFrame) -> Findings:
    part = {
        name: rows.dropna(axis=1, how="all").drop(columns="part")
        for name, rows in frame.groupby("part")
    }
    scores = part["scores"].groupby("model", sort=False)[["accuracy", "agreement"]].mean()
    figures = {}
    for name, title, models in (
        ("thesis_supervised", "What the unlabelled points add", ["supervised", "BNSM"]),
        ("thesis_contours", "Decision functions on two moons", ["BNSM", "S3PCM"]),
    ):
        figure, axes = make_panels(2, height=2.2)
        for panel, model in zip(axes, models, strict=True):
            plane = part["plane"].query("model == @model").pivot_table("value", "y", "x")
            panel.contourf(plane.columns, plane.index, plane, 14, cmap="RdBu_r", alpha=0.5)
            panel.contour(plane.columns, plane.index, plane, [0], colors="k")
            for label, (marker, size, face) in POINT_STYLES.items():
                points = part["points"][part["points"].value == label]
                panel.scatter(points.x, points.y, size, face, marker=marker, edgecolors="k")
            panel.set_title(model)
        planes = part["plane"][part["plane"].model.isin(models)]
        figures[name] = figure, title, pd.concat([part["points"], planes])
    micro = part["micro"].assign(ratio=lambda rows: rows["first"] / rows["second"])
    blas, along_axis, loop = micro.ratio
    both, agreement = scores.accuracy[["BNSM", "S3PCM"]], scores.agreement.iloc[-1]
    verdicts = [
        Verdict(
            "Unlabelled points improve the decision",
            both.min() > scores.accuracy.supervised,
            f"{both.min():.1f} against {scores.accuracy.supervised:.1f}",
        ),
        Verdict(
            "Both kernels score 100 on two moons",
            both.min() == 100,
            f"means of {both.BNSM:.1f} and {both.S3PCM:.1f}",
        ),
        Verdict(
            "S3PCM gives BNSM's output with at most sqrt(n) controls",
            agreement == 100,
            f"{agreement:.1f}% of predictions agree",
        ),
        Verdict("numpy.dot beats calling BLAS (by over 10%)", blas > 1.1, f"ratio {blas:.2f}"),
        Verdict(
            "apply_along_axis is about as fast as broadcasting (within 2 times)",
            along_axis < 2,
            f"ratio {along_axis:.0f}",
        ),
        Verdict("Compiling speeds up a Hamming distance", loop > 1.1, f"ratio {loop:.0f}"),
    ]
    stages = pd.concat(
        [pd.read_csv(Path(__file__).with_name("thesis.csv")), part["stages"]]
    ).sort_values("data", kind="stable")
    tables = {
        "Two moons: test accuracy, and agreement with BNSM": scores,
        "Stages": stages,
        "Micro-benchmarks": micro,
    }
    drawn_data = "Two moons (generated). The square and the triangle are the two labels."
    return Findings(figures, tables, verdicts, drawn_data)

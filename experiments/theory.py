"""The theory (2009, Theorems 3.1 to 3.5).

The true gap of the plain iteration against the bound as printed, whose weights lack mu, and as
corrected; then p against q, and the minimum of C2 against C1 at that p, as alpha grows. All in
float64, with objectives in their non-negative form.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import rel_entr
from sklearn.datasets import load_digits

from experiments.findings import Findings, Verdict
from experiments.lab import Lab, Record
from measureprop.app.report.paper_style import make_panels
from measureprop.core.dataset import draw_per_class
from measureprop.graph import knn_graph
from measureprop.propagation import measure_propagation

TO_CONVERGENCE: dict[str, Any] = {"dtype": "float64", "tol": 1e-11, "max_iter": 100_000}


def make_digits_problem(n: int) -> tuple[sp.csr_array, np.ndarray]:
    """Return the graph of the first n digits, and a label matrix with three labels a class."""
    X, truth = (array[:n] for array in load_digits(return_X_y=True))
    R, rows = np.zeros((n, 10)), draw_per_class(np.arange(n), truth, 3)
    R[rows, truth[rows]] = 1
    return knn_graph(X, bandwidth="rms", one_sided=1), R


def trace_bounds(n: int) -> Iterator[Record]:
    pair = sp.csr_array([[0.0, 1], [1, 0]]), np.array([[1.0, 0], [0, 0]])
    for name, (W, R), mu, nu in (
        ("digits, mu = 0.1", make_digits_problem(n), 0.1, 0.01),
        ("two nodes, mu = 10", pair, 10, 0),
    ):
        minimum = measure_propagation(W, R, mu=mu, nu=nu, **TO_CONVERGENCE).objective
        labelled, degree = R.sum(axis=1), W.sum(axis=1) + 1
        last, before = None, np.full(R.shape, 1 / R.shape[1])
        for iteration in range(1, 61):
            last = measure_propagation(
                W, R, mu=mu, nu=nu, dtype="float64", momentum=False, tol=0, max_iter=1, init=last
            )
            rise, before = np.log(last.q / before).max(axis=1), last.q
            gaps = {
                "true": last.objective - minimum,
                "printed": (labelled + degree) @ rise,
                "corrected": (labelled + mu * degree) @ rise,
            }
            yield {"problem": name, "iteration": iteration, **gaps}


def sweep_alpha(n: int, max_alpha: int) -> Iterator[Record]:
    (W, R), mu, nu = make_digits_problem(n), 0.1, 0.01
    edges = W.tocoo()
    for alpha in (alpha for alpha in (1, 2, 10, 100, 1000) if alpha <= max_alpha):
        s = measure_propagation(W, R, mu=mu, nu=nu, alpha=alpha, **TO_CONVERGENCE)
        c1 = (
            rel_entr(R, s.p).sum()
            + mu * edges.data @ rel_entr(s.p[edges.row], s.p[edges.col]).sum(axis=1)
            + nu * rel_entr(s.p, 0.1).sum()
        )
        yield {
            "alpha": alpha,
            "largest p - q": np.abs(s.p - s.q).max(),
            "min C2": s.objective,
            "C1 at p": c1,
        }


def run(lab: Lab) -> Iterator[Record]:
    n = 300 if lab.quick else 1500
    lab.note_data(
        f"The first {n:,} UCI handwritten digits, 3 labels a class; and a graph of two nodes"
    )
    yield from lab.run_part(trace_bounds, n)
    yield from lab.run_part(sweep_alpha, n, 100 if lab.quick else 1000)


def judge(frame: pd.DataFrame) -> Findings:
    gaps, sweep = frame.dropna(subset="problem"), frame.dropna(subset="alpha").dropna(axis=1)
    first, axes = make_panels(2, height=2)
    for panel, (problem, steps) in zip(axes, gaps.groupby("problem", sort=False), strict=True):
        steps.plot(
            x="iteration",
            y=["true", "printed", "corrected"],
            ax=panel,
            logy=True,
            style=["-", ":", "--"],
            color=["k", "0.3", "0.55"],
            title=problem,
            ylabel="gap",
        )
    second, (left, right) = make_panels(2, height=2)
    sweep.plot(x="alpha", y="largest p - q", ax=left, loglog=True, style="ko-")
    sweep.plot(x="alpha", y=["min C2", "C1 at p"], ax=right, logx=True, style=["ko-", "ks--"])
    n_violations = {
        name: int((gaps[name] < gaps.true - 1e-10).sum()) for name in ("printed", "corrected")
    }
    apart, excess = sweep["largest p - q"], sweep["C1 at p"] - sweep["min C2"]
    n_rises = int((gaps.groupby("problem").true.diff() > 1e-12).sum())
    verdicts = [
        Verdict(
            "Alternating minimisation descends monotonically (3.1)",
            not n_rises,
            f"{n_rises} rises in {len(gaps)} iterations",
        ),
        Verdict(
            "The bound on the gap to the optimum holds as printed (3.2)",
            not n_violations["printed"],
            f"violated at {n_violations['printed']} of {len(gaps)} iterates",
        ),
        Verdict(
            "The bound holds once its weights include mu",
            not n_violations["corrected"],
            f"violated at {n_violations['corrected']}",
            is_ours=True,
        ),
        Verdict(
            "The relaxed minimum, C2, never exceeds the original objective, C1 (3.3)",
            (excess > 0).all(),
            f"C1 lies at least {excess.min():.2g} above",
        ),
        Verdict(
            "alpha = 1 makes a node's two distributions, p and q, equal",
            apart.iloc[0] < 1e-6,
            f"they differ by up to {apart.iloc[0]:.2f}",
        ),
        Verdict(
            "Some finite alpha makes them equal (3.5)",
            apart.min() < 1e-6,
            f"still {apart.iloc[-1]:.1g} apart at {sweep.alpha.iloc[-1]:g}",
        ),
    ]
    figures = {
        "theory_bounds": (first, "The true gap and its bounds", gaps),
        "theory_alpha": (second, "C2 approaches C1 as alpha grows", sweep),
    }
    return Findings(figures, {"On digits, mu = 0.1 and nu = 0.01": sweep}, verdicts)

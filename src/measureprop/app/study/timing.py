"""Timing a method's fit, and its speed-up with the number of threads."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import joblib
import numba
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from measureprop.estimators import MeasurePropagation, SquaredLossPropagation
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.third_party import list_estimators
from measureprop.graph.csr import Csr, permute_graph
from measureprop.graph.ordering import ORDERS, resolve_ordering
from measureprop.labelling.labeller import Labeller
from measureprop.model_selection.task import Task
from measureprop.runtime.threads import thread_count
from measureprop.utils.warnings import filter_warnings

# Each speed-up is a ratio of these times. docs/speed-up.md says what they include.
SPEED_UPS = {
    "speed_up": "fit_seconds",
    "solver_speed_up": "solver_seconds",
    "charged_speed_up": "charged_seconds",
}
MIN_REPEATS, MAX_REPEATS = 3, 10
ENOUGH_SECONDS = 5.0  # Once the repeats have taken this long, MIN_REPEATS of them suffice.
MIN_RELIABLE_SECONDS = 0.01  # A shorter time is mostly overhead and noise.
MAX_EXTRA_CORES = 0.5  # A fit may keep this many cores busy beyond its threads without a note.
MIN_BUSY_CORES = 0.8  # A fit on one thread with a smaller share of a core gets a note.


def is_timed(metric: str) -> bool:
    return metric in (*SPEED_UPS, *SPEED_UPS.values(), "ordering_seconds")


@contextmanager
def _use_threads(n_threads: int) -> Iterator[None]:
    """Give joblib, BLAS, OpenMP, torch and numba this many threads.

    Unlike `limit_threads`, it finds the libraries anew, as a method may have loaded its own.
    """
    thread_count(None)  # Cache the number of cores before the variables below limit it.
    with ExitStack() as stack:
        # These bound our own functions, n_jobs=-1, and the BLAS threads of joblib's workers.
        for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
            if name in os.environ:
                stack.callback(os.environ.update, {name: os.environ[name]})
            else:
                stack.callback(os.environ.pop, name)
            os.environ[name] = str(n_threads)
        stack.enter_context(joblib.parallel_config(n_jobs=n_threads))
        stack.enter_context(threadpool_limits(n_threads))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(n_threads)
        with suppress(ValueError):
            numba.threading_layer()  # This raises if no method has started numba's pool.
            stack.callback(numba.set_num_threads, numba.get_num_threads())
            numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
        yield


def _set_n_jobs(estimator: Estimator, n_threads: int) -> None:
    """Set every `n_jobs` in an estimator. Nested ones get 1, or the threads would multiply."""
    parts = [part for part in list_estimators(estimator) if "n_jobs" in vars(part)]
    parallel = (part for part in parts if not isinstance(part, Estimator))
    nested = {id(inner) for part in parallel for inner in list_estimators(part)[1:]}
    for part in parts:
        # In scikit-learn None follows joblib's setting, and some classes deprecate other values.
        if part.n_jobs is not None or not type(part).__module__.startswith("sklearn."):
            part.n_jobs = 1 if id(part) in nested else n_threads


def _time_repeatedly(work: Callable[[], float | None]) -> pd.DataFrame:
    """Call `work` repeatedly, and return the `wall` and `processor` seconds of each call.

    The column `part` has the seconds that `work` returns for a part of itself, or else `wall`.
    """
    rows: list[tuple[float, float, float]] = []
    while len(rows) < (MIN_REPEATS if sum(r[0] for r in rows) > ENOUGH_SECONDS else MAX_REPEATS):
        start, processor_start = time.perf_counter(), time.process_time()
        part = work()
        wall = time.perf_counter() - start
        rows.append((wall, time.process_time() - processor_start, part or wall))
    return pd.DataFrame(rows, columns=["wall", "processor", "part"])


def _time_ordering(task: Task, estimator: Estimator, y: np.ndarray) -> float | None:
    """Time finding the graph's order and applying it. Returns None for a graph in pieces.

    The job's graph usually comes from the cache, so this orders a copy of its edges again.
    """
    graph, plan = task.graph(estimator, y), task.plan(estimator)
    if graph is None:
        return 0.0
    if plan.shard_rows or plan.n_parts > 1:
        return None
    ordering = estimator.resolve_graph_settings(task.graph_defaults).ordering
    ordering = resolve_ordering(ordering, graph.stored.edges.n_rows, plan.n_parts)
    if ordering in ("none", "shuffled"):  # These stand for the order in which the data arrives.
        return 0.0
    edges = Csr.from_scipy(graph.without_copies()[0].weights)

    def reorder() -> None:
        permute_graph(edges, ORDERS[ordering](edges), n_threads=task.runtime.n_threads)

    return float(_time_repeatedly(reorder).wall.min())


def time_fit(labeller: Labeller) -> dict[str, float]:
    """Refit several times, and return the minimum times. The scored fit was the warm-up."""
    task, estimator, y = labeller.task_, labeller.workflow_.choice.estimator, labeller.y_
    n_threads, members = task.runtime.n_threads, getattr(estimator, "members", [estimator])
    for member in members:
        _set_n_jobs(member, n_threads)
    graph = task.graph(estimator, y) if members == [estimator] else None
    runtime = replace(task.runtime, checkpoint_seconds=None)

    def fit() -> float | None:
        # The cache is empty, because S3PCM would otherwise reuse most of its previous fit.
        fitted = replace(task, runtime=runtime, given_graph=graph, _cache={}).fit(estimator, y)
        is_solver = isinstance(fitted, MeasurePropagation | SquaredLossPropagation)
        if is_solver and not fitted.needs_features:  # A classifier prior counts as solver time.
            return fitted.solution_.seconds_iterating
        return None

    n_cores = joblib.cpu_count(only_physical_cores=True)
    with _use_threads(n_threads), filter_warnings("ignore"):  # The scored fit gave them.
        fits, ordering = _time_repeatedly(fit), _time_ordering(task, estimator.main_estimator, y)
    metrics = {
        "fit_seconds": float(fits.wall.min()),
        "solver_seconds": float(fits.part.min()),
        "cores": min(n_threads, n_cores),
        "busy_cores": float((fits.processor / fits.wall)[fits.wall.idxmin()]),
    }
    if ordering is None:
        return metrics
    charged = metrics["solver_seconds"] + ordering
    return metrics | {"ordering_seconds": ordering, "charged_seconds": charged}


def add_speed_ups(trials: pd.DataFrame, swept: list[str]) -> pd.DataFrame:
    """Add the speed-ups over the same trial on the fewest threads, or NaN if that one failed."""
    if "threads" not in swept:
        return trials
    others = ["dataset", "method", "seed", *(key for key in swept if key != "threads")]
    threads = pd.to_numeric(trials.threads, errors="coerce")  # threads=null is all cores.
    curves = trials.loc[threads.sort_values().index].groupby(others, dropna=False, sort=False)
    for speed_up, seconds in SPEED_UPS.items():
        if seconds in trials:
            first = curves[seconds].transform(lambda own: own.iloc[0])
            trials = trials.assign(**{speed_up: first / trials[seconds]})
    return trials


def note_timing_problems(trials: pd.DataFrame) -> list[str]:
    """Return a sentence for each reason why some of the times would mislead."""
    if not {"threads", "busy_cores"} <= set(trials):
        return []
    threads = pd.to_numeric(trials.threads, errors="coerce")
    notes = []
    if (excess := threads > trials.cores).any():
        notes.append(
            f"The machine has {trials.cores.max():.0f} physical core(s), so the times on "
            f"{threads[excess].min():.0f} or more threads don't show what more cores would gain."
        )
    if ((threads == 1) & (trials.busy_cores < MIN_BUSY_CORES)).any():
        notes.append(
            "Some fits on one thread did not get a whole core. If other work was running, the "
            "times are unreliable, and force=true measures them again."
        )
    is_short = trials.fit_seconds < MIN_RELIABLE_SECONDS
    uses_more = ~is_short & (trials.busy_cores > threads + MAX_EXTRA_CORES)
    for affected, problem in (
        (is_short, f"took under {MIN_RELIABLE_SECONDS} s, which is too short to time well"),
        (uses_more, "used more cores than `threads` allows, so the method starts its own threads"),
    ):
        notes += [f"A fit of {name} {problem}." for name in trials.method[affected].unique()]
    return notes

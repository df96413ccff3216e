"""What a timed study measures. No test here depends on how long anything really takes."""

import os
import warnings
from importlib import import_module
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator
from sklearn.datasets import make_moons
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline

from measureprop import S3PCM, InputError, Labeller, MeasurePropagation, Runtime
from measureprop.app.config import CONFIG_DIR
from measureprop.app.study import timing
from measureprop.app.study.command import run_study
from measureprop.app.study.folder import read_trials
from measureprop.app.tracking.store import Store
from measureprop.graph.ordering import ORDERS
from tests.helpers import few_labels

X, TRUTH = make_moons(200, noise=0.05, random_state=0)
SPY = """
import joblib
import numpy as np
from threadpoolctl import threadpool_info

from measureprop.runtime.threads import thread_count

seen = []

class Spy:
    def __init__(self, n_jobs=1000):
        self.n_jobs = n_jobs

    def fit(self, X, y):
        pools = [pool["num_threads"] for pool in threadpool_info()]
        seen.append({self.n_jobs, joblib.effective_n_jobs(None), *pools})
        assert max(thread_count(None), joblib.effective_n_jobs(-1)) <= self.n_jobs

    def predict(self, X):
        return np.zeros(len(X), int)
"""
STUDY = """
datasets:
  Moons: dataset=moons dataset.n_samples=80 labels_per_class=3 threads=2,1
methods:
  Spy: method=spy
seeds: 1
metric: speed_up
"""


@pytest.fixture
def clock(monkeypatch):
    """Replace the timer's clocks by one that moves only when a test adds to its `now`."""
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = clock.process_time = lambda: clock.now
    monkeypatch.setattr(timing, "time", clock)
    return clock


def fit(method, threads=1, cache_dir=None):
    runtime = Runtime(threads=threads, cache_dir=cache_dir)
    labeller = Labeller(method, runtime=runtime, calibrate=False)
    return labeller.fit(X, few_labels(TRUTH, 10), supervised_baseline=False)


def test_a_third_party_method_follows_threads_and_gets_a_curve(lab, tmp_path):
    lab.write("spy.py", SPY)
    lab.write("method/spy.yaml", "name: spy\n_target_: spy.Spy\n")
    lab.write("study/scaling.yaml", STUDY)
    arguments = [f"study={lab.folder}/study/scaling.yaml", f"results_dir={tmp_path}"]
    environment = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT")}
    trials = read_trials(run_study(arguments)).set_index("threads")

    timed = [counts for counts in import_module("spy").seen if 1000 not in counts]
    assert timed[0] == {2} and timed[-1] == {1}
    assert environment == {name: os.environ.get(name) for name in environment}
    assert joblib.effective_n_jobs(None) == 1
    assert_allclose(trials.speed_up, trials.fit_seconds[1] / trials.fit_seconds)
    store = Store(tmp_path)
    (parent,) = store.client.search_runs([store.experiment], "tags.study = 'scaling'")
    curve = store.client.get_metric_history(parent.info.run_id, "speed_up/Moons/Spy")
    assert {point.step: point.value for point in curve} == pytest.approx(dict(trials.speed_up))

    with pytest.raises(InputError, match="needs a sweep such as threads"):
        run_study([*arguments, "threads=1", "study.metric=charged_speed_up"])


def test_n_jobs_reaches_every_step_but_does_not_multiply():
    bagging = BaggingClassifier(RandomForestClassifier(2, n_jobs=1), 2, n_jobs=1)
    labeller = fit(make_pipeline(KNeighborsTransformer(n_jobs=1), bagging), threads=2)
    method = labeller.workflow_.choice.estimator
    timing._set_n_jobs(method, 2)
    search, bagging = method.estimator
    assert (search.n_jobs, bagging.n_jobs, bagging.estimator.n_jobs) == (2, 2, 1)


@pytest.mark.parametrize(
    ("durations", "expected"),
    [([*[0.5] * 8, 0.25, 0.5], 0.25), ([9, 7, 8], 7)],
    ids=["ten short fits", "three long fits"],
)
def test_the_time_is_the_minimum_of_repeated_fits(clock, durations, expected, recwarn):
    remaining = []

    class Slow(BaseEstimator):
        def fit(self, X, y):
            clock.now += remaining.pop(0) if remaining else 0
            warnings.warn("slow", stacklevel=1)

        def predict(self, X):
            return np.zeros(len(X), int)

    with pytest.warns(UserWarning, match="slow"):
        labeller = fit(Slow())
    recwarn.clear()
    remaining += [*durations, 0.125]
    metrics = timing.time_fit(labeller)
    assert remaining == [0.125] and not recwarn
    assert metrics["fit_seconds"] == metrics["charged_seconds"] == expected


@pytest.mark.parametrize(("ordering", "cost"), [("overlap", 3), ("shuffled", 0), ("auto", 0)])
def test_the_ordering_is_charged_even_if_the_graph_is_cached(
    ordering, cost, clock, tmp_path, monkeypatch
):
    def order_slowly(edges):
        clock.now += 3
        return np.arange(edges.n_rows, dtype=np.int32)

    fit(MeasurePropagation(ordering=ordering), cache_dir=tmp_path)
    for name in ORDERS:
        monkeypatch.setitem(ORDERS, name, order_slowly)
    labeller = fit(MeasurePropagation(ordering=ordering), cache_dir=tmp_path)
    assert clock.now == 0
    metrics = timing.time_fit(labeller)
    assert metrics["ordering_seconds"] == cost
    assert metrics["charged_seconds"] == metrics["solver_seconds"] + cost


def test_a_timed_fit_reuses_nothing_of_the_last_one(monkeypatch):
    labeller = fit(S3PCM())
    monkeypatch.setattr(S3PCM, "relabel", lambda *_, **__: pytest.fail("The basis was reused."))
    assert timing.time_fit(labeller)["ordering_seconds"] == 0


def test_each_curve_starts_from_its_own_fewest_threads_or_has_a_gap():
    rows = [("A", 0, 8, 1), ("A", 0, 2, 3), ("A", 1, 2, 4), ("A", 1, 8, 2)]
    rows += [("B", 0, 2, np.nan), ("B", 0, 4, 6), ("B", 0, 8, 3)]
    trials = pd.DataFrame(rows, columns=["method", "seed", "threads", "fit_seconds"])
    speed_ups = timing.add_speed_ups(trials.assign(dataset="D"), ["threads"]).speed_up
    assert_allclose(speed_ups, [3, 1, 1, 2, np.nan, np.nan, np.nan])


def test_times_that_would_mislead_get_a_note():
    rows = [("Fair", 2, 2, 2.1, 1), ("Greedy", 1, 1, 1.9, 1), ("Quick", 4, 2, 9, 0.001)]
    columns = ["method", "threads", "cores", "busy_cores", "fit_seconds"]
    trials = pd.DataFrame(rows, columns=columns)
    crowded, short, greedy = timing.note_timing_problems(trials)
    assert "2 physical core(s)" in crowded and "4 or more threads" in crowded
    assert "Quick took under" in short and "Greedy used more cores" in greedy
    assert not timing.note_timing_problems(trials[:1])
    (busy,) = timing.note_timing_problems(trials[:1].assign(threads=1, busy_cores=0.4))
    assert "did not get a whole core" in busy


@pytest.mark.parametrize(
    ("metric", "expected"), [("charged_speed_up", "1.23"), ("solver_speed_up", "9.33")]
)
def test_figure_1_draws_its_recorded_trials_and_says_how_they_were_made(metric, expected, tmp_path):
    arguments = ["study=figure_1", "draw_only=true", f"results_dir={tmp_path}"]
    folder = run_study([*arguments, f"study.metric={metric}"])
    recorded = read_trials(CONFIG_DIR / "study" / "recorded" / "figure_1.csv")
    assert_allclose(read_trials(folder)[metric], recorded[metric], rtol=1e-8)
    table = (folder / "table.md").read_text("utf-8")
    assert expected in table and "not recorded by this study" in table


@pytest.mark.slow
def test_a_study_that_extends_figure_1_times_every_method(lab, tmp_path):
    lab.write(
        "study/mine.yaml",
        "extends: figure_1\n"
        "datasets: {Mini LibriSpeech: null, Digits: dataset=digits}\n"
        "methods: {Ours: method=poisson}\n",
    )
    arguments = [f"study={lab.folder}/study/mine.yaml", f"results_dir={tmp_path}", "threads=1,2"]
    trials = read_trials(run_study(arguments)).set_index("method")
    assert list(trials.status) == ["finished"] * 12 and trials.charged_speed_up.notna().all()
    assert set(trials.iterations.drop("Ours")) == {3}
    ordered = {"Algorithm 1", "Algorithm 1 in even parts", "our default"}
    assert set(trials.index[trials.ordering_seconds > 0]) == ordered

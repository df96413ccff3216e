"""The paired comparisons of a sweep's closing table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from measureprop.app.report.comparison import Difference, as_printed
from measureprop.app.sweep import summarise

LUCK = np.array([0.5, 0.9, 0.6, 0.8])  # The draws differ far more than the methods.


def outcomes_of(test_scores, dev=None, **overrides):
    return [
        {
            "overrides": {"method": method, "seed": str(seed), **overrides},
            "metrics": {"test_accuracy": score} | ({"dev_accuracy": dev[method]} if dev else {}),
        }
        for method, scores in test_scores.items()
        for seed, score in enumerate(scores)
    ]


def test_pairing_finds_a_small_steady_lead_and_no_other():
    scores = {
        "steady": LUCK - [0.010, 0.012, 0.011, 0.009],
        "first": LUCK,
        "erratic": LUCK - [0.1, -0.1, 0.1, 0.0],
        "cut short": LUCK[:2] - 0.2,
    }
    table = summarise(outcomes_of(scores)).set_index("method")
    assert table.verdict.tolist() == ["worse", "best", "no clear difference", "too few seeds"]
    assert table.shared_seeds.tolist() == [4, 4, 4, 2]
    low, high = stats.ttest_rel(scores["steady"], LUCK).confidence_interval()
    assert table.difference["steady"] == pytest.approx((low + high) / 2)
    assert table.difference_margin["steady"] == pytest.approx((high - low) / 2)
    assert "-0.0105 ± 0.0021" in as_printed(table, ".4f")


def test_the_best_is_chosen_on_dev_even_if_it_loses_on_test():
    table = summarise(outcomes_of({"a": LUCK, "b": LUCK + 0.05}, dev={"a": 0.7, "b": 0.6}))
    assert table.verdict.tolist() == ["best", "better"]


def test_only_runs_with_the_same_labels_are_compared():
    few = outcomes_of({"a": LUCK - 0.3, "b": LUCK - 0.2}, fraction="0.01")
    many = outcomes_of({"a": LUCK, "b": LUCK - 0.1}, fraction="0.1")
    assert summarise(few + many).verdict.tolist() == ["worse", "best", "best", "worse"]
    assert "verdict" not in summarise(few[:4] + many[:4])


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [("macro_f1", "better"), ("seconds.fit", "worse"), ("phone_error_rate", "worse")],
)
def test_more_is_not_always_better(metric, verdict):
    scores = pd.Series(LUCK).rename_axis("seed")
    assert Difference.between(scores + 1, scores).verdict(metric) == verdict

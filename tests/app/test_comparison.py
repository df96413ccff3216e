"""The paired comparisons of a sweep's closing table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from measureprop.app.report.comparison import Difference, format_table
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
    assert "-0.0105 ± 0.0021" in format_table(table, ".4f")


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


def test_seeds_that_all_give_the_same_scores_support_no_verdict():
    table = summarise(outcomes_of({"a": [0.7] * 3, "b": [0.1 + 0.2, 0.3, 0.3], "c": LUCK[:3]}))
    assert table.verdict.tolist() == ["best", "no variation", "no clear difference"]
    assert table.difference[1] == pytest.approx(-0.4) and np.isnan(table.difference_margin[1])


def test_each_data_set_is_compared_by_the_scores_that_it_has():
    scores = {"a": LUCK, "b": LUCK * 1.1}
    with_dev = outcomes_of(scores, dev={"a": 0.7, "b": 0.6}, dataset="cora")
    unscored = [one | {"metrics": {}} for one in outcomes_of(scores, dataset="tiny")]
    table = summarise(with_dev + outcomes_of(scores, dataset="digits") + unscored)
    assert table.verdict.fillna("").tolist() == ["best", "better", "worse", "best", "", ""]


def test_a_seed_that_a_sweep_names_twice_counts_once():
    outcomes = outcomes_of({"a": [0.2, 0.8]})
    table = summarise([*outcomes, outcomes[0]])
    assert table.runs.tolist() == [2] and table.test_accuracy_mean.tolist() == [0.5]


def test_jobs_before_and_after_an_edit_of_the_code_are_not_averaged():
    outcomes = outcomes_of({"a": [0.5, 0.7, 0.9]})
    for outcome, code in zip(outcomes, "xxy", strict=True):
        outcome["user_code"] = {"method": code}
    assert summarise(outcomes).test_accuracy_mean.tolist() == pytest.approx([0.6, 0.9])


def test_methods_are_not_compared_across_an_edit_of_the_data():
    outcomes = outcomes_of({"a": LUCK, "b": LUCK - 0.1})
    table = summarise([one | {"data": one["overrides"]["method"]} for one in outcomes])
    assert table.edit.tolist() == [0, 1] and "verdict" not in table

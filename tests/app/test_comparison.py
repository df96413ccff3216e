"""The table that summarises a sweep, and its paired comparisons."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from measureprop.app.report.comparison import Difference, format_table
from measureprop.app.sweep import summarise

SCORES = np.array([0.5, 0.9, 0.6, 0.8])  # The draws differ far more than the methods.


def make_outcomes(test_scores, dev=None, **overrides):
    return [
        {
            "overrides": {"method": method, "seed": str(seed), **overrides},
            "metrics": {"test_accuracy": score} | ({"dev_accuracy": dev[method]} if dev else {}),
        }
        for method, scores in test_scores.items()
        for seed, score in enumerate(scores)
    ]


def test_a_small_consistent_difference_is_significant_and_an_erratic_one_is_not():
    scores = {
        "steady": SCORES - [0.010, 0.012, 0.011, 0.009],
        "first": SCORES,
        "erratic": SCORES - [0.1, -0.1, 0.1, 0.0],
        "cut short": SCORES[:2] - 0.2,
    }
    table = summarise(make_outcomes(scores)).set_index("method")
    assert table.verdict.tolist() == ["worse", "best", "no clear difference", "too few seeds"]
    assert table.shared_seeds.tolist() == [4, 4, 4, 2]
    low, high = stats.ttest_rel(scores["steady"], SCORES).confidence_interval()
    assert table.difference["steady"] == pytest.approx((low + high) / 2)
    assert table.difference_margin["steady"] == pytest.approx((high - low) / 2)
    assert "-0.0105 ± 0.0021" in format_table(table, ".4f")


def test_the_best_is_chosen_on_dev_even_if_it_loses_on_test():
    table = summarise(make_outcomes({"a": SCORES, "b": SCORES + 0.05}, dev={"a": 0.7, "b": 0.6}))
    assert table.verdict.tolist() == ["best", "better"]


def test_only_runs_with_the_same_labels_are_compared():
    few = make_outcomes({"a": SCORES - 0.3, "b": SCORES - 0.2}, fraction="0.01")
    many = make_outcomes({"a": SCORES, "b": SCORES - 0.1}, fraction="0.1")
    assert summarise(few + many).verdict.tolist() == ["worse", "best", "best", "worse"]
    assert "verdict" not in summarise(few[:4] + many[:4])


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [("macro_f1", "better"), ("seconds.fit", "worse"), ("phone_error_rate", "worse")],
)
def test_lower_is_better_for_times_and_errors(metric, verdict):
    scores = pd.Series(SCORES).rename_axis("seed")
    assert Difference.between(scores + 1, scores).verdict(metric) == verdict


def test_seeds_that_all_give_the_same_scores_support_no_verdict():
    table = summarise(make_outcomes({"a": [0.7] * 3, "b": [0.1 + 0.2, 0.3, 0.3], "c": SCORES[:3]}))
    assert table.verdict.tolist() == ["best", "no variation", "no clear difference"]
    assert table.difference[1] == pytest.approx(-0.4) and np.isnan(table.difference_margin[1])


def test_each_data_set_is_compared_by_the_scores_that_it_has():
    scores = {"a": SCORES, "b": SCORES * 1.1}
    with_dev = make_outcomes(scores, dev={"a": 0.7, "b": 0.6}, dataset="cora")
    unscored = [one | {"metrics": {}} for one in make_outcomes(scores, dataset="tiny")]
    table = summarise(with_dev + make_outcomes(scores, dataset="digits") + unscored)
    assert table.verdict.fillna("").tolist() == ["best", "better", "worse", "best", "", ""]


def test_a_seed_that_a_sweep_names_twice_counts_once():
    outcomes = make_outcomes({"a": [0.2, 0.8]})
    table = summarise([*outcomes, outcomes[0]])
    assert table.runs.tolist() == [2] and table.test_accuracy_mean.tolist() == [0.5]


def test_jobs_before_and_after_an_edit_of_the_code_are_not_averaged():
    outcomes = make_outcomes({"a": [0.5, 0.7, 0.9]})
    for outcome, code in zip(outcomes, "xxy", strict=True):
        outcome["user_code"] = {"method": code}
    assert summarise(outcomes).test_accuracy_mean.tolist() == pytest.approx([0.6, 0.9])


def test_methods_are_not_compared_across_an_edit_of_the_data():
    outcomes = make_outcomes({"a": SCORES, "b": SCORES - 0.1})
    table = summarise([one | {"data": one["overrides"]["method"]} for one in outcomes])
    assert table.edit.tolist() == [0, 1] and "verdict" not in table


def test_the_best_setting_is_chosen_on_dev_for_each_method():
    scores = [
        ("mp", 1, 0.5, 0.1),
        ("mp", 2, 0.4, 0.9),
        ("sq_loss", 1, 0.2, 0.9),
        ("sq_loss", 2, 0.3, 0.1),
    ]
    outcomes = [
        {
            "overrides": {"method": m, "method.mu": mu, "seed": seed},
            "metrics": {"dev_accuracy": dev, "test_accuracy": test},
        }
        for m, mu, dev, test in scores
        for seed in (0, 1)
    ]
    assert summarise(outcomes).best.tolist() == ["*", "", "", "*"]


def test_jobs_before_and_after_an_edit_of_the_settings_are_not_averaged():
    outcomes = [
        {"overrides": {"seed": str(seed)}, "config": config, "metrics": {"test_accuracy": score}}
        for seed, (config, score) in enumerate([("a", 0.5), ("a", 0.7), ("b", 0.9)])
    ]
    assert summarise(outcomes).test_accuracy_mean.tolist() == pytest.approx([0.6, 0.9])


def test_a_row_with_a_failed_job_has_no_scores_and_leaves_the_choice_to_dev():
    dev = {"a": 0.7, "b": 0.6, "broken": 0.9, "flaky": 0.9}
    outcomes = make_outcomes(dict.fromkeys(dev, SCORES) | {"b": SCORES + 0.05}, dev)
    finished = [one | {"user_code": {}, "data": "same"} for one in outcomes]
    failed = [{"overrides": one["overrides"], "error": "It broke."} for one in outcomes]
    table = summarise(finished[:8] + failed[8:13] + finished[13:])
    assert table.runs.tolist() == [4, 4, 0, 3] and table.failed.tolist() == [0, 0, 4, 1]
    assert table.test_accuracy_mean.isna().tolist() == [False, False, True, True]
    assert table.verdict.tolist() == ["best", "better", "", ""]
    assert table.best.tolist() == ["*", "", "", ""]

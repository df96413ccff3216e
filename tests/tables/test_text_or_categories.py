"""Cells of several words are text unless they are fixed choices, and the labels decide the rest."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from measureprop import Labeller
from measureprop.tables import read_table

WORDS = np.array(
    [["steel", "bolt", "nut", "screw", "hex"], ["wool", "sock", "hat", "scarf", "red"]]
)
TRUTH = np.arange(200) % 2


def make_phrases(n_words, classes=TRUTH):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS[label], n_words)) for label in classes]


def infer_kind(cells, **options):
    frame = pd.DataFrame({"cells": cells, "x": np.sin(np.arange(len(cells))), "label": "a"})
    details = Labeller().prepare(read_table(frame, "label", holdout=0, **options)).details
    kinds = {"text": details["text_columns"], "categories": details["categorical_columns"]}
    return next((name for name, columns in kinds.items() if columns), "unused")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (make_phrases(6) + ["no comment was left here"] * 210, "text"),
        (make_phrases(6)[:40] + ["no comment"] * 900, "text"),
        (make_phrases(7)[:30] * 2, "text"),
        (make_phrases(7)[:30] * 10, "text"),
        (make_phrases(3), "text"),
        ([f"{WORDS.flat[row % 10]} M{row}" for row in range(99)], "text"),
        (["Strongly agree with this statement", "Do not agree at all"] * 20, "categories"),
        (make_phrases(3)[:30] * 10, "categories"),
        ([f"Sample no. {row}" for row in range(99)], "unused"),
        ([f"AB{row} {row}CD" for row in range(99)], "unused"),
    ],
)
def test_cells_of_several_words_are_text_unless_they_are_choices_or_codes(cells, expected):
    assert infer_kind(cells) == expected


def test_repeated_text_is_categories_where_no_text_is_wanted():
    assert infer_kind(make_phrases(7)[:30] * 10, text_columns=[]) == "categories"


def fit(frame, truth, is_given, method="mp", **options):
    table = read_table(frame.assign(label=np.where(is_given, truth, None)), "label", **options)
    labeller = Labeller(method, calibrate=False).fit(table)
    return labeller, np.mean(labeller.predict().labels == truth)


def test_short_names_count_beside_a_number():
    frame = pd.DataFrame(
        {"product": make_phrases(3), "price": np.random.default_rng(1).gamma(2, 5, 200)}
    )
    assert fit(frame, TRUTH, np.arange(200) < 40, holdout=0)[1] > 0.95


@pytest.mark.parametrize(("step", "agreement"), [(70, 0), (4, 0), (4, 0.45)])
def test_names_that_say_less_than_the_other_columns_stay_out_of_the_graph(step, agreement):
    wines, truth = load_wine(return_X_y=True, as_frame=True)
    rng = np.random.default_rng(0)
    hinted = np.where(rng.random(len(truth)) < agreement, truth, rng.integers(0, 3, len(truth)))
    names = [
        f"{('north', 'lake', 'hill')[hint]} {own}"
        for hint, own in zip(hinted, make_phrases(2, truth * 0), strict=True)
    ]
    is_given = wines.index % step == 0
    labeller, accuracy = fit(wines.assign(estate=names), truth, is_given, holdout=0)
    assert labeller.report_.findings["irrelevant_columns"] == ["estate"]
    assert accuracy == fit(wines, truth, is_given, holdout=0)[1]


def test_names_beside_numbers_change_neither_the_default_method_nor_the_baseline():
    wines, truth = load_wine(return_X_y=True, as_frame=True)
    named = wines.assign(estate=make_phrases(3, truth * 0))
    found = [
        fit(frame, truth, wines.index % 35 == 0, "auto", holdout=0) for frame in (wines, named)
    ]
    assert found[0][0].report_.findings["chosen"] == found[1][0].report_.findings["chosen"]
    assert "forest" in str(fit(named, truth, wines.index % 4 == 0)[0].report_.findings)

"""The reported score holds for the unlabelled rows, even if those have more gaps."""

import numpy as np
import pandas as pd
import pytest

from measureprop import Labeller
from measureprop.tables import read_table

N_ROWS = 900
WORDS = np.array([["bill", "fee", "refund", "price"], ["crash", "login", "error", "screen"]])


def make_telling_column(kind, truth, rng):
    """A column that gives the class away wherever it is filled."""
    if kind == "categories":
        return WORDS[truth, 0]
    if kind == "dates":
        days = pd.to_timedelta(400 * truth + rng.integers(0, 200, N_ROWS), "D")
        return (pd.Timestamp("2020-01-01") + days).strftime("%Y-%m-%d")
    if kind == "texts":
        return [" ".join(rng.choice(WORDS[label], 5)) for label in truth]
    return 10 + 8 * truth + rng.normal(size=N_ROWS)


def make_table(kind, labelled_share, other_share, n_labels=300, seed=0):
    rng = np.random.default_rng(seed)
    truth, is_labelled = rng.integers(0, 2, N_ROWS), np.arange(N_ROWS) < n_labels
    is_filled = rng.random(N_ROWS) < np.where(is_labelled, labelled_share, other_share)
    column = pd.Series(make_telling_column(kind, truth, rng))
    frame = pd.DataFrame({"noise": rng.normal(size=N_ROWS)})
    frame["telling"] = column.where(is_filled, -999 if kind == "placeholder" else None)
    frame["label"] = np.where(is_labelled, WORDS[truth, 1], None)
    return frame, WORDS[truth, 1]


def details(frame):
    return Labeller().prepare(read_table(frame, "label")).details


@pytest.mark.parametrize(
    ("kind", "labelled_share", "other_share"),
    [
        *[(kind, 1, 0.3) for kind in ("numbers", "categories", "dates", "texts")],
        ("placeholder", 1, 0.6),
        ("numbers", 1, 0.7),
        ("numbers", 0.7, 0.3),
    ],
)
def test_the_score_holds_and_the_column_still_helps(kind, labelled_share, other_share):
    frame, truth = make_table(kind, labelled_share, other_share)
    labeller = Labeller("mp", calibrate=False).fit(read_table(frame, "label", holdout=0.5))
    is_right = (labeller.predict().labels == truth)[frame.label.isna()]
    assert labeller.report_.metrics["test_accuracy"] == pytest.approx(is_right.mean(), abs=0.09)
    assert labeller.dataset_.details["feature_columns"] == ["noise", "telling"]
    if kind != "placeholder":
        assert is_right[frame.telling[frame.label.isna()].notna()].mean() > 0.9


def test_hidden_texts_are_still_in_the_output():
    frame, _ = make_table("texts", 1, 0.3)
    dataset = Labeller().prepare(read_table(frame, "label"))
    assert dataset.details["hidden_values"]["telling"] == pytest.approx(0.7 * 300, abs=15)
    assert dataset.origin.ids["telling"].tolist() == frame.telling.fillna("").tolist()


def test_copies_of_a_row_keep_the_same_cells():
    frame, _ = make_table("numbers", 1, 0.3)
    rows = Labeller().prepare(read_table(pd.concat([frame] * 2, ignore_index=True), "label")).rows
    np.testing.assert_array_equal(rows[:N_ROWS], rows[N_ROWS:])


def test_a_column_that_the_labelled_rows_mostly_lack_is_left_out():
    assert list(details(make_table("numbers", 0.3, 1)[0])["left_out_columns"]) == ["telling"]


def test_gaps_that_give_the_class_away_on_the_labelled_rows_alone_are_left_out():
    frame, _ = make_table("numbers", 1, 0.25)
    frame.loc[frame.label == "fee", "telling"] = np.nan
    assert list(details(frame)["left_out_columns"]) == ["telling"]


def test_gaps_that_differ_by_chance_drop_no_column():
    for seed in range(30):
        found = details(make_table("numbers", 0.4, 0.4, n_labels=10, seed=seed)[0])
        assert not found["left_out_columns"] and sum(found["hidden_values"].values()) <= 6


def test_the_only_column_is_not_masked_to_match_empty_rows():
    assert not details(make_table("texts", 1, 0.3)[0].drop(columns="noise"))["hidden_values"]

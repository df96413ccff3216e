"""Label columns that hold lists or measurements, and classes that only look like those."""

import numpy as np
import pandas as pd
import pytest

from measureprop import InputError, Labeller
from measureprop.tables import read_table

RNG = np.random.default_rng(0)


def given_labels(labels, **options):
    frame = pd.DataFrame({"x": np.arange(len(labels)) / 7, "label": pd.Series(labels, dtype="O")})
    return (
        Labeller().prepare(read_table(frame, "label", holdout=0, **options)).origin.given.tolist()
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["['sport']", "[]", '["money"]', ""], ["sport", "", "money", ""]),
        ([["sport"], [], np.array(["money"]), None], ["sport", "", "money", ""]),
        (["[3]", "[]", "[12]"], ["3", "", "12"]),
        (["sport", "[]", "money"], ["sport", "", "money"]),
    ],
)
def test_a_list_of_one_label_is_that_label_and_an_empty_list_is_none(labels, expected):
    assert given_labels(labels) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["['sport']", "['sport', 'money']", "[]"],
        [np.array(["sport"]), np.array(["sport", "money"]), np.array([])],
        ["[3]", "[3, 5]", "[]"],
        ["Action", "Action;Drama", "Drama"],
        ["Comedy", "Action|Comedy", "Action|Comedy|War"],
        ["billing", "login, billing", ""],
    ],
)
def test_several_labels_a_row_are_refused(labels):
    with pytest.raises(InputError, match=r"row 2: .* multi-label classification is not supported"):
        given_labels(labels)
    assert len(set(given_labels(labels, categorical_columns="label"))) == 3


@pytest.mark.parametrize(
    "labels",
    [
        RNG.normal(20, 5, 60).round(2).tolist(),
        RNG.normal(20, 5, 600).round(1).tolist(),
        RNG.integers(18, 90, 60).tolist(),
        [f"${price:,}" for price in RNG.integers(90_000, 900_000, 40)],
        [f"{mass:.1f} kg" for mass in RNG.normal(70, 10, 40)],
    ],
)
def test_measurements_are_refused(labels):
    with pytest.raises(InputError, match="regression is not supported"):
        given_labels(labels)
    assert given_labels(labels, categorical_columns="label")[0] == str(labels[0]).removesuffix(".0")


@pytest.mark.parametrize(
    "labels",
    [
        ["(0, 10]", "(10, 20]", "[20, 30]"],
        ["[noise]", "[a]", "speech"],
        ["Seattle, Washington", "Washington, DC", "Austin, Texas"],
        ["Home", "Home|Kitchen", "Home|Garden", "Toys|Other", "Other"],
        ["0,5", "1", "1,5", "5"],
        [str(number) for number in range(77)],
        [str(number) for number in RNG.integers(0, 100, 100)],
        [str(code) for code in range(1000, 4000, 100)] * 2,
    ],
)
def test_classes_that_only_resemble_them_are_kept(labels):
    assert given_labels(labels) == labels

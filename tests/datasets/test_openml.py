"""dataset=openml, with a mock in place of scikit-learn's fetcher."""

from unittest.mock import create_autospec
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import fetch_openml
from sklearn.utils import Bunch

from measureprop import InputError, Labeller
from measureprop.datasets import openml

DETAILS = {"name": "loans", "id": "31"}


@pytest.fixture(autouse=True)
def fetch(monkeypatch):
    """It answers with 200 rows of mixed columns, whose class follows from `zone`."""
    rng = np.random.default_rng(0)
    zone = rng.integers(1, 5, 200)
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(200) < 0.1, np.nan, rng.normal(5000, 900, 200)),
            "zone": pd.Categorical(zone.astype(str)),
            "purpose": pd.Categorical(rng.choice(["car", "house", None], 200)),
        }
    )
    y = pd.Series(np.where(zone % 2, "-1", "1"), dtype="category", name="class")
    mock = create_autospec(fetch_openml, return_value=Bunch(data=X, target=y, details=DETAILS))
    monkeypatch.setattr("sklearn.datasets.fetch_openml", mock)
    return mock


@pytest.mark.parametrize(
    ("given", "asked"), [("31", {"data_id": 31}), ("loans", {"name": "loans"})]
)
def test_mixed_columns_are_encoded_and_the_hidden_labels_are_scored(run, fetch, given, asked):
    result, _ = run("dataset=openml", f"dataset.id={given}", "method=logistic", "fraction=0.2")
    assert fetch.call_args.kwargs.items() >= asked.items()
    assert result["data"]["title"] == "loans (OpenML 31)"
    assert result["data"]["categorical_columns"] == ["zone", "purpose"]
    assert (result["data"]["classes"], result["test_rows"]) == (2, 160)
    assert result["metrics"]["test_accuracy"] > 0.95
    assert "predictions" not in result["outputs"]


def test_a_sparse_data_set_stays_sparse(fetch):
    fetch.return_value = Bunch(data=sp.eye(4).tocsr(), target=np.array([*"abab"], object))
    fetch.return_value.details = DETAILS
    dataset = Labeller().prepare(openml.OpenML(31))
    assert sp.issparse(dataset.rows) and dataset.classes.tolist() == ["a", "b"]


@pytest.mark.parametrize("target", [None, pd.Series([15, 17]), pd.DataFrame(np.eye(2, dtype=int))])
def test_a_target_that_is_not_one_column_of_classes_is_refused(fetch, target):
    fetch.return_value.target = target
    with pytest.raises(InputError, match="not one column of classes"):
        Labeller().prepare(openml.OpenML(31))


def test_a_missing_id_and_a_failed_download_are_explained(run, fetch):
    with pytest.raises(InputError, match=r"Set dataset\.id"):
        run("dataset=openml")
    fetch.side_effect = URLError("no network")
    with pytest.raises(InputError, match=r"Can't fetch 31 from OpenML.*no network"):
        run("dataset=openml", "dataset.id=31")


def test_strings_of_which_most_are_numbers_are_categories(fetch):
    fetch.return_value.data["boat"] = np.resize([*"123456789", "D"], 200).astype(object)
    assert "boat" in Labeller().prepare(openml.OpenML(31)).details["categorical_columns"]


def test_the_slow_parser_takes_over_if_the_fast_one_fails(fetch):
    fetch.side_effect = [TypeError("expected string or bytes-like object"), fetch.return_value]
    assert len(Labeller().prepare(openml.OpenML(31)).labels) == 200
    assert fetch.call_args.kwargs["parser"] == "liac-arff"

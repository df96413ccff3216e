"""The predictions of a table: every class's probability, and files that are already there."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from measureprop import Labeller
from measureprop.tables import read_table

DEFAULT_COLUMNS = ["row", "given_label", "prediction", "confidence", "reached"]
PROBABILITIES = ["probability_setosa", "probability_versicolor", "probability_virginica"]


@pytest.fixture
def flowers():
    iris = load_iris(as_frame=True)
    return iris.data.assign(
        kind=np.where(iris.data.index % 5, None, iris.target_names[iris.target])
    )


def test_the_command_exports_every_probability(flowers, run, tmp_path):
    flowers.to_csv(tmp_path / "rows.csv", index=False)
    table = ["dataset=table", f"dataset.path={tmp_path}/rows.csv"]
    fit = ["dataset.label_column=kind", "method=mp", f"save_model={tmp_path}/model"]
    assert list(pd.read_csv(run(*table, *fit)[1] / "predictions.csv")) == DEFAULT_COLUMNS

    _, folder = run(*table, f"load_model={tmp_path}/model", "dataset.probabilities=true")
    found = pd.read_csv(folder / "predictions.csv")
    assert list(found) == DEFAULT_COLUMNS + PROBABILITIES
    np.testing.assert_allclose(found[PROBABILITIES].sum(axis=1), 1, atol=1e-5)
    own = [row[f"probability_{row.prediction}"] for _, row in found.iterrows()]
    np.testing.assert_allclose(own, found.confidence, atol=2e-6)


@pytest.mark.parametrize("users_columns", [[], ["probability_rain"]])
def test_exported_probabilities_are_not_features(flowers, users_columns):
    table = read_table(flowers, "kind", probabilities=True)
    joined = flowers.join(Labeller("mp").fit(table).predict().to_frame())
    for name in users_columns:
        joined[name] = np.random.default_rng(0).random(len(joined))
    features = Labeller().prepare(read_table(joined, "kind")).details["feature_columns"]
    assert features == [*flowers.columns[:4], *users_columns]


def test_writing_keeps_the_input_and_earlier_predictions(flowers, tmp_path):
    path = tmp_path / "predictions.csv"
    flowers.to_csv(path, index=False)
    content = path.read_bytes()
    predictions = Labeller("mp").fit(read_table(path, "kind")).predict()
    assert predictions.write(tmp_path) == predictions.write(tmp_path) == path
    assert (tmp_path / "predictions-1.csv").read_bytes() == content
    assert (tmp_path / "predictions-2.csv").read_bytes() == path.read_bytes()
    assert list(pd.read_csv(path)) == DEFAULT_COLUMNS

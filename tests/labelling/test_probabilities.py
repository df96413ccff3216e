"""Every class's probability, in the frames and files of tables and arrays."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier

from measureprop import InputError, Labeller

X, TRUTH = load_iris(return_X_y=True)
Y = np.where(np.arange(len(X)) % 5, -1, TRUTH + 10)
COLUMNS = ["probability_10", "probability_11", "probability_12"]


@pytest.mark.parametrize("rows", [X, pd.DataFrame(X).add_prefix("x")], ids=["array", "table"])
def test_a_frame_has_probabilities_if_asked(rows):
    predictions = Labeller("mp").fit(rows, Y, supervised_baseline=False).predict()
    frame = predictions.to_frame(probabilities=True)
    assert list(frame) == [*predictions.to_frame(), *COLUMNS]
    np.testing.assert_allclose(frame[COLUMNS], predictions.posterior.probabilities(), atol=1e-6)


def test_an_archive_has_probabilities_if_asked_and_replaces_none(tmp_path):
    predictions = Labeller("mp").fit(X, Y).predict()
    predictions.write(tmp_path)
    with np.load(predictions.write(tmp_path, probabilities=True)) as arrays:
        assert arrays["classes"].tolist() == [10, 11, 12]
        expected = predictions.posterior.probabilities()
        np.testing.assert_allclose(arrays["probabilities"], expected, atol=1e-6)
    with np.load(tmp_path / "predictions-1.npz") as earlier:
        assert list(earlier) == ["prediction", "confidence", "reached"]
    assert len(list(tmp_path.iterdir())) == 2


def test_the_command_exports_the_probabilities_of_arrays(run, tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", Y)
    files = [f"dataset.path={tmp_path}/X.npy", f"dataset.labels={tmp_path}/y.npy"]
    _, folder = run("dataset=arrays", *files, "method=mp", "dataset.probabilities=true")
    with np.load(folder / "predictions.npz") as arrays:
        best = arrays["classes"][arrays["probabilities"].argmax(axis=1)]
        assert np.mean(best == TRUTH + 10) > 0.9


def test_a_classifier_without_probabilities_exports_none(tmp_path):
    class NamesOnly(DummyClassifier):
        predict_proba = predict_log_proba = property()

    predictions = Labeller(NamesOnly(), calibrate=False).fit(X, Y).predict()
    with pytest.raises(InputError, match="only names each row's class"):
        predictions.write(tmp_path, probabilities=True)
    assert not list(tmp_path.iterdir())

"""Folds, calibration, suspects, suggestions and BestOf take any classifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import LinearSVC

from measureprop import BestOf, Calibrated, MeasurePropagation, suggest_labels, suspect_labels
from measureprop.model_selection import out_of_fold
from measureprop.tables import TableEncoder

X, TRUTH = load_wine(return_X_y=True)
Y = np.where(np.arange(len(X)) % 3, -1, TRUTH)
LAST_STEPS = [MeasurePropagation(), LabelSpreading("knn"), LogisticRegression(), LinearSVC()]


@pytest.mark.parametrize("last", LAST_STEPS, ids=repr)
def test_a_pipeline_is_calibrated_and_checked(last):
    pipeline = make_pipeline(StandardScaler(), clone(last))
    calibrated = Calibrated(pipeline).fit(X, Y)
    assert calibrated.classes_.tolist() == [0, 1, 2]
    accuracy = np.mean(calibrated.predict(X) == TRUTH)
    assert accuracy > 0.9
    assert calibrated.predict_proba(X).max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)
    assert (Y[suggest_labels(calibrated, X, 5)] == -1).all()

    wrong = Y.copy()
    wrong[0] = 2
    assert suspect_labels(pipeline, X, wrong, 1).tolist() == [0]
    assert not hasattr(pipeline[-1], "classes_")


def test_calibration_keeps_each_rows_class():
    held = MeasurePropagation(covariance="diagonal", class_proportions=[0.6, 0.2, 0.2])
    calibrated = Calibrated(held).fit(X, Y)
    assert (calibrated.transduction_ == held.fit(X, Y).transduction_).all()
    assert (calibrated.predict(X + 0.01) == held.predict(X + 0.01)).all()


def test_no_answer_comes_from_a_fit_that_saw_its_label():
    noise = np.random.default_rng(0).integers(2, size=len(X))
    held = out_of_fold(KNeighborsClassifier(1), X, noise)
    assert held.rows.tolist() == list(range(len(X))) and np.mean(held.best == held.truth) < 0.65


def test_best_of_chooses_the_method_that_suits_the_data_and_keeps_the_class_names():
    candidates = {"graph": MeasurePropagation(), "linear": LogisticRegression()}
    moons, moon = make_moons(300, noise=0.05, random_state=0)
    wide = np.random.default_rng(0).normal(size=(300, 30))
    for rows, truth, best in (moons, moon, "graph"), (wide, wide[:, 0] > 0, "linear"):
        names = np.array(["no", "yes"], object)[truth.astype(int)]
        model = BestOf(candidates).fit(rows, np.where(np.arange(300) < 100, names, None))
        assert model.best_name_ == best and model.results_.method.tolist() == list(candidates)
        assert np.mean(model.transduction_ == names) > 0.85


def test_a_frame_of_mixed_columns_goes_through_the_encoder_and_the_folds():
    frame = pd.DataFrame(X[:, :7]).add_prefix("x").assign(soil=np.array(list("abc"))[TRUTH])
    frame.loc[::9, "x1"] = np.nan
    pipeline = make_pipeline(TableEncoder(), MeasurePropagation())
    assert np.mean(Calibrated(pipeline).fit(frame, Y).predict(frame) == TRUTH) > 0.95
    encoder = TableEncoder().fit(frame)
    assert len(encoder.get_feature_names_out()) == encoder.transform(frame).shape[1] == 10
    shuffled = frame.iloc[:5, ::-1]
    assert np.array_equal(encoder.transform(shuffled), encoder.transform(frame)[:5])

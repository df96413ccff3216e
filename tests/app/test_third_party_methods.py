"""Third-party classifiers as the command's method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from praatio import textgrid
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.semi_supervised import LabelSpreading

from experiments.settings import load_dataset
from measureprop import InputError
from measureprop.core.dataset import draw_labelled, given_labels
from tests.helpers import V1

TABLE = ["dataset=table", f"dataset.path={V1 / 'inputs/train.csv'}", "dataset.label_column=kind"]
TONES = ["dataset=speech", f"dataset.root={V1 / 'inputs/train'}", "dataset.holdout=0"]
OWN = """
import numpy as np
from sklearn.base import BaseEstimator

FITS = []

class Nearest:
    def fit(self, X, y):
        self.X, self.y = X[y >= 0], y[y >= 0]
        X[:] = 0  # A classifier may overwrite its input.

    def predict(self, X):
        return self.y[np.linalg.norm(X[:, None] - self.X, axis=2).argmin(axis=1)]

class Naive(Nearest):
    def fit(self, X, y):
        self.X, self.y = X, y

class Soft(Nearest):
    def predict_proba(self, X):
        return 0.8 * np.eye(self.y.max() + 1)[self.predict(X)] + 0.2 / (self.y.max() + 1)

class Broken(Nearest):
    def predict_proba(self, X):
        return np.full((len(X), self.y.max() + 1), np.nan)

class Asking(Nearest):
    def fit(self, X, y, graph, runtime, groups):
        FITS.append((graph.weights.shape[0] == len(X), runtime.threads, set(groups)))
        super().fit(X, y)

class Cold(Nearest, BaseEstimator):
    def __init__(self, size=1, warm_start=False):
        self.size, self.warm_start = size, warm_start

    def fit(self, X, y):
        FITS.append((self.warm_start, hasattr(self, "X")))
        super().fit(X, y)

class Warm(Cold):
    supports_warm_start = True

class Uncopyable(Nearest):
    def __init__(self, n_columns=1):
        self.module, self.n_columns = np, n_columns

    def fit(self, X, y):
        super().fit(X[:, : self.n_columns], y)

    def predict(self, X):
        return super().predict(X[:, : self.n_columns])
"""
METHODS = {
    "forest": "_target_: sklearn.ensemble.RandomForestClassifier\n"
    "supervised: true\nn_estimators: 20",
    "logistic": "_target_: sklearn.linear_model.LogisticRegression",
    "svm": "_target_: sklearn.svm.SVC\nsupervised: true",
    "neighbours": "_target_: sklearn.neighbors.KNeighborsClassifier\n"
    "supervised: true\nn_neighbors: 1",
    "spreading": "_target_: sklearn.semi_supervised.LabelSpreading\nkernel: knn\nn_neighbors: 9",
    "self_training": """_target_: sklearn.semi_supervised.SelfTrainingClassifier
estimator: {_target_: sklearn.neighbors.KNeighborsClassifier, n_neighbors: 3}""",
    "pipeline": """_target_: sklearn.pipeline.make_pipeline
supervised: true
_args_:
  - _target_: sklearn.preprocessing.StandardScaler
  - _target_: sklearn.linear_model.LogisticRegression""",
    **{
        name.lower(): f"_target_: own.{name}"
        for name in ("Nearest", "Naive", "Soft", "Broken", "Asking", "Cold", "Warm", "Uncopyable")
    },
}


@pytest.fixture(autouse=True)
def methods(lab):
    lab.write("own.py", OWN)
    for name, text in METHODS.items():
        lab.write(f"method/{name}.yaml", text)


@pytest.mark.parametrize("name", ["forest", "spreading"])
def test_the_score_is_scikit_learns_own(run, settings, name):
    X, truth = load_digits(return_X_y=True)
    dataset = load_dataset(settings())
    y = given_labels(dataset, draw_labelled(dataset, fraction=0.05, labels_per_class=None, seed=0))
    if name == "forest":
        guess = RandomForestClassifier(20, random_state=0).fit(X[y >= 0], y[y >= 0]).predict(X)
    else:
        guess = LabelSpreading("knn", n_neighbors=9).fit(X, y).transduction_
    assert run(f"method={name}")[0]["metrics"]["test_accuracy"] == np.mean((guess == truth)[y < 0])


@pytest.mark.parametrize("name", ["forest", "neighbours", "spreading", "self_training", "pipeline"])
def test_a_classifier_can_export_suggest_and_be_saved(run, tmp_path, name):
    expected = pd.read_csv(run(*TABLE, "method=mp")[1] / "predictions.csv").prediction
    _, folder = run(*TABLE, f"method={name}", "suggest=3", f"save_model={tmp_path / 'model'}")
    _, applied = run(*TABLE, f"load_model={tmp_path / 'model'}")
    for output in (pd.read_csv(where / "predictions.csv") for where in (folder, applied)):
        assert np.mean(output.prediction == expected) > 0.8
        # Calibration keeps each row's class, so one on the boundary can fall below a half.
        assert output.confidence.between(0, 1).all() and (output.confidence > 0.5).mean() > 0.9
    assert (pd.read_csv(folder / "suggestions.csv").id >= 30).sum() == 3


def test_classes_without_a_drawn_label_do_not_shift_the_others(run):
    result, _ = run("method=nearest", "fraction=0.006")
    assert result["labels"]["missed_classes"] and result["metrics"]["test_accuracy"] > 0.3


@pytest.mark.parametrize("name", ["svm", "nearest"])
def test_without_probabilities_labels_are_still_exported(run, name, caplog):
    _, folder = run(*TABLE, f"method={name}")
    output = pd.read_csv(folder / "predictions.csv")
    assert set(output.prediction) == {"upper", "lower"} and output.confidence.isna().all()
    assert "no predict_proba" in caplog.text
    _, folder = run(*TONES, f"method={name}", "dataset.posteriors=none", with_pictures=True)
    tier, source = textgrid.openTextgrid(str(folder / "predictions/bb.TextGrid"), False).tiers
    assert source.name == "label source"
    long = [label for start, end, label in tier.entries if end - start > 0.1]
    assert long == ["high", "low", "mid"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("method=svm suggest=3", "suggest needs probabilities, but SVC"),
        ("method=nearest dataset=speech", "posteriors.*Nearest"),
        ("method=soft save_model=model", "can't hold own.Soft"),
        ("+method@method.prior=soft save_model=model", "can't hold own.Soft"),
        ("+method@method.prior=svm", "SVC has no predict_proba"),
        ("method=logistic", "method.supervised=true"),
        ("method=logistic method.supervised=maybe", "true or false"),
        ("method.supervised=true", "needs all rows"),
        ("method=forest method.n_estimators=-1", "n_estimators"),
        ("method=forest +method.trees=3", "method.trees is not a setting"),
        ("method=forest +tune.method.max_depth=[2,deep]", "max_depth"),
        ("method=forest +tune.graph.n_neighbors=[5,9]", "has no graph"),
        ("method=forest tune=paper", "needs a paper_grid"),
        ("method=pipeline +tune.method.nothing__C=[1]", "nothing"),
        ("method=soft method._target_=own.Absent", "own has no Absent"),
        ("method=soft method._target_=absent.Soft", "No module named 'absent'.*--config-dir"),
        ("method=soft method._target_=sklearn.preprocessing.Normalizer", "has no predict"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(run, monkeypatch, overrides, cause):
    monkeypatch.setattr("measureprop.labelling.labeller.make_context", None)
    with pytest.raises(InputError, match=cause):
        run(*overrides.split())


def test_supervised_can_be_set_on_the_command_line(run):
    for override in ("method.supervised=true", "+method.supervised=true"):
        assert run(*TABLE, "method=logistic", override)[0]["metrics"]["test_accuracy"] > 0.6


def test_a_classifier_that_learns_minus_one_as_a_class_is_refused(run):
    with pytest.raises(InputError, match=r"predict gave -1.*method\.supervised=true"):
        run(*TABLE, "method=naive")


def test_probabilities_that_are_not_numbers_are_refused(run):
    with pytest.raises(InputError, match="predict_proba gave NaN"):
        run(*TABLE, "method=broken")


def test_a_booster_can_be_saved(run, tmp_path):
    booster = ["method=logistic", "method.supervised=true"]
    booster.append("method._target_=sklearn.ensemble.GradientBoostingClassifier")
    _, fitted = run(*TABLE, *booster, f"save_model={tmp_path / 'model'}")
    _, applied = run(*TABLE, f"load_model={tmp_path / 'model'}")
    first, second = (pd.read_csv(where / "predictions.csv") for where in (fitted, applied))
    assert first.prediction.equals(second.prediction)


def test_a_refusal_by_scikit_learn_is_one_line(run):
    with pytest.raises(InputError, match="n_neighbors"):
        run(*TABLE, "method=neighbours", "method.n_neighbors=500")


@pytest.mark.parametrize("name", ["soft", "forest"])
def test_a_classifier_can_be_the_prior_of_mp(run, name):
    plain, _ = run(*TABLE, "method=mp", "method.nu=1")
    result, _ = run(*TABLE, "method=mp", "method.nu=1", f"+method@method.prior={name}")
    assert result["metrics"]["objective"] != plain["metrics"]["objective"]
    assert result["metrics"]["test_accuracy"] > 0.8


def test_fit_gets_the_arguments_that_it_names(run):
    run(*TONES, "method=asking", "export=false", "threads=1")
    assert [(True, 1, {0, 1})] == __import__("own").FITS


def test_every_cell_of_a_grid_is_a_fit_of_its_own(run):
    result, _ = run("method=forest", "+method.warm_start=true", "+tune.method.max_depth=[1,20]")
    shallow, deep = (cell["accuracy"] for cell in result["grid"])
    assert deep > shallow + 0.1 and result["chosen"] == {"method.max_depth": 20}


def test_a_class_that_has_no_set_params_and_cannot_be_copied_is_tuned(run):
    result, _ = run("method=uncopyable", "+tune.method.n_columns=[8,64]")
    assert result["chosen"] == {"method.n_columns": 64} and result["metrics"]["test_accuracy"] > 0.8


@pytest.mark.parametrize(("name", "is_warm"), [("cold", False), ("warm", True)])
def test_warm_starts_happen_only_where_declared_and_never_across_folds(run, name, is_warm):
    run(*TABLE, f"method={name}", "+tune.method.size=[1,2]", "export=false")
    assert_array_equal(
        __import__("own").FITS, [(False, False), (is_warm, is_warm)] * 3 + [(False, False)]
    )


@pytest.mark.parametrize(
    ("overrides", "best"),
    [
        ("method=pipeline +tune.method.logisticregression__tol=[1e9,1e-4]", 1e-4),
        ("method=self_training +tune.method.estimator.n_neighbors=[15,1]", 1),
        ("method.nu=1 +method@method.prior=neighbours +tune.method.prior.n_neighbors=[15,1]", 1),
    ],
)
def test_a_grid_reaches_nested_estimators(run, overrides, best):
    result, _ = run(*TABLE, "method=mp", *overrides.split(), with_pictures=True)
    assert list(result["chosen"].values()) == [best]

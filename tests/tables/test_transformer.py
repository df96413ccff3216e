"""A scikit-learn transformer as the features of a table or an array."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import SpectralEmbedding
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from measureprop import InputError, Labeller
from measureprop.datasets import Dataset

FRAME, TRUTH = load_wine(return_X_y=True, as_frame=True)
X, TRUTH = FRAME.to_numpy(), TRUTH.to_numpy()
Y = np.where(np.arange(len(X)) % 3, -1, TRUTH)
PIPELINE = """
name: scaled_pca
_target_: sklearn.pipeline.make_pipeline
_args_:
  - _target_: sklearn.preprocessing.StandardScaler
  - {_target_: sklearn.decomposition.PCA, n_components: 3}
"""


class Logarithm:
    def fit(self, X):
        pass

    def transform(self, X):
        return np.log(X)


class Supervised(Logarithm):
    def fit(self, X, y):
        pass


def make_pca():
    return make_pipeline(StandardScaler(), PCA(3))


def fit(features, rows=X, **settings):
    return Labeller("mp", features=features, **settings).fit(rows, Y, supervised_baseline=False)


def test_the_answers_are_those_on_rows_that_were_transformed_beforehand():
    given, by_hand = make_pca(), make_pca()
    ours, theirs = fit(given), fit(None, by_hand.fit_transform(X))
    assert not hasattr(given[-1], "components_")
    assert_allclose(ours.predict().confidence, theirs.predict().confidence)
    new = X[::7] * 1.01
    assert ours.score(new, TRUTH[::7]) == theirs.score(by_hand.transform(new), TRUTH[::7])


@pytest.mark.parametrize("kind", ["array", "sparse", "table"])
def test_a_saved_model_transforms_new_rows(kind, tmp_path):
    table = FRAME.assign(side=np.where(TRUTH, "left", "right"), ash=FRAME.ash.mask(FRAME.ash > 3))
    rows = {"array": X, "sparse": sp.csr_array(X), "table": table}[kind]
    labeller = fit(make_pipeline(StandardScaler(with_mean=False), TruncatedSVD(4)), rows)
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert labeller.dataset_.rows.shape == (len(X), 4)
    assert_allclose(loaded.prepare(rows[:9]).rows, labeller.dataset_.rows[:9], atol=1e-9)
    assert_array_equal(loaded.predict(rows).confidence, labeller.predict(rows).confidence)
    with pytest.raises(InputError, match="another fit's features"):
        loaded.predict(labeller.dataset_)


def test_prepared_rows_are_transformed_exactly_once():
    labeller = Labeller("mp", features=Logarithm(), calibrate=False)
    for prepared in (Labeller().prepare(X, Y), labeller.prepare(X, Y)):
        assert_array_equal(labeller.fit(prepared).dataset_.rows, np.log(X))
        assert_array_equal(labeller.predict(prepared).dataset.rows, np.log(X))


def test_test_rows_outside_the_graph_are_transformed_but_not_fitted_on():
    inside, outside = (Dataset.from_arrays(X[at::2], TRUTH[at::2]) for at in (0, 1))
    prepared = Labeller(features=StandardScaler()).prepare(replace(inside, outside=outside))
    assert_allclose(prepared.outside.rows, StandardScaler().fit(X[::2]).transform(X[1::2]))


def test_all_seeds_share_the_features_of_an_unseeded_transformer():
    labellers = (Labeller(features=GaussianRandomProjection(5), random_state=s) for s in (0, 1))
    assert_array_equal(*(labeller.prepare(X, Y).rows for labeller in labellers))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (LinearDiscriminantAnalysis(), "LinearDiscriminantAnalysis needs labels.*leaks"),
        (make_pipeline(PCA(), LinearDiscriminantAnalysis()), "Analysis needs labels"),
        (SelectKBest(k=2), "SelectKBest needs labels"),
        (Supervised(), "Supervised needs labels"),
        (LogisticRegression(), "need fit and transform"),
        (PCA, r"an instance, such as PCA\(\)"),
        (PCA(50), "PCA: n_components=50"),
        (FunctionTransformer(lambda X: X[:5]), "must keep all 178 rows"),
        (FunctionTransformer(lambda X: X * np.nan), "features of FunctionTransformer.*NaN"),
    ],
)
def test_an_unsuitable_transformer_is_refused_with_the_reason(features, message):
    with pytest.raises(InputError, match=message):
        fit(features)


@pytest.mark.parametrize(
    ("features", "message"),
    [(Logarithm(), "holds no code"), (SpectralEmbedding(n_neighbors=60), "has no transform")],
)
def test_features_that_cannot_be_saved_still_label_their_own_rows(features, message, tmp_path):
    labeller = fit(features, calibrate=False)
    assert np.mean(labeller.predict().labels == TRUTH) > 0.6
    with pytest.raises(InputError, match=message):
        labeller.save(tmp_path / "model")


def test_the_command_applies_a_model_without_the_file_of_its_features(lab, run, tmp_path):
    lab.write("features/scaled_pca.yaml", PIPELINE)
    fitted, _ = run("dataset=breast_cancer", "features=scaled_pca", f"save_model={tmp_path / 'm'}")
    applied, _ = run("dataset=breast_cancer", f"load_model={tmp_path / 'm'}")
    assert fitted["data"]["columns"] == applied["data"]["columns"] == 3
    assert applied["metrics"]["label_agreement"] > 0.9


def test_a_transformer_of_rows_is_refused_for_speech(lab, settings):
    lab.write("features/pca.yaml", "_target_: sklearn.decomposition.PCA\n")
    with pytest.raises(InputError, match="PCA must be fitted, so it suits only tables"):
        settings("dataset=timit", "features=pca")

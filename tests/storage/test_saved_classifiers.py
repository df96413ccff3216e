"""Scikit-learn's classifiers in saved models: as arrays where possible, and otherwise by skops."""

import io
import json
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from measureprop import BestOf, InputError, Labeller
from measureprop.model_selection.candidates import default_candidates
from measureprop.runtime.storage import Entry
from measureprop.storage.codecs import decode, encode
from measureprop.storage.skops_archives import dump_archive, load_archive
from measureprop.storage.upgrade.model import build_from_any_version
from measureprop.tables import read_table
from tests.helpers import DATA


def forest(**options):
    return RandomForestClassifier(7, random_state=0, **options)


def logistic(*steps):
    return make_pipeline(*steps, LogisticRegression(max_iter=1000))


def scaler():
    return StandardScaler(with_mean=False)


CONVERTED = {
    "one column dropped": lambda: logistic(
        ColumnTransformer([("d", "drop", 0)], remainder="passthrough")
    ),
    "forest": lambda: forest(class_weight="balanced"),
    "forest without splits": lambda: forest(min_samples_split=1000),
    "scaled forest": lambda: make_pipeline(scaler(), forest()),
    "extra trees": lambda: ExtraTreesClassifier(7, min_samples_leaf=3, random_state=0),
    "tree": lambda: DecisionTreeClassifier(max_depth=4, random_state=0),
    "logistic": lambda: logistic(scaler(), "passthrough"),
    "tfidf": lambda: logistic(TfidfTransformer(), TruncatedSVD(4, random_state=0), Normalizer()),
    "columns": lambda: logistic(
        ColumnTransformer(
            [
                ("text", Normalizer("l1"), slice(5, 8)),
                ("a", "passthrough", [1]),
                ("b", "drop", [0]),
            ],
            remainder=scaler(),
            transformer_weights={"text": 10},
        )
    ),
    "vote": lambda: VotingClassifier(
        [("a", forest()), ("b", "drop"), ("c", logistic(scaler()))],
        voting="soft",
        weights=[1, 5, 2],
    ),
}
NEED_EDGES = {"concatenated"}  # A model on given edges can't be saved.
FORMS = {"float64": np.float64, "float32": np.float32, "int": np.int64, "sparse": sp.csr_array}


def make_counts(n_classes):
    """Make whole numbers, so that many new values lie exactly on a tree's thresholds."""
    X, y = make_classification(400, 8, n_informative=5, n_classes=n_classes, random_state=0)
    return np.maximum((6 * X).round(), 0), 2 * y + 1


def round_trip(classifier):
    entry = Entry()
    return decode(json.loads(json.dumps(encode(classifier, entry))), entry)


def round_trip_through_version_4(classifier):
    entry = Entry({"a": np.frombuffer(dump_archive(classifier), np.uint8)})
    encoded = {"kind": "skops", "parts": {"archive": {"kind": "array", "name": "a"}}}
    return decode(encoded, entry, build_from_any_version)


@pytest.mark.parametrize("name", CONVERTED)
@pytest.mark.parametrize(("form", "n_classes"), [*((form, 3) for form in FORMS), ("float64", 2)])
def test_converted_classifiers_predict_as_scikit_learn_does(name, form, n_classes):
    X, y = make_counts(n_classes)
    train, new = FORMS[form](X[:80]), FORMS[form](X[80:])
    fitted = CONVERTED[name]().fit(train, y[:80])
    for loaded in (round_trip(fitted), round_trip_through_version_4(fitted)):
        assert type(loaded).__module__.startswith("measureprop.")
        tolerance = 1e-5 if form == "float32" else 1e-12
        assert_allclose(loaded.predict_proba(new), fitted.predict_proba(new), atol=tolerance)
        assert_array_equal(loaded.predict(new), fitted.predict(new))


@pytest.mark.parametrize(
    "classifier",
    [
        GaussianNB(),
        logistic(FunctionTransformer(np.sqrt)),
        logistic(TfidfTransformer(sublinear_tf=True)),
        VotingClassifier([("a", logistic(StandardScaler())), ("b", GaussianNB())], voting="soft"),
    ],
)
def test_other_classifiers_are_loaded_as_their_own_type(classifier):
    X, y = make_counts(3)
    classifier.fit(X, y)
    for loaded in (round_trip(classifier), round_trip_through_version_4(classifier)):
        assert type(loaded) is type(classifier)
        assert_array_equal(loaded.predict_proba(X), classifier.predict_proba(X))


@pytest.mark.parametrize("name", ["auto", *sorted(default_candidates().keys() - NEED_EDGES)])
def test_a_built_in_method_is_saved_as_arrays_and_answers_as_before(name, tmp_path):
    method = name if name == "auto" else BestOf({name: default_candidates()[name]})
    table = read_table(DATA / "v4/inputs/orders.csv", "kind", holdout=0)
    labeller = Labeller(method).fit(table, supervised_baseline=False)
    new = read_table(DATA / "v4/inputs/new_orders.csv")
    folder = labeller.save(tmp_path / "model")
    assert not list(folder.glob("*archive*"))
    before, after = (one.predict(new).to_frame() for one in (labeller, Labeller.load(folder)))
    assert_frame_equal(after, before, atol=1e-4)


@pytest.mark.parametrize(
    "archive",
    sorted(DATA.glob("v*/models/*/*archive.npy")),
    ids=lambda path: "-".join(path.parts[-4:-1:2]),
)
def test_the_releases_classifiers_open_without_skops(archive, monkeypatch, tmp_path):
    monkeypatch.delattr("skops.io.loads")
    saved = Labeller.load(archive.parent).save(tmp_path / "model")
    assert not list(saved.glob("*archive*"))


def fake_another_version(archive, old, new):
    """Edit an archive so that scikit-learn 0.99 seems to have saved it, with `new` for `old`."""
    edited = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "schema.json":
                assert old in content
                content = content.replace(old, new).replace(sklearn.__version__.encode(), b"0.99")
            target.writestr(name, content)
    return edited.getvalue()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "change", [(b"sklearn.naive_bayes", b"sklearn.gone"), (b"var_", b"sigma_")]
)
def test_a_classifier_that_no_longer_works_names_the_version_that_saved_it(change):
    X, y = make_counts(3)
    archive = dump_archive(GaussianNB().fit(X, y))
    assert load_archive(fake_another_version(archive, b"var_", b"var_")).score(X, y) > 0.5
    with pytest.raises(
        InputError, match=r"GaussianNB was saved with scikit-learn 0\.99, .*Install"
    ):
        load_archive(fake_another_version(archive, *change))

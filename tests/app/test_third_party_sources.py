"""The user's own features and data sets."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments.settings import load_dataset
from measureprop import InputError
from measureprop.app.config import user_code
from measureprop.features.recipes import FunctionFeatures
from tests.commands import command
from tests.helpers import V1

TONES = ["dataset=speech", f"dataset.root={V1 / 'inputs/train'}", "dataset.holdout=0"]
FEATURES = """
import numpy as np
from measureprop.features import mfcc
from helper import WIDTH

def cepstra(samples, sample_rate, scale=1):
    return scale * mfcc(samples, sample_rate)[:, :WIDTH]

def transposed(samples, sr):
    return mfcc(samples, sr).T

class Cepstra:
    def __init__(self, rate):
        self.rate = rate

    def transform(self, samples):
        return mfcc(samples, self.rate)
"""
DATA = """
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from measureprop.datasets import Dataset

X, TRUTH = make_moons(200, noise=0.05, random_state=0)
FRAME = pd.DataFrame(X, columns=["a", "b"])
Y = np.where(np.arange(200) < 40, np.array(["up", "down"], object)[TRUTH], None)
PART = np.arange(200) % 4

def load(expression):
    return eval(expression)
"""


@pytest.fixture
def features(lab):
    lab.write("helper.py", "WIDTH = 13")
    lab.write("mine.py", FEATURES)
    ours = "deltas: 1\nnormalize: speaker\ncontext: 3"
    lab.write("features/mine.yaml", f"name: mine\n_target_: mine.cepstra\n{ours}")


@pytest.mark.parametrize("target", ["mine.cepstra", "mine.Cepstra", "measureprop.features.mfcc"])
@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_function_or_transformer_gives_what_our_recipe_does(features, settings, target, rate):
    ours = load_dataset(settings(*TONES, f"features.sample_rate={rate}"))
    overrides = ["features=mine", f"features._target_={target}", f"+features.sample_rate={rate}"]
    assert_array_equal(load_dataset(settings(*TONES, *overrides)).rows[:], ours.rows[:])


@pytest.mark.parametrize(
    ("step", "first_centre"), [(0.01, 0), (0.01, 0.0125), (0.02, 0.0125), (0.005, 0)]
)
def test_frames_of_any_step_are_resampled_to_the_10_ms_grid(step, first_centre):
    def times(samples):
        return np.arange(first_centre, len(samples) / 16000 - first_centre + 1e-9, step)

    frames = FunctionFeatures(function=times, title="times", frame_step=step).extract(
        np.zeros(16050), 1
    )
    assert_allclose(frames[:, 0], 0.0125 + 0.01 * np.arange(98), atol=step / 2 + 0.003)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("features._target_=mine.transposed", r"shape \(13, 198\).*one row for each frame"),
        ("+features.frame_step=0.02", "frame_step"),
        ("+features.scale=nan", "NaN"),
        ("+features.shift=1", "features.shift is not a setting of cepstra"),
        ("features.context=-1", "features.context"),
    ],
)
def test_invalid_features_raise_a_specific_error(features, run, overrides, cause):
    with pytest.raises(InputError, match=cause):
        run(*TONES, "features=mine", overrides)


def test_a_model_with_third_party_features_loads_only_if_they_are_named(features, run, tmp_path):
    run(*TONES, "features=mine", "+features.scale=2", f"save_model={tmp_path / 'model'}")
    with pytest.raises(InputError, match=r"mine\.cepstra.*features=mine"):
        run(*TONES, f"load_model={tmp_path / 'model'}")
    result, _ = run(*TONES, "features=mine", f"load_model={tmp_path / 'model'}")
    assert result["metrics"]["label_agreement"] > 0.9


@pytest.mark.slow
def test_editing_the_users_code_invalidates_the_cache_and_finished_jobs(features, lab, tmp_path):
    lab.write("own.py", "from sklearn.naive_bayes import GaussianNB\nclass Own(GaussianNB): pass")
    lab.write("method/own.yaml", "_target_: own.Own\nsupervised: true")

    def sweep():
        outcome = command(
            f"--config-dir={lab.folder}",
            "-m",
            *TONES,
            "features=mine",
            "method=own",
            "export=false",
            cwd=tmp_path,
        )
        assert outcome.returncode == 0, outcome
        result = json.loads(max(tmp_path.glob("results/runs/*/0/result.json")).read_text())
        return "skipped" in outcome.stdout, result["data"]["columns"]

    assert [sweep(), sweep()] == [(False, 182), (True, 182)]
    lab.write("helper.py", "WIDTH = 5")
    assert sweep() == (False, 70)
    lab.write("own.py", "from sklearn.tree import DecisionTreeClassifier as Own")
    assert sweep() == (False, 70)


@pytest.fixture
def dataset_overrides(lab):
    """Return a function that gives the overrides for a data set that is a Python expression."""
    lab.write("mydata.py", DATA)
    lab.write("dataset/mine.yaml", "_target_: mydata.load\nexpression: null")
    return lambda expression: ["dataset=mine", f'dataset.expression="{expression}"', "fraction=1"]


def test_partly_labelled_data_is_exported_and_its_model_applied(dataset_overrides, run, tmp_path):
    result, folder = run(
        *dataset_overrides("FRAME, Y"), f"save_model={tmp_path / 'model'}", "suggest=2"
    )
    assert (result["test_rows"], result["metrics"]["test_accuracy"]) == (40, 1)
    _, applied = run(
        *dataset_overrides("FRAME[['b', 'a']], None"), f"load_model={tmp_path / 'model'}"
    )
    expected = np.array(["up", "down"])[__import__("mydata").TRUTH]
    for where in (folder, applied):
        assert_array_equal(pd.read_csv(where / "predictions.csv").prediction, expected)


def test_a_dataset_keeps_its_splits(dataset_overrides, run):
    result, _ = run(
        *dataset_overrides("Dataset.from_arrays(X, TRUTH, dev=PART == 0, test=PART == 1)")
    )
    assert [result["data"][f"{part}_rows"] for part in ("pool", "dev", "test")] == [100, 50, 50]
    assert result["metrics"]["dev_accuracy"] == result["metrics"]["test_accuracy"] == 1


def test_the_fingerprint_follows_the_rows_even_if_the_user_sets_it(dataset_overrides, settings):
    made = "Dataset(rows={}, labels=TRUTH, classes=np.arange(2), split=0 * TRUTH, fingerprint='x')"
    source = settings(*dataset_overrides(made.format("X")))
    before = load_dataset(source).fingerprint
    __import__("mydata").X[0] += 1
    assert load_dataset(source).fingerprint != before


def test_a_scikit_learn_loader_serves_as_a_data_set(lab, run):
    lab.write("dataset/iris.yaml", "_target_: sklearn.datasets.load_iris")
    assert run("dataset=iris", "labels_per_class=5")[0]["metrics"]["test_accuracy"] > 0.85


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("X", "must return X and y"),
        ("X, TRUTH[1:]", "200 and 199"),
        ("X[:, 0], TRUTH", r"shape \(rows, features\)"),
        ("FRAME.assign(c='text'), TRUTH", "must be numbers"),
        ("X * np.nan, TRUTH", "row 0, column 0"),
        ("X, X[:, 0]", "continuous"),
        ("X, 2 * TRUTH - 1", "unlabeled="),
        ("Dataset.from_arrays(X, Y, test=PART == 0)", "needs a label"),
        ("Dataset.from_arrays(X, TRUTH, dev=[1, 2])", "boolean mask"),
    ],
)
def test_invalid_data_raises_a_specific_error(dataset_overrides, run, expression, cause):
    with pytest.raises(InputError, match=cause):
        run(*dataset_overrides(expression))


def test_a_librarys_version_is_part_of_the_key_of_code_that_imports_it(lab, monkeypatch):
    lab.write("uses_numpy.py", "import numpy\n")
    before = user_code.hash_code({"_target_": "uses_numpy.f"})
    user_code._hash_module.cache_clear()
    monkeypatch.setattr(user_code.metadata, "version", lambda name: "99")
    assert user_code.hash_code({"_target_": "uses_numpy.f"}) != before

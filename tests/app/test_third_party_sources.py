"""The user's own features and data sets."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments.job import Job
from measureprop import InputError
from measureprop.app.config import user_code
from measureprop.features.function import FunctionFeatures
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

def answer(what):
    return eval(what)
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
    ours = Job.of(settings(*TONES, f"features.sample_rate={rate}")).dataset
    overrides = ["features=mine", f"features._target_={target}", f"+features.sample_rate={rate}"]
    assert_array_equal(Job.of(settings(*TONES, *overrides)).dataset.rows[:], ours.rows[:])


@pytest.mark.parametrize(
    ("step", "first_centre"), [(0.01, 0), (0.01, 0.0125), (0.02, 0.0125), (0.005, 0)]
)
def test_frames_land_at_their_times(step, first_centre):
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
def test_wrong_features_are_named(features, run, overrides, cause):
    with pytest.raises(InputError, match=cause):
        run(*TONES, "features=mine", overrides)


def test_a_model_with_outside_features_needs_them_named(features, run, tmp_path):
    run(*TONES, "features=mine", "+features.scale=2", f"save_model={tmp_path / 'model'}")
    with pytest.raises(InputError, match=r"mine\.cepstra.*features=mine"):
        run(*TONES, f"load_model={tmp_path / 'model'}")
    result, _ = run(*TONES, "features=mine", f"load_model={tmp_path / 'model'}")
    assert result["metrics"]["label_agreement"] > 0.9


@pytest.mark.slow
def test_an_edit_is_never_answered_from_the_cache_or_skipped(features, lab, tmp_path):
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
def answering(lab):
    lab.write("mydata.py", DATA)
    lab.write("dataset/mine.yaml", "_target_: mydata.answer\nwhat: null")
    return lambda what: ["dataset=mine", f'dataset.what="{what}"', "fraction=1"]


def test_partly_labelled_data_is_exported_and_its_model_applied(answering, run, tmp_path):
    result, folder = run(*answering("FRAME, Y"), f"save_model={tmp_path / 'model'}", "suggest=2")
    assert (result["test_rows"], result["metrics"]["test_accuracy"]) == (40, 1)
    _, applied = run(*answering("FRAME[['b', 'a']], None"), f"load_model={tmp_path / 'model'}")
    expected = np.array(["up", "down"])[__import__("mydata").TRUTH]
    for where in (folder, applied):
        assert_array_equal(pd.read_csv(where / "predictions.csv").prediction, expected)


def test_a_dataset_keeps_its_splits(answering, run):
    result, _ = run(*answering("Dataset.from_arrays(X, TRUTH, dev=PART == 0, test=PART == 1)"))
    assert [result["data"][f"{part}_rows"] for part in ("pool", "dev", "test")] == [100, 50, 50]
    assert result["metrics"]["dev_accuracy"] == result["metrics"]["test_accuracy"] == 1


def test_a_fingerprint_of_the_users_own_hides_no_change(answering, settings):
    made = "Dataset(rows={}, labels=TRUTH, classes=np.arange(2), split=0 * TRUTH, fingerprint='x')"
    source = settings(*answering(made.format("X")))
    before = Job.of(source).dataset.fingerprint
    __import__("mydata").X[0] += 1
    assert Job.of(source).dataset.fingerprint != before


def test_one_of_scikit_learns_loaders(lab, run):
    lab.write("dataset/iris.yaml", "_target_: sklearn.datasets.load_iris")
    assert run("dataset=iris", "labels_per_class=5")[0]["metrics"]["test_accuracy"] > 0.85


@pytest.mark.parametrize(
    ("what", "cause"),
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
def test_wrong_data_is_named(answering, run, what, cause):
    with pytest.raises(InputError, match=cause):
        run(*answering(what))


def test_a_librarys_version_is_part_of_the_key_of_code_that_imports_it(lab, monkeypatch):
    lab.write("uses_numpy.py", "import numpy\n")
    before = user_code.hash_code({"_target_": "uses_numpy.f"})
    user_code._hash_module.cache_clear()
    monkeypatch.setattr(user_code.metadata, "version", lambda name: "99")
    assert user_code.hash_code({"_target_": "uses_numpy.f"}) != before

"""The Labeller does from Python what the command does."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from tqdm import tqdm

from measureprop import BNSM, InputError, Labeller, MeasurePropagation, Runtime
from measureprop.features import mfcc
from measureprop.speech import read_corpus
from measureprop.tables import read_table
from tests.helpers import FAULTS, V1

MIXED = FAULTS / "defaults" / "cats.csv"
TONES, NEW_TONES = V1 / "inputs" / "train", V1 / "inputs" / "new"
X, TRUTH = make_moons(200, noise=0.05, random_state=0)
Y = np.where(np.arange(200) < 60, TRUTH, -1)


def files_in(folder):
    found = {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    assert found
    return found


def assert_same_scores(labeller, result):
    scores = labeller.score()
    assert "test_accuracy" in scores and scores.items() <= result["metrics"].items()


@pytest.mark.parametrize("method", [None, "mp"])
def test_a_table_gets_the_answers_and_files_of_the_command(run, tmp_path, method):
    data = ["dataset=table", f"dataset.path={MIXED}", "dataset.label_column=kind"]
    chosen = [f"method={method}", "suggest=5", "suspects=3"] if method else []
    result, folder = run(*data, *chosen)
    labeller = Labeller(method).fit(read_table(MIXED, label_column="kind"))
    assert_same_scores(labeller, result)
    written = labeller.predict().write(tmp_path)
    assert written.read_bytes() == (folder / "predictions.csv").read_bytes()

    frames = {"predictions": labeller.predict().to_frame()}
    if method:
        frames |= {"suggestions": labeller.suggest(5), "suspects": labeller.suspects(3)}
    for name, frame in frames.items():
        theirs = pd.read_csv(folder / f"{name}.csv")
        assert list(frame) == list(theirs)
        assert frame.prediction.tolist() == theirs.prediction.tolist()


def test_speech_gets_the_files_of_the_command_and_each_opens_the_others_model(run, tmp_path):
    ours, theirs = tmp_path / "ours.model", tmp_path / "theirs.model"
    _, folder = run("dataset=speech", f"dataset.root={TONES}", f"save_model={theirs}")
    labeller = Labeller().fit(read_corpus(TONES))
    labeller.predict().write(tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(folder / "predictions")

    labeller.save(ours)
    _, folder = run("dataset=speech", f"dataset.root={NEW_TONES}", f"load_model={ours}")
    Labeller.load(theirs).predict(read_corpus(NEW_TONES)).write(tmp_path / "more")
    assert files_in(tmp_path / "more") == files_in(folder / "predictions")


def test_a_second_export_keeps_the_first(tmp_path):
    predictions = Labeller().fit(read_corpus(TONES, holdout=0)).predict()
    predictions.write(tmp_path / "out")
    corrected = next((tmp_path / "out").rglob("*.TextGrid"))
    corrected.write_text("corrected by hand")
    predictions.write(tmp_path / "out")
    assert b"corrected by hand" in files_in(tmp_path).values()


def test_a_frame_gives_what_its_file_does_under_its_own_index():
    frame = pd.read_csv(MIXED)
    frame.index = frame.index[::-1] + 1000
    kept = frame.copy()
    from_frame, from_file = (
        Labeller("mp")
        .fit(read_table(source, "kind"), supervised_baseline=False)
        .predict()
        .to_frame()
        for source in (frame, MIXED)
    )
    assert from_frame.index.equals(frame.index) and frame.equals(kept)
    assert from_frame.prediction.tolist() == from_file.prediction.tolist()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    "method", [MeasurePropagation(), LabelSpreading("knn", alpha=0.9, max_iter=200)], ids=repr
)
def test_rows_with_separate_labels_are_fitted_saved_and_scored(form, method, tmp_path):
    labeller = Labeller(method).fit(form(X), Y, supervised_baseline=False)
    assert (labeller.predict().to_frame().prediction == TRUTH).mean() > 0.95
    assert not hasattr(method, "classes_")
    if isinstance(method, MeasurePropagation):
        loaded = Labeller.load(labeller.save(tmp_path / "model"))
        assert loaded.score(form(X + 0.01), TRUTH)["test_accuracy"] > 0.95
        assert loaded.predict(form(X)).to_frame().equals(labeller.predict(form(X)).to_frame())


def test_a_pipeline_is_tuned_and_saved(tmp_path):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    labeller = Labeller(pipeline, tune={"logisticregression__tol": [1e9, 1e-4]}).fit(X, Y)
    assert list(labeller.report_.findings["chosen"].values()) == [1e-4]
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert (loaded.predict(X).labels == labeller.predict().labels).all()


def test_features_of_ones_own_are_named_again_on_loading(tmp_path):
    def cepstra(samples):
        return mfcc(samples, 16000)

    labeller = Labeller(features=cepstra).fit(read_corpus(TONES, holdout=0))
    labeller.save(tmp_path / "model")
    with pytest.raises(InputError, match="features="):
        Labeller.load(tmp_path / "model")
    loaded, new = Labeller.load(tmp_path / "model", features=cepstra), read_corpus(NEW_TONES)
    assert loaded.predict(new).to_frame().equals(labeller.predict(new).to_frame())


def test_two_feature_functions_never_share_cached_frames(tmp_path):
    def prepare(function):
        labeller = Labeller(features=function, runtime=Runtime(cache_dir=tmp_path))
        return labeller.prepare(read_corpus(TONES, holdout=0))

    narrow = prepare(lambda samples: mfcc(samples, 16000)[:, :2])
    wide = prepare(lambda samples: mfcc(samples, 16000))
    assert (narrow.rows.shape[1], wide.rows.shape[1]) == (2, 13)


def test_the_runtime_is_honoured(tmp_path):
    labeller = Labeller("mp", runtime=Runtime(cache_dir=tmp_path, threads=1))
    clone(labeller).fit(X, Y)
    assert any(tmp_path.rglob("manifest.json"))
    with pytest.raises(InputError, match="memory_limit"):
        Labeller(BNSM(), runtime=Runtime(memory_limit="100kB")).fit(X, Y)


def test_a_full_disk_is_noticed_before_the_features_are_computed(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(InputError, match="disk"):
        Labeller(runtime=Runtime(cache_dir=tmp_path)).fit(read_corpus(TONES))
    assert not any(tmp_path.rglob("*.npy"))


@pytest.mark.parametrize("progress", [True, False])
def test_progress_is_shown_on_request(progress, capsys, monkeypatch):
    monkeypatch.setattr("measureprop.runtime.progress.QUIET_SECONDS", 0)
    # A quick fit may end before the first redraw, so every step is drawn as it is reported.
    describe = tqdm.set_description_str
    monkeypatch.setattr(tqdm, "set_description_str", lambda line, text, **_: describe(line, text))
    Labeller("mp", progress=progress).fit(X, Y, supervised_baseline=False)
    assert ("calibrate" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Labeller("mpp").fit(X, Y), "method must be one of"),
        (lambda: Labeller().fit(X), "Give the labels as y"),
        (lambda: Labeller().fit("recordings"), "read_corpus"),
        (lambda: Labeller(tune={"nu": [1]}).fit(X, Y), "Name a method"),
        (lambda: Labeller(graph={"k": 5}).fit(X, Y), "no setting 'k'"),
        (lambda: Labeller(features="mfcc").fit(X, Y), "features"),
        (lambda: Labeller().fit(read_table(MIXED)), "label_column"),
        (lambda: read_table(MIXED, label_column="knid"), "kind"),
        (lambda: read_corpus("nowhere"), "nowhere"),
        (lambda: read_corpus(TONES, tier=1), "tier must be text"),
        (lambda: read_corpus(TONES, empty_label=1), "empty_label must be text"),
        (lambda: Labeller.load(V1 / "models" / "mp").suspects(3), "doesn't hold its data"),
    ],
)
def test_mistakes_are_named_by_their_arguments(call, cause):
    with pytest.raises(InputError, match=cause) as raised:
        call()
    assert "dataset." not in str(raised.value) and "method=" not in str(raised.value)


def test_an_unfitted_labeller_says_so():
    with pytest.raises(NotFittedError):
        Labeller().predict()


def test_the_library_loads_nothing_of_the_application(tmp_path):
    code = (
        "import sys; from measureprop import *; from measureprop.speech import *;"
        f"Labeller().fit(read_corpus({str(TONES)!r})).predict().write('out');"
        "print([m for m in ('hydra', 'omegaconf', 'mlflow', 'matplotlib', 'torch') "
        "if m in sys.modules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    assert printed.strip() == "[]" and [path.name for path in tmp_path.iterdir()] == ["out"]

"""Whole runs in this process: their scores, their files and their records."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from praatio import textgrid
from sklearn.datasets import make_moons

from measureprop import InputError
from measureprop.app.tracking.store import Store
from measureprop.model_selection.task import Task
from measureprop.workflow.base import Workflow
from tests.helpers import SAMPLE, few_labels, speech_tree

METHODS = ["mp", "mp_no_entropy", "mp_prior", "sq_loss", "poisson", "mbo", "mlp", "bnsm", "s3pcm"]
FOREST = "method=mp_prior method.prior._target_=sklearn.ensemble.RandomForestClassifier"


def test_the_main_job_is_recorded_in_mlflow_and_fills_the_cache(run, results_dir, monkeypatch):
    result, folder = run("method=mp", "dataset=timit", "fraction=0.05", with_pictures=True)
    assert result["metrics"]["test_accuracy"] >= 0.40
    assert json.loads((folder / "result.json").read_text()) == result
    client, run_id = Store(results_dir).client, result["mlflow"]["run_id"]
    record = client.get_run(run_id)
    assert record.info.status == "FINISHED" and "sample" in record.data.tags["data.caveat"]
    assert record.data.params["features.context"] == "3"
    assert {
        "version.numba",
        "mlflow.source.git.commit",
        "data.fingerprint",
    } <= record.data.tags.keys()
    assert result["metrics"].items() <= record.data.metrics.items()
    assert len(client.get_metric_history(run_id, "gap")) == result["metrics"]["iterations"] + 1
    assert {file.path for file in client.list_artifacts(run_id)} == {
        "classes.csv",
        "confusion.png",
        "convergence.png",
        "phones.csv",
        "result.json",
    }

    for work in (
        "speech.recording.read_audio",
        "graph.pipeline.search_rows",
        "graph.search.queries.stream_search",
    ):
        monkeypatch.setattr(f"measureprop.{work}", None)  # The cache now serves every seed.
    assert run("dataset=timit")[0]["metrics"]["objective"] == result["metrics"]["objective"]
    assert (
        run("dataset=timit", "seed=1")[0]["metrics"]["objective"] != result["metrics"]["objective"]
    )


def test_dev_and_test_labels_change_no_prediction(run, tmp_path, monkeypatch):
    root = shutil.copytree(SAMPLE, tmp_path / "timit")
    for speaker in ("marc0", "ftlg0", "fvmh0", "maeb0", "fblv0"):
        for path in root.glob(f"*{speaker}/*.phn"):
            rows = map(str.split, path.read_text().splitlines())
            path.write_text(
                "".join(f"{a} {b} {label if label == 'q' else 'oy'}\n" for a, b, label in rows)
            )
    guesses, score = [], Workflow._score_test_rows

    def spy(workflow, task, y, inside, outside, output):
        guesses.append(np.append(inside.labels, outside.labels))
        score(workflow, task, y, inside, outside, output)

    monkeypatch.setattr(Workflow, "_score_test_rows", spy)
    true, scrambled = run("dataset=timit")[0], run("dataset=timit", f"dataset.root={root}")[0]
    assert scrambled["metrics"]["test_accuracy"] < 0.05 < true["metrics"]["test_accuracy"]
    assert_array_equal(*guesses)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_scores_hidden_rows_only(run, method):
    result, _ = run(f"method={method}", "labels_per_class=5", "supervised_baseline=false")
    assert (result["labels"]["count"], result["test_rows"]) == (50, 1747)
    assert result["metrics"]["test_accuracy"] > 0.75


def test_s3pcm_runs_on_timit_and_bnsm_refuses_its_size(run):
    result, _ = run("method=s3pcm", "dataset=timit", "fraction=0.01", "method.n_controls=150")
    assert result["metrics"]["test_accuracy"] > 0.3
    with pytest.raises(InputError, match="S3PCM"):
        run("method=bnsm", "dataset=timit")


@pytest.mark.parametrize(
    ("error", "status"), [(RuntimeError, "FAILED"), (KeyboardInterrupt, "KILLED")]
)
def test_failed_and_interrupted_runs_are_marked(run, results_dir, monkeypatch, error, status):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Task, "fit", fail)
    with pytest.raises(error):
        run()
    store = Store(results_dir)
    assert store.client.get_run(store.find({}, finished=False)).info.status == status


def test_tuning_scores_the_test_set_once(run, results_dir):
    result, folder = run("tune=paper", with_pictures=True)
    best = max(result["grid"], key=lambda cell: cell["accuracy"])
    assert (
        len(result["grid"]) == 20
        and result["chosen"].items() <= best.items()
        and (folder / "grid.png").exists()
    )
    assert best["accuracy"] < 1  # A fold's labels did not leak into its warm start.
    chosen = (f"{name}={value}" for name, value in result["chosen"].items())
    direct, _ = run(*chosen, "graph.one_sided=1")
    assert direct["metrics"]["test_accuracy"] == result["metrics"]["test_accuracy"]
    client = Store(results_dir).client
    assert len(client.get_metric_history(result["mlflow"]["run_id"], "test_accuracy")) == 1
    with pytest.raises(InputError, match="too few labels"):
        run("tune=paper", "labels_per_class=1")


@pytest.fixture
def moons_table(tmp_path):
    X, truth = make_moons(300, noise=0.05, random_state=0)
    names, y = np.array(["=up", "down"]), few_labels(truth, 15)
    frame = pd.DataFrame(
        {
            "id": [f"r{i}" for i in range(300)],
            "a": X[:, 0],
            "b": X[:, 1],
            "kind": np.where(y < 0, "", names[y]),
        }
    )
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame[["b", "id", "a"]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    return [
        "dataset=table",
        f"dataset.path={tmp_path / 'train.csv'}",
        "dataset.label_column=kind",
    ], np.array(["'=up", "down"])[truth]


@pytest.mark.parametrize(
    "method",
    ["method=mp", "method=mp_prior", FOREST, "method=poisson", "method=s3pcm", "method=mlp"],
)
def test_a_table_is_labelled_and_its_model_applied(run, moons_table, tmp_path, method):
    overrides, truth = moons_table
    outputs = f"save_model={tmp_path / 'model'}", "suggest=4", "supervised_baseline=false"
    result, folder = run(*overrides, *method.split(), *outputs)
    _, applied = run(
        "dataset=table", f"dataset.path={tmp_path / 'new.csv'}", f"load_model={tmp_path / 'model'}"
    )
    assert result["test_rows"] == 30  # With this few labels, all are scored out of fold.
    for output in (
        pd.read_csv(folder / "predictions.csv"),
        pd.read_csv(applied / "predictions.csv"),
    ):
        assert output.id.tolist() == [f"r{i}" for i in range(300)]
        assert np.mean(output.prediction == truth) > 0.85
        assert output.reached.all() and output.confidence.between(0.5, 1).all()
    assert pd.read_csv(folder / "suggestions.csv").id.nunique() == 4


def test_saving_a_model_overwrites_no_other_files(run, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    for path, message in {tmp_path: "holds other files", tmp_path / "thesis.tex": "a file"}.items():
        with pytest.raises(InputError, match=message):
            run(f"save_model={path}")
    assert (tmp_path / "thesis.tex").read_text() == "precious"


def test_labels_spread_along_given_edges(run, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,kind\na,x\nb,\nc,\nd,y\ne,\n")
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\nc,d\n")
    with pytest.warns(UserWarning, match="1 of 5"):
        _, folder = run(
            "dataset=table",
            f"dataset.path={tmp_path}/nodes.csv",
            "dataset.label_column=kind",
            f"dataset.edges={tmp_path}/edges.csv",
        )
    output = pd.read_csv(folder / "predictions.csv")
    assert output.prediction[:4].tolist() == list("xxyy")
    assert output.reached.tolist() == [True] * 4 + [False]


@pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")
def test_a_saved_model_marks_the_same_rows_as_unreached(run, tmp_path):
    x = np.r_[np.arange(40), 1000 + np.arange(20)]
    kind = np.where(x == 0, "a", np.where(x == 39, "b", ""))
    pd.DataFrame({"x": x, "kind": kind}).to_csv(tmp_path / "t.csv", index=False)
    table = ["dataset=table", f"dataset.path={tmp_path}/t.csv", "dataset.label_column=kind"]
    _, fitted = run(*table, "method=mp", "method.prior=[0.6,0.4]", f"save_model={tmp_path}/model")
    _, applied = run(*table, f"load_model={tmp_path}/model")
    for folder in fitted, applied:
        assert pd.read_csv(folder / "predictions.csv").reached.tolist() == (x < 1000).tolist()


def test_speech_is_labelled_and_its_model_applied(run, tmp_path):
    root, model = speech_tree(tmp_path / "speech"), tmp_path / "model"
    options = [
        "features=plp",
        "features.n_components=20",
        "suggest=3",
        "tune=temporal",
        f"save_model={model}",
    ]
    result, folder = run("dataset=speech", f"dataset.root={root}", *options, with_pictures=True)
    assert result["metrics"]["test_accuracy"] > 0.2 and (folder / "utterance.png").exists()
    grids = sorted(folder.rglob("*.TextGrid"))
    assert [path.stem for path in grids] == [
        p.stem for p in sorted(root.rglob("*.flac")) if not p.with_suffix(".phn").exists()
    ]
    phones = [
        textgrid.openTextgrid(str(path), includeEmptyIntervals=True).tiers[0].entries
        for path in grids
    ]
    assert all(
        label and end - start > 0.0299 for entries in phones for start, end, label in entries
    )
    assert len((folder / "predictions/phones.ctm").read_text().splitlines()) == sum(
        map(len, phones)
    )
    assert_allclose(np.load(grids[0].with_suffix(".npy")).sum(axis=1), 1, atol=1e-5)
    assert list(pd.read_csv(folder / "suggestions.csv"))[:3] == ["recording", "start", "end"]

    kaldiio = pytest.importorskip("kaldiio")
    new = speech_tree(tmp_path / "new", ["dr2-faem0"], n_labelled=2)
    applied, folder = run(
        "dataset=speech", f"dataset.root={new}", f"load_model={model}", "dataset.posteriors=ark"
    )
    assert applied["metrics"]["label_agreement"] > 0.2
    assert (
        len(dict(kaldiio.load_ark(str(folder / "predictions/posteriors.ark"))))
        == len(list(folder.rglob("*.TextGrid")))
        == 8
    )


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_run_from_disk_agrees_with_one_in_memory(run, tmp_path, dtype, caplog):
    speech = "dataset=speech", f"dataset.root={speech_tree(tmp_path)}"
    with caplog.at_level("INFO", "measureprop"):
        small, _ = run(
            *speech, "memory_limit=1.05MB", "features.context=0", f"method.dtype={dtype}"
        )
    assert "in shards" in caplog.text and "solver on disk" in caplog.text
    assert ("pieces" in caplog.text) == (dtype == "float32")
    assert small["graph"]["recall"] > 0.85 and small["metrics"]["converged"]
    assert small["metrics"]["test_accuracy"] == pytest.approx(
        run(*speech, "features.context=0")[0]["metrics"]["test_accuracy"], abs=0.03
    )


def test_a_sweep_does_not_reuse_a_study_trial_with_different_test_rows(run, tmp_path):
    X, truth = make_moons(60, noise=0.1, random_state=0)
    table = pd.DataFrame(X, columns=["x", "y"]).assign(kind=pd.Series(truth[:40], dtype="Int64"))
    table.to_csv(path := tmp_path / "moons.csv", index=False)
    overrides = "dataset=table", f"dataset.path={path}", "dataset.label_column=kind", "method=mp"
    parent = run(*overrides)[0]["mlflow"]["run_id"]
    # `after_fit` makes a study's trial, which has one test set. A job tests all 40 labels in folds.
    trial, _ = run(*overrides, parent=parent, after_fit=lambda _: None)
    job, _ = run(*overrides, parent=parent, skip_finished=True)
    assert job["test_rows"] == 40 > trial["test_rows"]

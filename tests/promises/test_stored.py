"""What the releases stored still opens. record.py and record_v2.py made these files with them."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from measureprop.app.tracking import Store
from tests.helpers import V1
from tests.promises import record_v2
from tests.promises.record import INTERRUPTED, MODELS, TRAIN_TABLE


@pytest.fixture(autouse=True)
def among_the_inputs(monkeypatch):
    monkeypatch.chdir(V1)


def assert_same_files(folder, expected, tolerance=1e-3):
    paths = [path for path in expected.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        ours = folder / path.relative_to(expected)
        if path.suffix == ".csv":
            released = pd.read_csv(path)  # later releases may add columns
            pd.testing.assert_frame_equal(pd.read_csv(ours)[released.columns], released, atol=1e-4)
        elif path.suffix == ".npy":
            assert_allclose(np.load(ours), np.load(path), atol=tolerance)
        elif path.suffix == ".ctm":
            assert without_confidence(ours) == without_confidence(path)
        else:
            assert ours.exists()


def without_confidence(ctm):
    return [line.split()[:-1] for line in ctm.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "fitting", "applying"), MODELS, ids=[model[0] for model in MODELS]
)
def test_a_saved_model_and_a_new_fit_answer_as_they_did(run, tmp_path, name, fitting, applying):
    if name == "wav2vec2":
        pytest.importorskip("transformers")
    _, folder = run(*applying.split(), f"load_model=models/{name}")
    assert_same_files(folder, V1 / "applied" / name)

    result, folder = run(
        *fitting.split(),
        "decoder=min_duration",
        "calibrate=false",
        f"save_model={tmp_path / 'model'}",
    )
    # Repeated rows are one point now. That moves probabilities near them, and no label here.
    tolerance = 0.1 if (result["graph"] or {}).get("duplicates") else 1e-3
    assert_same_files(folder, V1 / "fitted" / name, tolerance)
    _, folder = run(*applying.split(), f"load_model={tmp_path / 'model'}")
    assert_same_files(folder, V1 / "applied" / name, tolerance)


@pytest.mark.parametrize("name", record_v2.MODELS)
def test_a_model_of_version_2_answers_as_it_did(run, name):
    _, folder = run(*record_v2.MODELS[name][1].split(), f"load_model={record_v2.V2}/models/{name}")
    assert_same_files(folder, record_v2.V2 / "applied" / name)


@pytest.mark.parametrize("method", INTERRUPTED)
def test_a_checkpoint_is_resumed(run, tmp_path, method, caplog):
    shutil.copytree(V1 / "checkpoints" / method, tmp_path / "checkpoints")
    overrides = [*INTERRUPTED[method].split(), f"cache_dir={tmp_path}"]
    with caplog.at_level("INFO", "measureprop"):
        resumed = run(*overrides)[0]["metrics"]
    assert "Resuming from the checkpoint" in caplog.text
    straight = run(*overrides)[0]["metrics"]
    assert resumed["test_accuracy"] == straight["test_accuracy"]
    assert resumed.get("objective", 0) == pytest.approx(straight.get("objective", 0), rel=1e-5)


def key_paths(node, prefix=""):
    paths = {prefix}
    if isinstance(node, dict):
        for name, value in node.items():
            paths |= key_paths(value, f"{prefix}/{name}")
    return paths


def test_the_main_job_reports_what_it_did(run):
    released = json.loads((V1 / "main-result.json").read_text())
    result, _ = run("method=mp", "dataset=timit", "fraction=0.05", with_pictures=True)
    assert key_paths(released) <= key_paths(result)
    for part in ("format_version", "labels", "test_rows"):
        assert result[part] == released[part]
    assert released["data"].items() <= result["data"].items()
    for name in ("test_accuracy", "dev_accuracy", "objective"):
        assert result["metrics"][name] == pytest.approx(released["metrics"][name], rel=1e-3)


def test_a_store_keeps_its_records_and_takes_new_ones(run, tmp_path):
    shutil.unpack_archive(V1 / "results.tar.gz", tmp_path)
    folder = tmp_path / "results"
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        # MLflow keeps absolute paths, and this store was recorded elsewhere.
        database.execute(
            "UPDATE experiments SET artifact_location = ?", [(folder / "artifacts").as_uri()]
        )
    run(*TRAIN_TABLE.split(), f"results_dir={folder}")

    store = Store(folder)
    assert len(store.client.search_runs([store.experiment])) == 5
    results = [json.loads(path.read_text()) for path in folder.glob("runs/**/result.json")]
    assert len(results) == 3
    for result in results:
        record = store.client.get_run(result["mlflow"]["run_id"])
        assert record.info.status == "FINISHED" and record.data.tags["record_version"] == "1"
        assert result["metrics"].items() <= record.data.metrics.items()

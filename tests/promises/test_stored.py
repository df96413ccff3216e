"""What the releases stored still opens. record.py made these files with the releases themselves."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from praatio import textgrid

from experiments.trials import read_trials
from measureprop import Labeller
from measureprop.app.tracking.store import Store
from measureprop.speech import read_corpus
from tests.commands import command
from tests.helpers import DATA, V1
from tests.promises.releases import INTERRUPTED, RELEASES

MODELS = [
    pytest.param(version, name, marks=[pytest.mark.slow] * (name == "wav2vec2"))
    for version, release in RELEASES.items()
    for name in release.models
]


@pytest.fixture(autouse=True)
def in_data_folder(monkeypatch):
    monkeypatch.chdir(DATA)


def assert_same_files(folder, expected):
    paths = [path for path in expected.rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        ours = folder / path.relative_to(expected)
        if path.suffix == ".csv":
            released = pd.read_csv(path)  # Later releases may add columns.
            pd.testing.assert_frame_equal(pd.read_csv(ours)[released.columns], released, atol=1e-4)
        elif path.suffix == ".npy":
            assert_allclose(np.load(ours), np.load(path), atol=1e-3)
        elif path.suffix == ".ctm":
            assert read_without_confidence(ours) == read_without_confidence(path)
        elif path.suffix == ".TextGrid":
            released, tiers = read_tiers(path), read_tiers(ours)
            for name in released.keys() & {"phones", "words"}:
                assert tiers[name] == released[name]
        else:
            assert ours.exists()


def read_tiers(path):
    tiers = textgrid.openTextgrid(str(path), includeEmptyIntervals=False).tiers
    return {tier.name: list(tier.entries) for tier in tiers}


def read_without_confidence(ctm):
    return [line.split()[:-1] for line in ctm.read_text().splitlines()]


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_a_released_model_gives_its_recorded_answers(run, settings, tmp_path, version, name):
    if name == "wav2vec2":
        pytest.importorskip("transformers")
    applying = RELEASES[version].models[name][1].split()
    expected = DATA / version / "applied" / name
    _, folder = run(*applying, f"load_model={version}/models/{name}")
    assert_same_files(folder, expected)

    # It also opens in Python, and loses nothing when it is saved again in today's format.
    saved = Labeller.load(DATA / version / "models" / name).save(tmp_path / "model")
    predictions = Labeller.load(saved).predict(settings(*applying).source)
    predictions.write(tmp_path / "predictions" if predictions.dataset.is_speech else tmp_path)
    assert_same_files(tmp_path, expected)


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize("method", INTERRUPTED)
def test_a_released_checkpoint_is_resumed(run, tmp_path, version, method, caplog):
    shutil.copytree(DATA / version / "checkpoints" / method, tmp_path / "checkpoints")
    settings = f"{INTERRUPTED[method]} {RELEASES[version].old_defaults}"
    overrides = [*settings.split(), f"cache_dir={tmp_path}", "supervised_baseline=false"]
    with caplog.at_level("INFO", "measureprop"):
        resumed = run(*overrides)[0]["metrics"]
    assert "Resuming from the checkpoint" in caplog.text
    uninterrupted = run(*overrides)[0]["metrics"]
    assert resumed["test_accuracy"] == uninterrupted["test_accuracy"]
    assert resumed.get("objective", 0) == pytest.approx(uninterrupted.get("objective", 0), rel=1e-5)


def list_key_paths(node, prefix=""):
    paths = {prefix}
    if isinstance(node, dict):
        for name, value in node.items():
            paths |= list_key_paths(value, f"{prefix}/{name}")
    return paths


def test_the_main_job_reproduces_the_released_result(run):
    released = json.loads((V1 / "main-result.json").read_text())
    result, _ = run("method=mp", "dataset=timit", "fraction=0.05", with_pictures=True)
    assert list_key_paths(released) <= list_key_paths(result)
    for part in ("format_version", "labels", "test_rows"):
        assert result[part] == released[part]
    assert released["data"].items() <= result["data"].items()
    for name in ("test_accuracy", "dev_accuracy", "objective"):
        assert result["metrics"][name] == pytest.approx(released["metrics"][name], rel=1e-3)


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    """A release's name, and a copy of the results folder that it wrote."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(DATA / request.param / "results.tar.gz", folder)
    return request.param, folder / "results"


def test_a_released_mlflow_store_keeps_its_records(released):
    store = Store(released[1])
    results = [json.loads(path.read_text()) for path in released[1].glob("runs/**/result.json")]
    assert len(results) > 2
    for result in results:
        record = store.client.get_run(result["mlflow"]["run_id"])
        assert record.info.status == "FINISHED" and record.data.tags["record_version"] == "1"
        assert result["metrics"].items() <= record.data.metrics.items()


@pytest.mark.slow
def test_every_released_run_can_be_repeated_into_its_store(released, tmp_path):
    version, folder = released
    first_jobs = [path for path in folder.glob("runs/**/result.json") if path.parent.name != "1"]
    assert len(first_jobs) == len(RELEASES[version].runs)
    for number, path in enumerate(first_jobs):
        first, again = json.loads(path.read_text()), tmp_path / str(number)
        cwd = V1 if version == "v1" else DATA  # where the release ran
        done = command(f"repeat={path.parent}", f"hydra.run.dir={again}", cwd=cwd)
        assert done.returncode == 0, done.stderr
        result = json.loads((again / "result.json").read_text())
        assert result["method"] == first["method"] and result["labels"] == first["labels"]
        for name in first["metrics"].keys() & {"test_accuracy"}:
            assert result["metrics"][name] == pytest.approx(first["metrics"][name], abs=0.02)
        assert Store(folder).get_tags(result["mlflow"]["run_id"])


def test_only_corrections_in_released_textgrids_become_labels(tmp_path):
    def fit():
        dictionary = DATA / "v4/inputs/words.dict"
        return Labeller(calibrate=False).fit(read_corpus(root, dictionary=dictionary, holdout=0))

    def get_frame_labels(labeller):
        return np.append(labeller.dataset_.classes, "")[labeller.dataset_.labels]

    root = shutil.copytree(DATA / "v4/inputs/train", tmp_path / "train")
    given = get_frame_labels(fit())
    shutil.unpack_archive(DATA / "v4/results.tar.gz", tmp_path)
    exports = tmp_path / "results/runs/aligned/predictions"
    grids = sorted(path.relative_to(exports) for path in exports.rglob("*.TextGrid"))
    assert len(grids) == 4
    for grid in grids:
        assert "label source" in read_tiers(exports / grid)
        shutil.copy(exports / grid, root / grid)
    assert_array_equal(get_frame_labels(fit()), given)

    # The tier of phones comes first, so this corrects one of its intervals.
    corrected = root / grids[0]
    corrected.write_bytes(corrected.read_bytes().replace(b'text = "M"', b'text = "N"', 1))
    (interval,) = (entry for entry in read_tiers(corrected)["phones"] if entry.label == "N")
    labels = get_frame_labels(fit())
    assert set(labels[labels != given]) == {"N"}
    assert (labels == "N").sum() == pytest.approx(100 * (interval.end - interval.start), abs=1)


@pytest.mark.parametrize("version", ["v2", "v4"])
def test_released_trial_files_open(tmp_path, version):
    shutil.unpack_archive(DATA / version / "results.tar.gz", tmp_path)
    record, rows = read_trials(tmp_path / "results", "theory")
    assert record["format_version"] == 1 and rows.iteration.max() == 60

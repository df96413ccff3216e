"""Windows can't delete or move a file that is mapped into memory. These tests impose that rule."""

import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning

from measureprop import Labeller, MeasurePropagation, Runtime
from measureprop.runtime.cache import Cache
from measureprop.speech import read_corpus
from measureprop.tables import read_table
from tests.helpers import DATA, few_labels

MAPS = Path("/proc/self/maps")
INPUTS = DATA / "v4" / "inputs"
pytestmark = pytest.mark.skipif(not MAPS.exists(), reason="needs Linux's list of mapped files")


def is_mapped(path):
    """Return whether this file, or any within this folder, is mapped."""
    maps = MAPS.read_text()
    return f"{path}\n" in maps or f"{path}/" in maps


@pytest.fixture
def refused(monkeypatch, tmp_path):
    """Make deleting or moving a mapped file fail, and list the paths for which it did."""
    refused = []

    def guard(operation):
        def run(path, *arguments, **options):
            parent = options.get("dir_fd")
            full = Path("" if parent is None else f"/proc/self/fd/{parent}", path).resolve()
            if full.is_relative_to(tmp_path) and is_mapped(full):
                refused.append(full)
                raise PermissionError(f"{full} is mapped")
            return operation(path, *arguments, **options)

        return run

    for name in ("unlink", "remove", "rename", "replace"):
        monkeypatch.setattr(os, name, guard(getattr(os, name)))
    gc.disable()  # An array that only a reference cycle keeps is mapped too.
    yield refused
    gc.enable()


def moons(n_rows):
    X, truth = make_moons(n_rows, noise=0.05, random_state=0)
    return X, few_labels(truth, 5)


def test_a_loaded_model_is_saved_to_its_own_folder(refused, tmp_path):
    folder = shutil.copytree(DATA / "v4/models/texts", tmp_path / "model")
    new = read_table(INPUTS / "new_orders.csv")
    loaded = Labeller.load(folder)
    before = loaded.predict(new).to_frame()
    loaded.save(folder)
    assert Labeller.load(folder).predict(new).to_frame().equals(before)
    shutil.rmtree(folder)
    assert loaded.predict(new).to_frame().equals(before) and not refused


def test_a_damaged_cache_entry_is_replaced(refused, tmp_path):
    def get():
        return Cache(tmp_path).get("thing", 1, lambda writer: writer.save(a=[1.0], b=[2.0])).arrays

    get()
    next(tmp_path.rglob("b.npy")).write_bytes(b"")
    assert get()["b"] == [2.0] and not refused


def test_speech_and_texts_are_cached(refused, tmp_path):
    labeller = Labeller("mp", runtime=Runtime(cache_dir=tmp_path), calibrate=False)
    labeller.fit(read_corpus(INPUTS / "train", dictionary=INPUTS / "words.dict"))
    labeller.fit(read_table(INPUTS / "orders.csv", "kind"))
    assert list(tmp_path.rglob("*.npy")) and not refused


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_a_search_on_disk_deletes_its_shards_and_its_index(refused, tmp_path, search):
    runtime = Runtime(cache_dir=tmp_path, memory_limit="2MB", checkpoint_seconds=0)
    method = MeasurePropagation(max_iter=5)  # Five iterations replace enough checkpoints.
    with pytest.warns(ConvergenceWarning):
        Labeller(method, graph={"search": search}, runtime=runtime, calibrate=False).fit(
            *moons(4000)
        )
    assert not refused
    kinds = {path.parts[-3] for path in tmp_path.rglob("*.npy")}
    assert "neighbors" in kinds and not kinds & {"index", "neighbors-part"}


@pytest.mark.parametrize("is_labeller", [False, True])
def test_a_temporary_cache_is_removed_when_its_last_array_is_freed(refused, tmp_path, is_labeller):
    runtime = Runtime(scratch_dir=tmp_path, memory_limit="2MB")
    X, y = moons(4000)
    if is_labeller:
        fitted = Labeller("mp", runtime=runtime, calibrate=False).fit(X, y).estimator_
    else:
        fitted = MeasurePropagation().fit(X, y, runtime=runtime)
    gc.collect()
    assert np.array_equal(fitted.predict(X[y >= 0]), y[y >= 0]) and refused
    del fitted
    gc.collect()
    assert not list(tmp_path.iterdir())

"""Earlier formats that the releases' recorded models in tests/data don't cover."""

import numpy as np
import pandas as pd
import pytest

from measureprop import InputError, Labeller
from measureprop.features.pretrained import resolve_revision
from measureprop.runtime.storage import digest, file_digest, write_entry
from measureprop.storage.codecs import encode
from measureprop.storage.upgrade.config import upgrade_config
from measureprop.storage.upgrade.model import read_model
from tests.helpers import V1


@pytest.fixture
def pretrained(tmp_path):
    """A pretrained model's folder."""
    (tmp_path / "pretrained/pooling").mkdir(parents=True)
    for name in ("config.json", ".gitattributes", "pooling/config.json"):
        (tmp_path / "pretrained" / name).write_text(name)
    return tmp_path / "pretrained"


def save_as_version_4(folder, settings):
    """Save a model that has these settings for both its speech features and its text encoder."""
    content = {"predictor": None, "classes": np.arange(2), "learnt": {"texts": {"0": settings}}}
    with write_entry(folder, "model", 4) as writer:
        writer.info.update(content=encode(content, writer), features=settings)


@pytest.mark.parametrize("has_changed", [False, True])
def test_an_earlier_revision_is_translated_only_if_its_files_are_unchanged(
    pretrained, tmp_path, has_changed
):
    stored = digest([file_digest(pretrained / name) for name in (".gitattributes", "config.json")])
    save_as_version_4(tmp_path / "model", {"model": str(pretrained), "revision": stored})
    (pretrained / ".DS_Store").write_text("left by another program")
    if has_changed:
        (pretrained / "config.json").write_text("changed")
    info, content = read_model(tmp_path / "model")
    expected = stored if has_changed else resolve_revision(str(pretrained), None, extra="text")
    assert info["features"]["revision"] == expected
    assert content["learnt"]["texts"]["0"] == {
        "model": str(pretrained),
        "revision": expected,
        "whole_text": False,
    }


def test_a_model_without_stored_ranges_refuses_another_unit_also_when_saved_again(tmp_path):
    earlier = Labeller.load(V1 / "models/mp")
    rows = pd.read_csv(V1 / "inputs/new.csv").select_dtypes("number") * 1000
    for labeller in (earlier, Labeller.load(earlier.save(tmp_path / "model"))):
        with pytest.raises(InputError, match="Convert its unit"):
            labeller.predict(rows)


def test_only_a_released_run_loses_the_sigma_factor_that_was_the_default(run):
    result, _ = run("dataset=moons", "method=s3pcm", "method.sigma_factor=0.35")
    assert upgrade_config(result)["method"]["sigma_factor"] == 0.35
    del result["commits"]  # as in a release
    assert upgrade_config(result)["method"]["sigma_factor"] is None


@pytest.mark.parametrize(("basis", "expected"), [("auto", None), ("gaussian", 0.35)])
def test_each_cell_of_a_released_grid_keeps_its_basis(basis, expected):
    method = {"_target_": "measureprop.S3PCM", "basis": "auto", "sigma_factor": 0.7}
    tune = {"method": {"basis": [basis], "sigma_factor": [0.35, 0.7]}}
    stored = {"dataset": {}, "features": {}, "graph": {}, "method": method, "tune": tune}
    config = upgrade_config({"config": stored})
    assert config["tune"]["method"]["sigma_factor"] == [expected, 0.7]
    assert config["method"] == method


def test_a_released_candidate_loses_its_sigma_factor_only_if_it_is_an_s3pcm():
    names = ("measureprop.S3PCM", "mine.Kernel")
    method = {"candidates": {name: {"_target_": name, "sigma_factor": 0.35} for name in names}}
    stored = {"dataset": {}, "features": {}, "graph": {}, "method": method, "tune": {}}
    config = upgrade_config({"config": stored})
    assert [one["sigma_factor"] for one in config["method"]["candidates"].values()] == [None, 0.35]

"""The quick commands don't import the large libraries that they have no use for."""

import re

import pytest
from sklearn.datasets import load_wine

from tests.commands import command, fresh_command

pytestmark = pytest.mark.slow


def list_imports(monkeypatch, *arguments, cwd):
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    run = fresh_command(*arguments, cwd=cwd)
    imported = set(re.findall(r"^import '([\w.]+)'", run.stderr, re.MULTILINE))
    assert run.returncode == 0 and "hydra" in imported, run.stdout
    return imported


def test_the_help_imports_no_large_library(tmp_path, monkeypatch):
    assert not list_imports(monkeypatch, "--help", cwd=tmp_path) & {"numba", "pandas", "mlflow"}


def test_a_figure_imports_neither_kernels_nor_estimators(tmp_path, monkeypatch):
    assert command("-m", "dataset=moons", "fraction=0.1,0.2", cwd=tmp_path).returncode == 0
    imported = list_imports(monkeypatch, "figure", "x=fraction", cwd=tmp_path)
    assert not imported & {"numba", "sklearn"}


def test_applying_a_model_imports_nothing_that_fits_draws_or_records(tmp_path, monkeypatch):
    wines = load_wine(as_frame=True).frame
    wines.assign(target=wines.target[::4]).to_csv(tmp_path / "wines.csv", index=False)
    wines.drop(columns="target").to_csv(tmp_path / "new.csv", index=False)
    fit = "dataset.path=wines.csv", "dataset.label_column=target", "save_model=model"
    assert command("dataset=table", *fit, cwd=tmp_path).returncode == 0
    apply = "dataset=table", "dataset.path=new.csv", "load_model=model"
    unused = {"mlflow", "matplotlib", "skops", "torch", "scipy.stats", "sklearn.metrics"}
    assert not list_imports(monkeypatch, *apply, cwd=tmp_path) & unused

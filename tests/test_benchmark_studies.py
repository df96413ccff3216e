"""The studies that measure accuracy for results/benchmarks.md."""

import json

import pytest

from benchmarks.__main__ import STUDIES, main, render
from measureprop.app.study.folder import read_trials
from measureprop.app.study.plan import compose_trials
from measureprop.app.study.spec import find_study, read_study
from tests.helpers import ROOT

CONF = ROOT / "benchmarks" / "conf"
NAMES = {entry.partition(":")[0] for entries in STUDIES.values() for entry in entries.split()}


def test_every_study_of_the_benchmarks_has_a_section():
    assert {path.stem for path in CONF.glob("study/*.yaml")} <= NAMES


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(NAMES))
def test_every_method_of_a_study_has_valid_settings(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CONF)
    if name == "cora":
        pytest.importorskip("torch")
    study = read_study(find_study(name, [CONF]), [CONF], ["study.seeds=1"])
    trials = compose_trials(study, [CONF], tmp_path)
    assert {trial.job.method for trial in trials} == set(study.keys.methods)


def test_the_page_shows_the_recorded_sections():
    sections = json.loads((ROOT / "results" / "benchmarks.json").read_text("utf-8"))
    page = (ROOT / "results" / "benchmarks.md").read_text("utf-8")
    assert page == render(sections)
    assert all(f"\n## {name}\n" in page for name in sections)


@pytest.mark.slow
def test_a_section_gets_the_table_of_its_study(tmp_path):
    main(["columns", "--quick", "--results-dir", str(tmp_path)])
    folder = tmp_path / "studies" / "columns"
    page = (tmp_path / "benchmarks.md").read_text("utf-8")
    assert (folder / "table.md").read_text("utf-8").strip() in page and "reduced sizes" in page
    trials = read_trials(folder)
    assert list(trials.groupby("dataset", sort=False).labels.max()) == [30, 30, 30, 50]
    assert trials.groupby("dataset").data.nunique().eq(4).all()
    assert trials.test_accuracy.min() > 0.8

"""A study runs what its folder lacks, and its table shows only its own trials."""

import json
import shutil
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from measureprop import InputError
from measureprop.app.config import user_code
from measureprop.app.study.command import run_study
from measureprop.app.study.folder import read_trials
from measureprop.app.study.results import IncompleteStudy
from measureprop.app.study.spec import split_overrides
from measureprop.app.tracking.store import Store
from tests.commands import fresh_command

METHOD = """
from sklearn.neighbors import KNeighborsClassifier

class Nearest:
    fits = []

    def __init__(self, k=1, fail_on=None, random_state=None):
        self.k, self.fail_on, self.seed = k, fail_on, random_state

    def fit(self, X, y):
        if self.seed == self.fail_on:
            raise RuntimeError("out of luck")
        self.fits.append((self.k, self.seed))
        self.model = KNeighborsClassifier(self.k).fit(X[y >= 0], y[y >= 0])

    def predict(self, X):
        return self.model.predict(X)
"""
STUDY = """
title: Few labels
datasets:
  Moons: dataset=moons dataset.n_samples=80 labels_per_class=3,6
methods:
  Ours: method=nearest
  MP: method=mp
seeds: 2
reference: Ours
"""


@pytest.fixture
def study(lab, tmp_path, monkeypatch):
    """Return a function that runs a study of the lab, and returns its trials and its folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    lab.write("nearest.py", METHOD)
    lab.write("method/nearest.yaml", "name: nearest\n_target_: nearest.Nearest\nk: 1\n")
    lab.write("study/few.yaml", STUDY)

    def run(*arguments, name="few"):
        folder = run_study(["--config-dir", str(lab.folder), f"study={name}", *arguments])
        return read_trials(folder), folder

    return run


def take_fits():
    """Return the settings and seeds that the lab's method was fitted with since the last call."""
    fits = import_module("nearest").Nearest.fits
    taken, fits[:] = list(fits), []
    return taken


def test_a_study_writes_its_folder_and_scores_as_single_runs_do(study, run):
    trials, folder = study()
    assert list(trials)[:5] == ["dataset", "method", "seed", "labels_per_class", "status"]
    assert trials.method.tolist() == ["Ours"] * 4 + ["MP"] * 4
    for name in "table.tex table.md figure.pdf figure.png report.html study.yaml".split():  # noqa: SIM905
        assert (folder / name).stat().st_size
    assert "numpy" in json.loads((folder / "study.json").read_text())["versions"]

    last = trials.iloc[-1]
    single, _ = run("dataset=moons", "dataset.n_samples=80", "labels_per_class=6", "seed=1")
    assert last.test_accuracy == pytest.approx(single["metrics"]["test_accuracy"])
    with np.load(folder / last.run / "predictions.npz") as saved:
        assert np.mean(saved["prediction"] == saved["truth"]) == pytest.approx(last.test_accuracy)
        drawn = np.load(folder / "draws" / "Moons_labels_per_class_6.npz")["seed_1"]
        assert drawn.tolist() == saved["labelled_rows"].tolist() and len(drawn) == 12
    assert trials.groupby(["labels_per_class", "seed"]).draw.nunique().tolist() == [1] * 4
    assert trials.draw.nunique() == 4


def test_mlflow_has_one_named_parent_whose_children_show_their_scores(study, tmp_path):
    study("study.seeds=1")
    trials, _ = study()
    records = Store(tmp_path / "results").list_finished_records()
    (parent,) = (one for one in records if one["tags"]["mlflow.runName"] == "study few")
    children = [one["tags"] for one in records if one is not parent]
    assert {tags["mlflow.parentRunId"] for tags in children} == {parent["run_id"]}
    name = f"{trials.test_accuracy[0]:.4f} Ours, Moons, labels_per_class=3, seed 0"
    assert len(children) == 8 and name in [tags["mlflow.runName"] for tags in children]
    mean = trials.query("method == 'MP' and labels_per_class == 6").test_accuracy.mean()
    assert parent["metrics"]["test_accuracy/Moons/MP"] == pytest.approx(mean)


def test_only_new_seeds_and_edited_methods_run(study, lab):
    first, _ = study()
    assert len(take_fits()) == 4
    more, _ = study("study.seeds=3")
    assert take_fits() == [(1, 2), (1, 2)] and set(first.mlflow_run) < set(more.mlflow_run)

    lab.write("nearest.py", METHOD.replace("Classifier(self.k)", "Classifier(3)"))
    del sys.modules["nearest"]
    user_code._hash_module.cache_clear()
    edited, _ = study()
    assert len(take_fits()) == 4
    assert (edited.mlflow_run == first.mlflow_run).tolist() == [False] * 4 + [True] * 4


def test_changed_data_runs_again_and_tuned_methods_share_the_test_rows(study, lab, tmp_path):
    wines = load_wine(as_frame=True).frame
    wines["target"] = wines.target.where(wines.index % 2 == 0)
    wines.to_csv("wines.csv", index=False)
    lab.write(
        "study/table.yaml",
        "datasets: {Wine: dataset=table dataset.path=wines.csv dataset.label_column=target}\n"
        "methods:\n  Plain: method=nearest\n  Tuned: method=nearest +tune.method.k=[1, 3]\n"
        "seeds: 1",
    )
    first, _ = study(name="table")
    assert first.draw.nunique() == 1 and "method.k" in first.chosen[1]
    wines.assign(hue=wines.hue[::-1].to_numpy()).to_csv("wines.csv", index=False)
    second, _ = study(name="table")
    assert not set(first.mlflow_run) & set(second.mlflow_run)


def test_tune_once_gives_later_seeds_the_first_ones_choice(study):
    tuned = "study.methods.Ours=method=nearest +tune.method.k=[1,3]"
    trials, _ = study(tuned, "study.methods.MP=null", "study.tune_once=true", "labels_per_class=9")
    chosen = json.loads(trials.chosen[0])["method.k"]
    assert [fit for fit in take_fits() if fit[1] == 1] == [(chosen, 1)]
    assert trials.chosen[0] == trials.chosen[1]


def test_further_seeds_take_the_choice_of_a_recorded_first_seed(study, lab):
    tuned = STUDY.replace("method=nearest", "method=nearest +tune.method.k=[3]")
    lab.write("study/few.yaml", tuned.replace("seeds: 2", "seeds: 1\ntune_once: true"))
    _, folder = study()
    (lab.folder / "study" / "recorded").mkdir()
    shutil.move(folder / "trials.csv", lab.folder / "study" / "recorded" / "few.csv")
    shutil.rmtree(folder)
    take_fits()
    lab.write("study/more.yaml", "extends: few\nseeds: 2")
    assert study(name="more")[0].status.tolist() == ["recorded", "finished"] * 4
    assert take_fits() == [(3, 1), (3, 1)]


def test_a_failed_trial_is_marked_and_tried_again(study, tmp_path):
    failing = "study.methods.Ours=method=nearest +method.fail_on=1"
    for n_fits in (2, 0):
        with pytest.raises(IncompleteStudy, match="2 of 8 trials"):
            study(failing)
        assert len(take_fits()) == n_fits
    trials = read_trials(tmp_path / "results/studies/few")
    failed = trials[trials.status == "failed"]
    assert failed.seed.tolist() == [1, 1] and failed.test_accuracy.isna().all()
    assert failed.error.str.contains("out of luck").all()
    survivor = f"{100 * trials.test_accuracy[0]:.1f}"
    lines = (tmp_path / "results/studies/few/table.md").read_text().splitlines()
    assert survivor not in next(line for line in lines if line.startswith("| Ours"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds: 2", "seed: 2", "seed is not a key of a study"),
        ("seeds: 2", "seeds: 0", "seeds"),
        ("reference: Ours", "reference: Mine", "reference: 'Mine' is not among the methods"),
        ("method=mp", "method=mpp", "methods: MP .*method/mpp"),
        ("method=mp", "method=mp method.mew=1", "methods: MP .*method.mew"),
        ("method=mp", "method=mp method.mu=-1", "methods: MP .*mu"),
        ("method=mp", "mp", "methods: MP: can't read 'mp'"),
        ("method=mp", "method=mp,poisson", "methods: MP: give each method an entry"),
        ("method=mp", "method=mp labels_per_class=9", "methods: MP: all methods get the same"),
        ("method=mp", "method=mp seed=3", "methods: MP: .*Set `seeds`"),
        ("dataset=moons", "dataset=mons", "datasets: Moons.*dataset/mons"),
        ("  MP:", "  Ours:", "'Ours' is listed twice"),
        ("title: Few labels", "extends: nothing", "extends: there is no study 'nothing'"),
        ("title: Few labels", "x: fraction", "no entry sets that key"),
        ("title: Few labels", "metric: speed_up", "needs a sweep such as threads"),
        ("title: Few labels", "published: gone.csv", "there is no file"),
    ],
)
def test_a_mistake_is_refused_before_any_work(study, lab, tmp_path, old, new, cause):
    lab.write("study/few.yaml", STUDY.replace(old, new))
    with pytest.raises(InputError, match=f"few.yaml: .*{cause}"):
        study()
    assert not (tmp_path / "results").exists()


def test_a_study_never_takes_over_the_folder_of_another_file(study, tmp_path):
    study("study.seeds=1")
    (tmp_path / "few.yaml").write_text(STUDY)
    with pytest.raises(InputError, match=r"holds the results of .*study\.name="):
        study(name="few.yaml")


def test_a_colleague_redraws_and_repeats_from_the_folder(study, lab, tmp_path, monkeypatch, capsys):
    first, folder = study("method.name=renamed")
    table = (folder / "table.tex").read_text()
    copy = shutil.copytree(folder, tmp_path / "colleague" / "received")
    shutil.rmtree(tmp_path / "results")
    (lab.folder / "method" / "nearest.yaml").unlink()
    monkeypatch.chdir(copy.parent)

    (copy / "table.tex").unlink()
    run_study([f"study={copy}", "draw_only=true"])
    assert (copy / "table.tex").read_text() == table and not (copy.parent / "results").exists()
    repeated = read_trials(run_study([f"repeat={copy}"]))
    pd.testing.assert_series_equal(repeated.test_accuracy, first.test_accuracy)
    assert "8 of 8 trials have the first run's test_accuracy" in capsys.readouterr().out


@pytest.mark.slow
def test_an_extension_takes_recorded_trials_only_for_the_same_data_and_settings(study, lab):
    first, folder = study()
    lab.write("study/more.yaml", "extends: few\nmethods:\n  Three: method=nearest method.k=3")
    take_fits()
    trials, _ = study(name="more")  # These trials come from the folder of the study `few`.
    assert {k for k, _ in take_fits()} == {3} and set(first.mlflow_run) < set(trials.mlflow_run)

    (lab.folder / "study" / "recorded").mkdir()
    first.loc[0, "data"] = "other data"
    first.to_csv(lab.folder / "study" / "recorded" / "few.csv", index=False)
    shutil.rmtree(folder.parent)
    trials, _ = study("study.methods.MP=method=mp method.nu=0.1", name="more")
    assert trials.status.tolist() == ["finished", *["recorded"] * 3, *["finished"] * 8]
    assert trials.test_accuracy[:4].tolist() == pytest.approx(first.test_accuracy[:4].tolist())

    for metric in ("seconds.fit", "supervised_accuracy"):  # Neither can come from the recording.
        assert set(study(f"study.metric={metric}", "study.seeds=1", name="more")[0].status) == {
            "finished"
        }

    lab.write("method/mp.yaml", "name: mp\n_target_: measureprop.PoissonLearning")
    assert set(study(name="more")[0].query("method == 'MP'").status) == {"finished"}


def test_names_stay_text_and_a_method_may_narrow_a_sweep(study, lab):
    text = STUDY.replace("MP: method=mp", "No: method=mp labels_per_class=6\n  -1.10: method=mp")
    lab.write("study/few.yaml", text)
    trials, _ = study("study.seeds=[7]")
    assert trials.method.tolist() == ["Ours", "Ours", "No", "-1.10", "-1.10"]
    assert trials.labels_per_class.tolist() == [3, 6, 6, 3, 6] and set(trials.seed) == {7}


def test_overrides_are_split_outside_quotes_and_brackets():
    words = ["a=[1, 2]", "b='x y'", "c=bob's.csv", "d={e: 1}", "f=2"]
    assert split_overrides(" ".join(words) + "\n  '+g=[3]'") == [*words, "+g=[3]"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_gives_the_same_trials(study, lab, tmp_path, launcher):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
    path = lab.folder / "study" / "few.yaml"
    done = fresh_command(
        f"study={path}", f"hydra/launcher={launcher}", "results_dir=other", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    launched = read_trials(tmp_path / "other/studies/few")
    assert launched.test_accuracy.tolist() == study()[0].test_accuracy.tolist()

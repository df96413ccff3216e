"""`method=auto` as the default for the user's own rows: its settings, its cost and its notes."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from measureprop import InputError
from measureprop.app.report import overview
from measureprop.app.report.overview import draw_overview
from measureprop.model_selection.candidates import default_candidates
from measureprop.model_selection.held_out import HeldOut
from tests.commands import command
from tests.helpers import FAULTS

TABLES = FAULTS / "defaults"
FEWER = ["method.candidates.forest_logistic=null", "method.candidates.mbo=null"]


def table(name):
    return ["dataset=table", f"dataset.path={TABLES / name}", "dataset.label_column=kind"]


@pytest.fixture
def arrays(tmp_path):
    def arrays(X, y):
        np.save(tmp_path / "X.npy", X)
        np.save(tmp_path / "y.npy", y)
        return [
            "dataset=arrays",
            f"dataset.path={tmp_path}/X.npy",
            f"dataset.labels={tmp_path}/y.npy",
        ]

    return arrays


def list_tried(result):
    return {row["method"] for row in result["candidates"] if "seconds" in row}


@pytest.mark.parametrize(
    ("dataset", "method"),
    [("table", "auto"), ("arrays", "auto"), ("speech", "mp"), ("timit", "mp")],
)
def test_the_default_method_depends_on_the_data_set(settings, dataset, method):
    assert settings(f"dataset={dataset}").method.name == method


@pytest.mark.slow
def test_a_key_of_mp_under_auto_is_refused_with_advice(tmp_path):
    run = command(*table("base.csv"), "method.mu=0.1", cwd=tmp_path)
    assert run.returncode == 2 and "Add method=mp" in run.stderr


def test_many_rows_are_compared_on_a_sample(run, arrays, monkeypatch):
    monkeypatch.setattr("measureprop.model_selection.comparison.MAX_SAMPLE_ROWS", 2000)
    X, truth = make_blobs(5000, 4, centers=4, random_state=0)
    result, _ = run(*arrays(X, np.where(np.arange(5000) < 200, truth, -1)), *FEWER)
    assert result["chosen_on_rows"] == pytest.approx(2000, abs=50)
    assert result["metrics"]["test_accuracy"] > 0.9


def test_many_classes_leave_the_quick_candidates(run, arrays):
    X, truth = make_blobs(900, 8, centers=60, random_state=0)
    result, _ = run(*arrays(X, np.where(np.arange(900) < 400, truth, -1)), "export=false")
    assert list_tried(result) == {"mp", "poisson", "mp_smoothed", "logistic"}


def test_a_candidate_beyond_the_memory_limit_is_skipped(run, arrays):
    X, truth = make_blobs(900, 4, centers=4, random_state=0)
    result, _ = run(*arrays(X, np.where(np.arange(900) < 500, truth, -1)), "memory_limit=2MB")
    assert "mp" in list_tried(result) and "forest" not in list_tried(result)


@pytest.mark.filterwarnings("error:The class proportions")  # The blend keeps them.
@pytest.mark.parametrize("only", ["mp", "forest"])
def test_class_settings_act_on_whichever_is_chosen(run, arrays, only):
    X, truth = make_blobs(600, centers=[[0, 0], [1.5, 0]], random_state=0)
    others = set(default_candidates()) - {only}
    overrides = arrays(X, np.where(np.arange(600) < 100, truth, -1))
    overrides += [f"method.few_labels={only}", *(f"method.candidates.{n}=null" for n in others)]

    def share(*settings):
        result, folder = run(*overrides, "dataset.holdout=0", "calibrate=false", *settings)
        assert [row["method"] for row in result["candidates"]] == [only] == [*list_tried(result)]
        return np.load(folder / "predictions.npz")["prediction"].mean()

    assert share("method.class_proportions=[0.8,0.2]") == pytest.approx(0.2, abs=0.02)
    assert share("method.class_weight={1:20}") > share("method.class_weight=null") + 0.1


@pytest.mark.parametrize(("name", "label"), [("umlauts.csv", "Föhre"), ("devanagari.csv", "नीम")])
@pytest.mark.slow
def test_any_class_can_be_named(tmp_path, name, label):
    run = command(*table(name), "method=mp", f"method.class_weight={{{label}:5}}", cwd=tmp_path)
    assert run.returncode == 0, run
    result = json.loads(next(tmp_path.rglob("runs/*/result.json")).read_text())
    assert result["config"]["method"]["class_weight"] == {label: 5}


def test_a_class_called_true_can_be_named(run, tmp_path):
    rows = pd.read_csv(TABLES / "base.csv").replace({"kind": {"cat": "true"}})
    rows.to_csv(tmp_path / "t.csv", index=False)
    overrides = [*table(tmp_path / "t.csv"), "method=mp"]
    assert run(*overrides, "method.class_weight={true:2}")[0]["metrics"]["test_accuracy"] > 0.9
    with pytest.raises(InputError, match="names false"):
        run(*overrides, "method.class_weight={false:2}")


def test_a_class_that_takes_most_rows_is_reported_without_a_hold_out(run):
    classes = sorted(set(pd.read_csv(TABLES / "base.csv").kind.dropna()) - {"cat"})
    shares = f"method.class_proportions={{cat:98,{classes[0]}:1,{classes[1]}:1}}"
    result, _ = run(*table("base.csv"), "dataset.holdout=0", "method=mp", shares)
    assert "The class cat took" in " ".join(result["notes"])


def test_a_candidate_gains_nothing_by_being_always_wrong():
    truth = np.arange(40) % 2
    wrong = HeldOut(np.arange(2), np.arange(40), truth, 1 - truth, -3.0 * np.eye(2)[truth])
    assert wrong.losses() == pytest.approx(np.log(2))


@pytest.mark.parametrize("extra", [[], ["suspects=1"]])
def test_the_picture_of_a_table_circles_a_wrong_label(run, tmp_path, monkeypatch, extra):
    X, truth = make_blobs(120, 5, centers=3, random_state=0)
    labels = np.where(np.arange(120) < 60, np.array(["a", "$b$", "_c"])[truth], "")
    labels[7] = "a" if labels[7] != "a" else "_c"
    pd.DataFrame(X).add_prefix("x").assign(kind=labels).to_csv(tmp_path / "rows.csv", index=False)
    drawn = []
    monkeypatch.setattr(
        overview, "draw_overview", lambda *given: drawn.append(draw_overview(*given)) or drawn[0]
    )
    table = ["dataset=table", f"dataset.path={tmp_path}/rows.csv", "dataset.label_column=kind"]
    _, folder = run(*table, "method=mp", "dataset.holdout=0", *extra, with_pictures=True)
    unlabelled, given, circled = (dots.get_offsets() for dots in drawn[0].axes[0].collections)
    assert (len(unlabelled), len(given)) == (60, 60) and circled.tolist() == [given[7].tolist()]
    assert (folder / "rows.png").exists()

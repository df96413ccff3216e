"""A figure never mixes experiments. The records are written by the tests, or by real runs."""

import json
import shutil

import pandas as pd
import pytest

from measureprop import InputError
from measureprop.app.config import user_code
from measureprop.app.report import figure
from measureprop.app.tracking.record import record_run
from measureprop.app.tracking.run_table import select_runs
from measureprop.app.tracking.store import Store
from tests.helpers import DATA

DEFAULT_SETTINGS = {
    "method.name": "mine",
    "dataset.name": "digits",
    "features.name": "none",
    "fraction": 0.1,
}
TAGS = {"data.title": "digits", "data.caveat": "", "code_version": "new", "data_content": "first"}


class FakeStore:
    """A fake store, which holds the finished runs that a test adds."""

    def __init__(self):
        self.records = []

    def add(self, settings=(), seeds=(0, 1, 2), score=0.9, code="a", metrics=None, **tags):
        for seed in seeds:
            params = DEFAULT_SETTINGS | {"seed": seed, "method.random_state": seed} | dict(settings)
            self.records.append(
                {
                    "params": {name: str(value) for name, value in params.items()},
                    "metrics": metrics or {"test_accuracy": score, "seconds.fit": 1.0},
                    "tags": TAGS | {"user_code": json.dumps({"method": code})} | tags,
                }
            )
        return self

    def list_finished_records(self):
        return self.records

    def select(self, x="fraction", series="method", metric="test_accuracy", **wanted):
        return select_runs(self, x=x, series=series, metric=metric, wanted=wanted)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"settings": {"method.k": 40}}, r"method.k \(40, absent\)"),
        ({"settings": {"method.k": None}}, r"method.k \(None, absent\)"),
        ({"settings": {"method.random_state": 7}}, "method.random_state"),
        ({"settings": {"tune.graph.n_neighbors": [2, 3]}}, "tune.graph.n_neighbors"),
        ({"settings": {"features.name": "plp", "features.order": 12}}, r"features \(none, plp\)"),
        ({"code": "b"}, "method_code"),
        ({"data_content": "second"}, "The data has changed"),
    ],
)
@pytest.mark.parametrize("seed", [0, 3], ids=["same seed", "further seed"])
def test_runs_of_one_point_must_not_differ_in_settings_code_or_data(other, named, seed):
    with pytest.raises(InputError, match=f"one point differ in .*{named}"):
        FakeStore().add().add(seeds=[seed], score=0.5, **other).select()


@pytest.mark.parametrize(
    ("elsewhere", "other", "named"),
    [
        ({"fraction": 0.2, "method.k": 40}, {}, "method.k"),
        ({"fraction": 0.2}, {"code": "b"}, "method_code"),
        ({"fraction": 0.2}, {"data_content": "second"}, "data_content"),
        ({"method.name": "mp", "dataset.name": "moons"}, {}, "dataset"),
        ({"method.name": "mp", "features.name": "plp"}, {}, "features"),
        ({"method.name": "mp"}, {"data_content": "second"}, "data_content"),
        ({"method.name": "mp", "fraction": 0.2, "dataset.name": "moons"}, {}, "dataset"),
    ],
)
def test_the_points_of_a_figure_belong_to_one_experiment(elsewhere, other, named):
    with pytest.raises(InputError, match=rf"points of this figure differ in {named} \("):
        FakeStore().add().add(elsewhere, **other).select()


def test_points_may_differ_in_what_their_axes_determine():
    runs = FakeStore().add()
    runs.add({"method.name": "mp", "method.mu": 0.1, "graph.n_neighbors": 5}, code="b")
    timit = {"dataset.name": "timit", "features.name": "mfcc", "fraction": 0.5}
    runs.add(timit, data_content="speech")
    assert len(runs.select(x="dataset")) == 9

    runs = (
        FakeStore().add({"features.context": 1}).add({"features.context": 3}, data_content="wide")
    )
    assert len(runs.select(x="features.context")) == 6


def test_a_difference_between_points_can_be_intended_but_not_one_within_a_point():
    runs = FakeStore().add({"method.k": 1}).add({"method.k": 5, "fraction": 0.2})
    assert len(runs.select(**{"method.k": "1,5"})) == 6
    with pytest.raises(InputError, match="one point"):
        runs.add({"method.k": 5}).select(**{"method.k": "1,5"})


def test_runs_that_lack_a_key_can_be_selected_or_drawn_as_a_series():
    runs = FakeStore().add().add({"method.k": 40}, seeds=[0], score=0.5).add({"method.name": "mp"})
    assert set(runs.select(**{"method.k": "absent"}).value) == {0.9}
    means = runs.select(series="method.k").groupby("series").value.agg(["mean", "count"])
    assert means.T.to_dict("list") == {"40": [0.5, 1], "absent": [0.9, 3]}


def test_a_sweep_that_is_run_again_after_an_edit_replaces_the_first():
    runs = FakeStore().add(score=0.5).add(code="b")
    assert runs.select().value.tolist() == [0.9] * 3
    assert runs.select(method_code="a").value.tolist() == [0.5] * 3
    assert runs.select(series="method_code").series.nunique() == 2


def test_selecting_both_fingerprints_averages_runs_across_an_edit():
    assert len(FakeStore().add().add(seeds=[3], code="b").select(method_code="a,b")) == 4


def test_data_that_the_seed_generates_may_differ():
    runs = FakeStore()
    for seed in range(3):
        runs.add({"dataset.seed": seed}, [seed], data_content=f"draw {seed}")
    assert len(runs.select()) == 3


def test_a_seed_counts_once_however_its_settings_were_typed():
    runs = FakeStore().add({"method.mu": 1}).add({"method.mu": 1.0}, seeds=[0], score=0.6)
    assert sorted(runs.select(x="method.mu").value) == [0.6, 0.9, 0.9]


def test_a_setting_counts_only_for_the_metrics_that_it_can_change():
    runs = FakeStore().add({"calibrate": None, "supervised_baseline": True, "threads": 8})
    runs.add({"calibrate": False, "supervised_baseline": False, "threads": 1}, seeds=[3])
    assert len(runs.select()) == 4
    with pytest.raises(InputError, match="threads"):
        runs.select(metric="seconds.fit")


def test_runs_without_x_are_left_out_of_an_axis_of_numbers():
    runs = FakeStore().add()
    for count in (None, 1, 10, 3):
        runs.add({"labels_per_class": count}, seeds=[0])
    assert runs.select(x="labels_per_class").x.tolist() == [1, 3, 10]

    runs = FakeStore().add({"method.class_weight": None}).add({"method.class_weight": "balanced"})
    assert set(runs.select(x="method.class_weight").x) == {"None", "balanced"}


def test_runs_that_lack_the_metric_are_left_out():
    runs = FakeStore().add({"method.name": "mp"}).add(seeds=[0, 1], metrics={"roc_auc": 0.7})
    assert runs.select(metric="roc_auc").value.tolist() == [0.7, 0.7]
    with pytest.raises(InputError, match="None of the selected runs has roc_auc"):
        runs.select(metric="roc_auc", method="mp")


def test_a_key_that_a_later_version_added_is_no_difference(caplog):
    runs = FakeStore().add(code_version="old", data_content=None)
    assert len(runs.add({"dataset.new_key": None}, seeds=[2, 3]).select()) == 4
    assert "different versions" in caplog.text and len(runs.select(version="old")) == 3


def test_a_metric_whose_definition_has_changed_is_not_averaged_across_releases():
    metrics = {"phone_error_rate": 0.3}
    runs = FakeStore().add(metrics=metrics, code_version="old", data_content=None)
    assert len(runs.select(metric="phone_error_rate")) == 3
    with pytest.raises(InputError, match=r"counted pauses.*version=new"):
        runs.add(seeds=[3], metrics=metrics).select(metric="phone_error_rate")


def test_the_code_hash_of_an_older_record_is_read_from_result_json(tmp_path):
    store = Store(tmp_path)
    for seed, code in enumerate("ab"):
        with record_run(store, "job") as run_id:
            store.log_values(
                run_id, DEFAULT_SETTINGS | {"seed": seed, "method._target_": "mine.Mine"}, TAGS
            )
            store.log_points(run_id, [("test_accuracy", 0.9, 0)])
            store.log_json(run_id, "result.json", {"user_code": {"method": code}})
    with pytest.raises(InputError, match="method_code"):
        figure.main(["x=fraction", f"results_dir={tmp_path}"])


@pytest.mark.parametrize("release", sorted(DATA.glob("v*/results.tar.gz")))
def test_the_sweeps_of_earlier_releases_are_drawn(release, tmp_path):
    shutil.unpack_archive(release, tmp_path)
    jobs = [json.loads(path.read_text()) for path in tmp_path.glob("results/runs/*/?/result.json")]
    config = jobs[0]["config"]
    wanted = [f"{group}={config[group]['name']}" for group in ("method", "dataset")]
    figure.main(["x=fraction", *wanted, f"results_dir={tmp_path}/results", f"out={tmp_path}/f"])
    scores = [job["metrics"]["test_accuracy"] for job in jobs]
    drawn = pd.read_csv(tmp_path / "f.csv").test_accuracy_mean
    assert drawn.tolist() == pytest.approx([sum(scores) / len(scores)])


PLAIN_CLASS = """
from sklearn.neighbors import KNeighborsClassifier
class Mine:
    def fit(self, X, y):
        self.model = KNeighborsClassifier({k}).fit(X[y >= 0], y[y >= 0])
    def predict(self, X):
        return self.model.predict(X)
"""


@pytest.mark.parametrize("edited", ["method_code", "data_content"])
def test_real_runs_before_and_after_an_edit_are_not_averaged(lab, run, tmp_path, edited):
    def write(k=1, n_wrong=0):
        lab.write("mine.py", PLAIN_CLASS.format(k=k))
        user_code._hash_module.cache_clear()
        rows = [f"{i + 100 * (i % 2)},{'ab'[(i + (i < n_wrong)) % 2]}\n" for i in range(40)]
        (tmp_path / "t.csv").write_text("".join(["x,kind\n", *rows]))

    lab.write("method/mine.yaml", "name: mine\n_target_: mine.Mine")
    options = ["dataset=table", f"dataset.path={tmp_path}/t.csv", "dataset.label_column=kind"]
    options += ["method=mine", f"results_dir={tmp_path}", "supervised_baseline=false"]
    write()
    for seed in (0, 1):
        run(*options, f"seed={seed}")
    figure.main(["x=fraction", f"results_dir={tmp_path}"])
    assert pd.read_csv(next(tmp_path.glob("figures/*.csv"))).runs.tolist() == [2]

    write(**{"k": 3} if edited == "method_code" else {"n_wrong": 1})
    run(*options, "seed=2")
    with pytest.raises(InputError, match=edited):
        figure.main(["x=fraction", f"results_dir={tmp_path}"])


def test_a_single_run_on_other_data_is_left_out_of_a_sweep():
    runs = FakeStore().add().add({"fraction": 0.2})
    runs.add({"dataset.name": "table", "method.name": "auto", "fraction": 1.0}, seeds=[0])
    assert runs.select().x.tolist() == [0.1] * 3 + [0.2] * 3


def test_the_trials_of_studies_count_only_if_there_are_no_other_runs():
    store = FakeStore().add({"labels_per_class": 3}, score=0.5, trial_of="a study")
    assert store.select().value.tolist() == [0.5] * 3
    store.add({"labels_per_class": None}, score=0.9)
    assert store.select().value.tolist() == [0.9] * 3
    assert store.select(labels_per_class="3").value.tolist() == [0.5] * 3

"""The metrics and curves that a method reports itself."""

import json

import numpy as np
import pytest
from mlflow import MlflowClient
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from measureprop import Labeller, MeasurePropagation

X, TRUTH = load_wine(return_X_y=True)
OWN = """
from sklearn.naive_bayes import GaussianNB

class Talkative(GaussianNB):
    def fit(self, X, y):
        self.metrics_ = {"labels": len(y), "test_accuracy": 7, "best": 1, "lost": float("inf")}
        self.curves_ = {"loss": [3, float("nan"), 1], "best": [1, 2], "long": range(1500)}
        return super().fit(X, y)
"""


def make_reporting(base, **attributes):
    class Reporting(base):
        def fit(self, X, y):
            vars(self).update(attributes)
            return super().fit(X, y)

    return Reporting()


def test_they_reach_the_result_and_mlflow_and_replace_no_score(lab, run):
    lab.write("talkative.py", OWN)
    lab.write("method/talkative.yaml", "_target_: talkative.Talkative\nsupervised: true\n")
    _, folder = run("dataset=moons", "method=talkative", "labels_per_class=5")
    result = json.loads((folder / "result.json").read_text(), parse_constant=pytest.fail)
    own = {name: value for name, value in result["metrics"].items() if name.startswith("fit.")}
    expected = {"labels": 10, "test_accuracy": 7, "best": 1, "loss": 1, "long": 1499}
    assert own == {f"fit.{name}": value for name, value in expected.items()}
    assert result["metrics"]["test_accuracy"] <= 1
    assert result["curves"]["fit.loss"] == [3, None, 1]

    client, run_id = MlflowClient(result["mlflow"]["uri"]), result["mlflow"]["run_id"]
    assert own.items() <= client.get_run(run_id).data.metrics.items()
    history = client.get_metric_history(run_id, "fit.loss")
    assert sorted((point.step, point.value) for point in history) == [(0, 3), (2, 1)]
    assert len(client.get_metric_history(run_id, "fit.long")) == 1500


@pytest.mark.parametrize("base", [GaussianNB, MeasurePropagation])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_labeller_reports_them_apart_from_its_scores(base, in_pipeline):
    method = make_reporting(base, metrics_={"train_accuracy": np.float32(0.5)})
    method = make_pipeline(StandardScaler(), method) if in_pipeline else method
    labeller = Labeller(method, calibrate=False).fit(X, TRUTH, fraction=0.3)
    assert labeller.report_.metrics["fit.train_accuracy"] == 0.5
    assert "fit.train_accuracy" not in labeller.score()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"metrics_": [1, 2]}, "metrics_ is not recorded, because it is not a dictionary"),
        ({"metrics_": {"loss": "low"}}, "not a number"),
        ({"metrics_": {"loss": [1, 2]}}, "not a number"),
        ({"curves_": {"loss": 1}}, "not a list of numbers"),
        ({"metrics_": {"loss (%)": 1}}, "Name it with letters"),
    ],
)
def test_a_faulty_entry_is_left_out_with_a_warning(attributes, message, caplog):
    labeller = Labeller(make_reporting(GaussianNB, **attributes), calibrate=False)
    report = labeller.fit(X, TRUTH, fraction=0.3, supervised_baseline=False).report_
    assert message in caplog.text
    assert not [name for name in report.metrics if name.startswith("fit.")]

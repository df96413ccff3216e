"""The diagnostics of a run: baselines, notes, confidences, suspects and the choice of auto."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_classification

from measureprop import InputError
from measureprop.app.report.summary import print_summary
from measureprop.metrics import baseline
from tests.helpers import speech_tree

NAMES = np.array(["common", "scarce", "rare"])
LEFT_OUT = "mbo forest mp_logistic mp_weighted mp_cosine smoothed mp_smoothed concatenated"
QUICK = ["method=auto", *(f"method.candidates.{name}=null" for name in LEFT_OUT.split())]


def table_overrides(path):
    return ["dataset=table", f"dataset.path={path}", "dataset.label_column=kind", "method=mp"]


@pytest.fixture(scope="module")
def imbalanced(tmp_path_factory):
    """Classes of 85, 11 and 4%, with 97 columns of noise that hide the rarest from a graph."""
    X, truth = make_classification(
        1500,
        100,
        n_informative=3,
        n_redundant=0,
        n_classes=3,
        n_clusters_per_class=1,
        weights=[0.85, 0.11],
        class_sep=1.5,
        flip_y=0,
        random_state=0,
    )
    frame = pd.DataFrame(X).add_prefix("x")
    frame["kind"] = np.where(np.arange(len(X)) < 500, NAMES[truth], "")
    path = tmp_path_factory.mktemp("tables") / "imbalanced.csv"
    frame.to_csv(path, index=False)
    return table_overrides(path), NAMES[truth]


def test_the_summary_reports_missed_classes_and_a_better_baseline(run, imbalanced, capsys):
    result, folder = run(*imbalanced[0])
    metrics, recalls = result["metrics"], result["recall_by_class"]
    assert metrics["majority_accuracy"] == pytest.approx(0.85, abs=0.04)
    assert metrics["supervised_accuracy"] > metrics["test_accuracy"]
    assert metrics["balanced_accuracy"] == pytest.approx(np.mean(list(recalls.values())))
    assert metrics["macro_f1"] == pytest.approx(pd.read_csv(folder / "classes.csv").f1.mean())
    print_summary(result, folder)
    summary = " ".join(capsys.readouterr().out.split())
    assert "unlabelled rows did not help" in summary
    assert min(recalls.values()) == 0 and "Never found among the test rows: class" in summary
    assert (
        "supervised_accuracy" not in run(*imbalanced[0], "supervised_baseline=false")[0]["metrics"]
    )


def test_auto_takes_a_supervised_method_on_noisy_columns_and_saves_it(
    run, imbalanced, tmp_path, capsys
):
    overrides, truth = imbalanced
    result, folder = run(*overrides, *QUICK, f"save_model={tmp_path / 'model'}")
    assert result["chosen"]["method"] in ("logistic", "forest_logistic")
    print_summary(result, folder)
    assert "sq_loss" in capsys.readouterr().out
    fitted = pd.read_csv(folder / "predictions.csv")
    assert np.mean(fitted.prediction[truth == "rare"] == "rare") > 0.5
    _, folder = run(*overrides, f"load_model={tmp_path / 'model'}")
    pd.testing.assert_frame_equal(pd.read_csv(folder / "predictions.csv"), fitted, atol=1e-4)


def test_auto_takes_a_graph_where_it_helps_and_has_a_rule_for_few_labels(run):
    result, _ = run(*QUICK, "dataset=digits", "labels_per_class=5")
    assert result["chosen"]["method"] in ("mp", "sq_loss", "poisson")
    assert len(result["candidates"]) == 5
    result, _ = run(*QUICK, "dataset=digits", "labels_per_class=1")
    assert result["chosen"]["method"] == "poisson" and "too few" in result["notes"][0]


def test_class_settings_refer_to_classes_by_name(run, imbalanced):
    shares = {"common": 0.85, "scarce": 0.11, "rare": 0.04}
    setting = "method.class_proportions={common:0.85,scarce:0.11,rare:0.04}"
    _, folder = run(*imbalanced[0], setting)
    found = pd.read_csv(folder / "predictions.csv").prediction.value_counts(normalize=True)
    assert found.to_dict() == pytest.approx(shares, abs=0.005)
    with pytest.raises(InputError, match="names rar, but"):
        run(*imbalanced[0], "method.class_weight={rar:5}")


def test_confidences_are_calibrated_and_flipped_labels_are_suspects(run, tmp_path):
    X, truth = load_digits(return_X_y=True)
    given = np.where(np.arange(len(X)) % 9 == 0, truth.astype(str), "")
    flipped = np.flatnonzero(given != "")[::20]
    given[flipped] = (truth[flipped] + 3) % 10
    pd.DataFrame(X).add_prefix("x").assign(kind=given).to_csv(tmp_path / "t.csv", index=False)
    overrides = [*table_overrides(tmp_path / "t.csv"), "graph.covariance=none", "method.nu=0.01"]

    def gap(folder):
        rows = pd.read_csv(folder / "predictions.csv")[given == ""]
        return abs(rows.confidence.mean() - np.mean(rows.prediction == truth[given == ""]))

    _, folder = run(*overrides, "suspects=10")
    assert gap(folder) < 0.07
    suspects = pd.read_csv(folder / "suspects.csv")
    assert suspects.row.isin(flipped).sum() >= 8
    assert (suspects.given_label.astype(str) == given[suspects.row]).all()
    assert gap(run(*overrides, "calibrate=false")[1]) > 0.3


def test_mislabelled_segments_are_suspects(run, tmp_path):
    speakers = ("dr1-fvmh0", "dr1-mcpm0", "dr2-faem0", "dr2-marc0", "dr3-falk0")
    root, mislabelled = speech_tree(tmp_path / "speech", speakers, n_labelled=8), set()
    for path in sorted(root.rglob("*.phn")):
        rows = [line.split() for line in path.read_text().splitlines()]
        row = max(rows[1:-1], key=lambda row: int(row[1]) - int(row[0]))
        row[2] = ("k", "m", "f", "z", "dcl", "n")[len(mislabelled) % 6]
        mislabelled.add((f"{path.parent.name}/{path.stem}", int(row[0]) / 16000))
        path.write_text("".join(" ".join(row) + "\n" for row in rows))
    _, folder = run("dataset=speech", f"dataset.root={root}", "dataset.holdout=0", "suspects=60")
    suspects = pd.read_csv(folder / "suspects.csv")
    found = [
        np.isclose(suspects.start[suspects.recording == name], start, atol=0.015).any()
        for name, start in mislabelled
    ]
    assert np.mean(found) > 0.4  # Among about 1,500 segments, chance would find 4%.


def test_methods_that_get_the_same_labels_share_one_baseline(run, tmp_path, monkeypatch):
    fits, fit = [], baseline._fit
    monkeypatch.setattr(baseline, "_fit", lambda *data: fits.append(1) or fit(*data))

    def score(*overrides, cache="shared"):
        result, _ = run(*overrides, "calibrate=false", f"cache_dir={tmp_path / cache}")
        return result["metrics"]["supervised_accuracy"]

    assert score("method=mp") == score("method=sq_loss") and len(fits) == 1
    for change in ("seed=1", "label_noise=0.3"):
        assert score(change) == score(change, cache=change.partition("=")[0]) != score()
    assert len(fits) == 5

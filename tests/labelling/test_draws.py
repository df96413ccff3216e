"""Draws from a file, and label noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris

from measureprop import InputError, Labeller
from measureprop.app.config.repeat import PastRun
from measureprop.datasets import Dataset
from measureprop.tables import read_table

X, TRUTH = load_iris(return_X_y=True)
ROWS = np.arange(len(X))
# Rows that end in 7 have no label, those in 8 are dev rows, and those in 9 are test rows.
SPLIT = Dataset.from_arrays(
    X, np.where(ROWS % 10 == 7, -1, TRUTH), dev=ROWS % 10 == 8, test=ROWS % 10 == 9
)


def fit(data, method="nearest_neighbor", seed=0, tune=None, **options):
    labeller = Labeller(method, tune=tune, calibrate=False, random_state=seed)
    return labeller.fit(data, **{"refit": False, "supervised_baseline": False} | options)


def test_the_noise_changes_its_share_of_the_draw_in_the_same_way_for_every_method():
    clean, less, noisy = (fit(SPLIT, fraction=0.5, label_noise=s).y_ for s in (0, 0.1, 0.25))
    assert_array_equal(noisy >= 0, clean >= 0)
    assert np.sum(noisy != clean) == round(0.25 * np.sum(clean >= 0))
    assert_array_equal(noisy[less != clean], less[less != clean])
    assert_array_equal(fit(SPLIT, "logistic", fraction=0.5, label_noise=0.25).y_, noisy)
    assert (fit(SPLIT, label_noise=0.25).y_ != fit(SPLIT, seed=1, label_noise=0.25).y_).any()


def test_the_noise_leaves_dev_and_test_labels_alone():
    labeller = fit(SPLIT, label_noise=0.5)
    is_right = labeller.predict().labels == TRUTH
    assert labeller.report_.metrics["dev_accuracy"] == is_right[8::10].mean()
    assert labeller.report_.metrics["test_accuracy"] == is_right[9::10].mean()


@pytest.mark.parametrize(("method", "tune"), [("nearest_neighbor", {"k": [1, 9]}), ("auto", None)])
def test_the_choice_of_a_method_sees_only_the_noisy_labels(method, tune):
    test = ROWS % 5 == 0
    noisy = fit(Dataset.from_arrays(X, TRUTH, test=test), method, tune=tune, label_noise=0.4)
    mislabelled = Dataset.from_arrays(X, np.where(test, TRUTH, noisy.y_), test=test)
    expected = fit(mislabelled, method, tune=tune).report_
    assert noisy.report_.findings["chosen"] == expected.findings["chosen"]
    for name in ("cv_accuracy", "test_accuracy"):
        assert noisy.report_.metrics[name] == expected.metrics[name]
    assert noisy.report_.metrics["cv_accuracy"] < 0.7


def test_a_tables_test_rows_and_predictions_get_no_noise():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(ROWS % 4, TRUTH, np.nan))
    table = read_table(frame, "kind")
    clean, noisy = (fit(table, refit=True, label_noise=share) for share in (0, 1))
    pd.testing.assert_frame_equal(noisy.predict().to_frame(), clean.predict().to_frame())
    assert (
        noisy.score()["test_accuracy"] < 0.2
    )  # Noisy test labels would agree about half the time.


def test_every_kind_of_file_gives_each_seed_its_rows(tmp_path):
    np.savez(tmp_path / "draws.npz", seed_0=[0, 50], seed_1=[100, 1, 51])
    (tmp_path / "draws.txt").write_text("0 50\r\n100, 1, 51\n\n")
    np.savetxt(tmp_path / "draws.csv", [[0, 50, 101], [100, 1, 51]], delimiter=";")
    for name in ("draws.npz", "draws.txt", "draws.csv"):
        y = fit(SPLIT, seed=1, draws=tmp_path / name, labels_per_class=1).y_
        assert np.flatnonzero(y >= 0).tolist() == [1, 51, 100]
        with pytest.raises(InputError, match="no draw for seed 2"):
            fit(SPLIT, seed=2, draws=tmp_path / name)
        with pytest.raises(InputError, match="1 to 1 labels in each class, but labels_per_class"):
            fit(SPLIT, seed=1, draws=tmp_path / name, labels_per_class=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 57", "row 57, which has no label"),
        ("0 58", "row 58, which is a dev row"),
        ("0 59", "row 59, which is a test row"),
        ("0 150", "row 150, which is not among the rows 0 to 149"),
        ("0 -1", "row -1, which is not among"),
        ("0 50 50", "row 50, which is listed twice"),
        ("0 1", "all of one class"),
        ("0 fifty", "Can't read the draws"),
        ("0 50.5", "seed 0 .* is not a list of row numbers"),
        ("0 " + "9" * 30, "seed 0 .* is not a list of row numbers"),
        ("\n0 50", "seed 0 .* is not a list of row numbers"),
        ("", "holds no draws"),
    ],
)
def test_a_wrong_draw_is_refused(tmp_path, text, message):
    (tmp_path / "draws.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        fit(SPLIT, draws=tmp_path / "draws.txt")


@pytest.mark.parametrize("rows", [np.array([0, 50], object), ROWS < 60, [[0, 50]], [0.0, 50.5]])
def test_an_array_of_anything_but_row_numbers_is_refused(tmp_path, rows):
    np.savez(tmp_path / "draws.npz", seed_0=rows)
    with pytest.raises(InputError, match="row numbers"):
        fit(SPLIT, draws=tmp_path / "draws.npz")


def test_the_commands_key_depends_on_the_rows_of_its_seed(settings, run, tmp_path):
    path, keys = tmp_path / "draws.txt", []
    with pytest.raises(InputError, match="Can't read the draws"):
        settings(f"draws={path}")
    for text in ("0 1 2", "0 1 2\n3 4", "0 1 3 4"):
        path.write_text(text)
        keys.append(settings(f"draws={path}").make_key())
    assert keys[0] == keys[1] != keys[2]
    result, _ = run("method=nearest_neighbor", f"draws={path}", "label_noise=0.25")
    assert result["labels"]["count"] == 4
    assert result["notes"][0].startswith("label_noise changed 1 of the 4 labels")


def test_a_run_from_before_these_keys_repeats_without_noise(run):
    result, folder = run("method=nearest_neighbor")
    del result["config"]["draws"], result["config"]["label_noise"]
    config = PastRun(folder, result).build_config()
    assert (config.draws, config.label_noise) == (None, 0)

"""A reported score holds for the rows that are exported, and says how precise it is."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.stats import binomtest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from measureprop import Labeller, MeasurePropagation
from measureprop.core.dataset import SPARE, TEST
from measureprop.core.posterior import TablePosterior
from measureprop.datasets import Dataset
from measureprop.metrics.intervals import Ratio
from measureprop.model_selection import Blend, LabelledKFold, out_of_fold
from measureprop.model_selection.task import Task
from measureprop.speech import read_corpus
from measureprop.speech.phone_scores import score_phones
from measureprop.tables import read_table
from tests.helpers import ROOT

MEMORISER = KNeighborsClassifier(1)


def noisy_items(n_items=400, seed=0):
    """Rows whose class is so noisy that no method can get much over 68%."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_items, 6))
    return X, (X[:, 0] + 1.5 * rng.normal(size=n_items) > 0).astype(int)


def repeated(X, truth, n_copies, noise):
    rows = X.repeat(n_copies, axis=0)
    return rows + np.random.default_rng(1).normal(0, noise, rows.shape), truth.repeat(n_copies)


def fit(method, X, truth, is_given, **options):
    """Returns the interval that is reported, and the true accuracy on the unlabelled rows."""
    data = Dataset.from_arrays(X, np.where(is_given, truth, -1), **options)
    labeller = Labeller(method).fit(data, supervised_baseline=False)
    is_right = labeller.predict().labels == truth
    return labeller.report_.intervals["test_accuracy"], is_right[~is_given].mean()


@pytest.mark.parametrize("holdout", ["auto", 0.3])
@pytest.mark.parametrize(("n_copies", "noise"), [(4, 0), (2, 0.01), (3, 0.2), (12, 0.1)])
def test_copies_of_a_labelled_item_do_not_flatter_the_score(n_copies, noise, holdout):
    X, truth = repeated(*noisy_items(), n_copies, noise)
    (low, high), true = fit(MEMORISER, X, truth, np.arange(len(X)) < 80 * n_copies, holdout=holdout)
    assert low < true < high < 0.9


@pytest.mark.parametrize("noise", [0, 0.01])
def test_copies_that_unlabelled_rows_have_too_do_not_lower_the_score(noise):
    X, truth = repeated(*noisy_items(100), 10, noise)
    is_given = np.random.default_rng(2).random(len(X)) < 0.4
    (low, _), true = fit(MEMORISER, X, truth, is_given)
    assert low > 0.85 and true > 0.95


def test_a_few_copied_rows_are_grouped_and_no_others():
    X, truth = noisy_items()
    X[90:100], truth[90:100] = X[:10] + 1e-4, truth[:10]
    y = np.where(np.arange(400) < 100, truth, -1)
    groups = Labeller(MEMORISER).fit(X, y).dataset_.groups[:100]
    assert_array_equal(groups[90:], groups[:10])
    assert len(set(groups)) == 90


def test_a_table_whose_rows_are_all_labelled_holds_its_copies_out_together():
    X, truth = repeated(*noisy_items(100), 3, 0)
    table = read_table(pd.DataFrame(X).add_prefix("x").assign(kind=truth), "kind")
    assert Labeller(MEMORISER).fit(table).score()["test_accuracy"] < 0.75


@pytest.mark.parametrize("noise", [0.3, 1])
def test_near_copies_cost_no_accuracy(noise):
    X, truth = (part[:1500:5] for part in load_digits(return_X_y=True))
    is_given = np.random.default_rng(0).random(300) < 0.2
    _, without = fit("mp", X, truth, is_given)
    (low, high), true = fit("mp", *repeated(X, truth, 12, noise), is_given.repeat(12))
    assert true > without - 0.03 and low < true < high


def patients():
    """Each patient has eight scattered visits, and a marker that gives away only who it is."""
    rng = np.random.default_rng(0)
    patient = np.arange(60).repeat(8)
    frame = pd.DataFrame({"marker": rng.random(60)[patient], "patient": patient})
    return frame.assign(kind=rng.choice(["ill", "well"], 60)[patient])


@pytest.mark.parametrize("holdout", ["auto", 0.3])
def test_the_rows_of_a_group_are_held_out_together(holdout):
    frame = patients()
    frame["marker"] += np.random.default_rng(1).normal(0, 0.002, len(frame))
    table = read_table(frame, "kind", group_column="patient", holdout=holdout)
    labeller = Labeller(MEMORISER).fit(table)
    assert labeller.score()["test_accuracy"] < 0.72
    assert labeller.report_.findings["test_groups"] <= 60
    is_test = labeller.dataset_.split == TEST
    assert not set(frame.patient[is_test]) & set(frame.patient[~is_test])


def test_folds_keep_groups_whole_and_every_class_in_training():
    rng = np.random.default_rng(0)
    for _ in range(30):
        y, groups = rng.choice(5, 40, p=[0.5, 0.3, 0.1, 0.05, 0.05]), rng.integers(0, 12, 40)
        for train, test in LabelledKFold().split(np.zeros((40, 1)), y, groups):
            assert not set(groups[train]) & set(groups[test])
            assert set(y[train]) == set(y)


def test_the_folds_of_an_estimator_keep_copies_together():
    X, truth = repeated(*noisy_items(), 4, 0)
    held = out_of_fold(MeasurePropagation(), X, np.where(np.arange(1600) < 320, truth, -1))
    assert np.mean(held.best == held.truth) < 0.75


def test_few_labels_are_all_scored_and_two_classes_get_a_roc_auc():
    X, truth = load_breast_cancer(return_X_y=True)
    labeller = Labeller("mp").fit(X, np.where(np.arange(len(X)) % 8, -1, truth))
    assert labeller.report_.findings["test_rows"] == 72
    assert 0.9 < labeller.score()["roc_auc"] <= 1
    assert "calibration_error" not in labeller.score()
    assert not (labeller.dataset_.split == TEST).any()


def test_choosing_among_many_candidates_does_not_flatter_the_score():
    guessers = [RandomForestClassifier(2, max_features=1, random_state=i) for i in range(8)]
    chosen, reported = [], []
    for seed in range(8):
        X, y = (
            np.random.default_rng(seed).normal(size=(60, 10)),
            np.r_[np.arange(40) % 2, [-1] * 20],
        )
        scores = Labeller(Blend(guessers)).fit(X, y, supervised_baseline=False).score()
        chosen.append(scores["cv_accuracy"])
        reported.append(scores["test_accuracy"])
    assert np.mean(reported) < 0.55 < np.mean(chosen)


def test_classes_with_one_label_count_as_errors():
    y = np.r_[np.zeros(30, int), np.arange(1, 11), np.full(60, -1)]
    X = np.random.default_rng(0).normal(size=(100, 3))
    labeller = Labeller(DummyClassifier()).fit(X, y)
    assert labeller.score()["test_accuracy"] == pytest.approx(0.75)


@pytest.mark.parametrize("n_right", [0, 7, 20])
def test_the_interval_of_independent_rows_is_the_exact_binomial_one(n_right):
    interval = Ratio.of_rows(np.arange(20) < n_right, None).interval()
    assert interval == pytest.approx(tuple(binomtest(n_right, 20).proportion_ci()))


@pytest.mark.parametrize("n_groups", [3, 10, 40])
def test_the_interval_of_grouped_rows_covers_the_true_accuracy(n_groups):
    rng, groups = np.random.default_rng(0), np.arange(n_groups).repeat(50)
    covers = []
    for _ in range(300):
        is_right = rng.random(len(groups)) < rng.beta(7, 3, n_groups)[groups]
        low, high = Ratio.of_rows(is_right, groups).interval()
        covers.append(low < 0.7 < high)
    assert np.mean(covers) > 0.92


@pytest.mark.parametrize("start", [0, 4321])
def test_a_second_copy_of_a_recording_is_neither_scored_nor_learnt_before_scoring(tmp_path, start):
    skipped = shutil.ignore_patterns("*.txt")
    shutil.copytree(ROOT / "data/timit-sample/dr3-falk0", tmp_path / "original", ignore=skipped)
    once = (
        Labeller().fit(read_corpus(tmp_path), supervised_baseline=False).score()["decoded_accuracy"]
    )
    (tmp_path / "spare").mkdir()
    for path in (tmp_path / "original").glob("*.flac"):
        samples, rate = soundfile.read(path)
        soundfile.write(tmp_path / "spare" / f"{path.stem}-b.wav", 2 * samples[start:], rate)
        lines = map(str.split, path.with_suffix(".phn").read_text().splitlines())
        shifted = [(max(int(a) - start, 0), int(b) - start, phone) for a, b, phone in lines]
        text = "".join(f"{a} {b} {phone}\n" for a, b, phone in shifted if b > 0)
        (tmp_path / "spare" / f"{path.stem}-b.phn").write_text(text)
    labeller = Labeller().fit(read_corpus(tmp_path), supervised_baseline=False)
    assert len(set(labeller.dataset_.groups[labeller.dataset_.split == SPARE])) == 8
    assert labeller.score()["decoded_accuracy"] == pytest.approx(once, abs=0.1)


def test_without_a_score_copies_cost_no_further_fit_and_stay_out_of_the_folds(
    tmp_path, monkeypatch
):
    skipped = shutil.ignore_patterns("*.txt")
    shutil.copytree(ROOT / "data/timit-sample/dr3-falk0", tmp_path / "a", ignore=skipped)
    original = min((tmp_path / "a").glob("*.flac"))
    samples, rate = soundfile.read(original)
    soundfile.write(tmp_path / "a" / "copy.wav", 2 * samples, rate)
    shutil.copy(original.with_suffix(".phn"), tmp_path / "a" / "copy.phn")
    given, fit = [], Task.fit

    def record(self, estimator, y, **options):
        given.append(y >= 0)
        return fit(self, estimator, y, **options)

    monkeypatch.setattr(Task, "fit", record)
    dataset = Labeller().fit(read_corpus(tmp_path, holdout=0)).dataset_
    on_fold, final = given
    is_copy = dataset.split == SPARE
    assert is_copy.any() and not on_fold[is_copy].any()
    assert np.array_equal(final, dataset.labels >= 0)


def test_a_small_corpus_is_scored_on_all_of_its_labelled_recordings():
    corpus = read_corpus(ROOT / "data/timit-sample/dr3-falk0", transcripts="none")
    pooled, single = (Labeller().fit(one).report_ for one in (corpus, replace(corpus, holdout=0.2)))
    assert (pooled.findings["test_groups"], single.findings["test_groups"]) == (8, 2)
    assert pooled.phones["frames"].sum() == pooled.findings["test_rows"]
    widths = [np.ptp(report.intervals["decoded_accuracy"]) for report in (pooled, single)]
    assert widths[0] < widths[1] / 2


def test_pauses_do_not_lower_the_phone_error_rate():
    classes, truth = np.array(["a", "b", "sil"]), np.tile([2, 0, 2, 1], 5).repeat(5)
    answer = TablePosterior(classes, np.eye(3)[np.where(truth == 0, 1, truth)], np.copy, truth >= 0)
    dataset = Dataset.from_arrays(np.zeros((100, 1)), classes[truth])
    dataset = replace(dataset, follows=np.arange(100) > 0, groups=np.zeros(100, int))
    ratios = score_phones(answer, dataset, truth, "sil").ratios
    assert (ratios["phone_error_rate"].value, ratios["segment_error_rate"].value) == (0.5, 0.25)


def test_a_given_split_that_divides_copies_is_noted():
    X, truth = repeated(*noisy_items(100), 2, 0)
    y, test = np.where(np.arange(200) < 100, truth, -1), np.isin(np.arange(200), range(0, 40, 2))
    notes = Labeller(MEMORISER).fit(Dataset.from_arrays(X, y, test=test)).report_.notes
    assert any("20 of 20 test rows have a copy" in note for note in notes)


def test_labels_that_are_only_somewhat_closer_together_are_not_copies():
    X, truth = noisy_items(2000)
    X[:500] *= 0.8
    labeller = Labeller(MEMORISER).fit(X, np.where(np.arange(2000) < 500, truth, -1))
    assert labeller.report_.findings["test_groups"] > 480

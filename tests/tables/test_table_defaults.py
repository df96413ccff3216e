"""Ordinary tables give the right answer under default settings."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine

from measureprop import InputError, Labeller
from measureprop.tables import read_table
from tests.helpers import FAULTS

TABLES = FAULTS / "defaults"
# The default method may not choose a graph, so what concerns the graph is also tested with "mp".
with_default_and_mp = pytest.mark.parametrize("method", [None, "mp"])


def read_as_text(path, encoding="utf-8"):
    return pd.read_csv(TABLES / path, dtype=str, keep_default_na=False, encoding=encoding)


def save(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def prepare(path, **options):
    return Labeller().prepare(read_table(TABLES / path, "kind", **options))


@cache
def fit(path, method=None):
    return Labeller(method).fit(read_table(TABLES / path, "kind"), supervised_baseline=False)


def agreement_with_clean_table(labeller):
    return np.mean(labeller.predict().labels == fit("base.csv", labeller.method).predict().labels)


@pytest.mark.parametrize("name", ["r_na.csv", "minus1.csv", "case.csv"])
def test_markers_and_letter_case_do_not_change_the_labels(name):
    found, clean = prepare(name), prepare("base.csv")
    assert_array_equal(found.rows, clean.rows)
    assert [label.lower() for label in found.origin.given] == clean.origin.given.tolist()
    assert len(found.classes) == 3 and np.sum(found.labels < 0) == 240


@with_default_and_mp
@pytest.mark.parametrize("name", ["noise_cat1.csv", "units.csv"])
def test_units_and_an_irrelevant_category_do_not_change_the_answer(name, method):
    assert agreement_with_clean_table(fit(name, method)) > 0.98


def test_a_merged_cell_labels_each_of_its_rows():
    pytest.importorskip("openpyxl")
    assert np.sum(prepare("merged.xlsx").labels >= 0) == 60


@with_default_and_mp
def test_an_irrelevant_column_of_months_is_left_out_of_the_graph(method):
    labeller = fit("wine_month.csv", method)
    assert labeller.report_.findings["irrelevant_columns"] == ["month"]
    counts = pd.crosstab(labeller.predict().labels, load_wine().target)
    assert counts.max().sum() / counts.to_numpy().sum() > 0.93


@with_default_and_mp
def test_an_irrelevant_column_of_dates_does_not_change_the_answer(tmp_path, method):
    table = read_as_text("base.csv")
    days = pd.to_timedelta(np.random.default_rng(0).integers(0, 900, len(table)), "D")
    table["seen"] = (pd.Timestamp("2022-01-01") + days).strftime("%d.%m.%Y")
    labeller = fit(save(table, tmp_path), method)
    assert labeller.dataset_.details["date_columns"] == ["seen"]
    assert agreement_with_clean_table(labeller) > 0.98


@with_default_and_mp
@pytest.mark.parametrize(("name", "column"), [("iso_dates", "when"), ("year_feature", "year")])
def test_dates_and_years_are_features(name, column, method):
    labeller = fit(f"{name}.csv", method)
    assert column in labeller.dataset_.details["feature_columns"]
    assert labeller.score()["test_accuracy"] > 0.8


@with_default_and_mp
def test_replicated_rows_get_the_class_of_the_nearest_centre(method):
    predictions = fit("replicates.csv", method).predict()
    centres = pd.read_csv(TABLES / "base.csv").groupby("kind")[["w", "h"]].mean()
    points = pd.read_csv(TABLES / "replicates.csv")[["w", "h"]].to_numpy()
    nearest = np.linalg.norm(points[:, None] - centres.to_numpy(), axis=2).argmin(axis=1)
    assert np.mean(predictions.labels == centres.index[nearest]) > 0.97
    assert predictions.reached.all()


@pytest.mark.parametrize(("name", "column"), [("leak_code", "code"), ("checked_by", "checked_by")])
def test_a_column_filled_only_on_labelled_rows_is_left_out(name, column):
    dataset = prepare(f"{name}.csv")
    assert list(dataset.details["left_out_columns"]) == [column]
    assert_array_equal(dataset.rows, prepare("base.csv").rows)


def test_a_marker_beside_empty_cells_needs_the_unlabeled_setting(run):
    table = ["dataset=table", f"dataset.path={TABLES}/q_oneblank.csv", "dataset.label_column=kind"]
    with pytest.raises(InputError, match=r"'\?' could be a class.*dataset\.unlabeled"):
        run(*table)
    assert run(*table, "method=mp", "dataset.unlabeled=?")[0]["data"]["classes"] == 3
    assert run(*table, "method=mp", "dataset.unlabeled=")[0]["data"]["classes"] == 4


@pytest.mark.parametrize("name", ["section_labels.csv", "icd_labels.csv", "zero_labels.csv"])
def test_codes_stay_as_they_were_typed(name):
    assert set(prepare(name).classes) == set(read_as_text(name).kind) - {""}


def test_predictions_are_written_in_the_encoding_of_the_input(tmp_path):
    found = read_as_text(fit("cp1251.csv").predict().write(tmp_path), "cp1251")
    assert set(found.prediction) == set(read_as_text("cp1251.csv", "cp1251").kind) - {""}


def test_a_class_like_a_formula_is_read_back_as_itself(tmp_path):
    table = read_as_text("base.csv").replace({"kind": {"cat": "-ve"}})
    found = read_as_text(fit(save(table, tmp_path)).predict().write(tmp_path))
    assert "'-ve" in set(found.prediction)
    assert "-ve" in prepare(save(table.assign(kind=found.given_label), tmp_path)).classes


def read_weights(nodes, edges):
    """Return the weight matrix, with its rows and columns in the order of the nodes' names."""
    dataset = prepare(nodes, edges=TABLES / edges)
    order = np.argsort(next(iter(dataset.origin.ids.values())))
    return dataset.weights.toarray()[np.ix_(order, order)]


def test_the_columns_of_weights_and_of_nodes_are_found_by_name():
    by_weight = read_weights("n_id.csv", "e_weight.csv")
    assert_array_equal(read_weights("n_id.csv", "e_similarity.csv"), by_weight)
    by_id = read_weights("n_id.csv", "e_clean.csv")
    assert_array_equal(read_weights("n_node.csv", "e_clean.csv"), by_id)


def test_a_node_may_be_written_with_decimals(tmp_path):
    edges = save(pd.read_csv(TABLES / "e_clean.csv").astype({"target": float}), tmp_path)
    assert_array_equal(read_weights("n_id.csv", edges), read_weights("n_id.csv", "e_clean.csv"))


def test_every_row_and_every_name_is_kept():
    assert len(prepare("summer_last.csv").labels) == len(read_as_text("summer_last.csv"))
    names = prepare("name_id.csv").origin.ids["name"]
    assert names.tolist() == read_as_text("name_id.csv").name.tolist()


@with_default_and_mp
def test_a_model_refuses_other_units_and_marks_far_rows(tmp_path, method):
    model = Labeller.load(fit("base.csv", method).save(tmp_path / "model"))
    with pytest.raises(InputError, match=r"the column 'w' runs from"):
        model.predict(read_table(TABLES / "new_units.csv"))
    with pytest.raises(InputError, match=r"the column 'w' is empty"):
        model.predict(read_table(TABLES / "new_emptycol.csv"))
    table = pd.read_csv(TABLES / "base.csv").drop(columns="kind")
    table.loc[7, "h"] = 5000
    assert np.flatnonzero(~model.predict(table).reached).tolist() == [7]


def test_a_model_knows_its_categories_in_other_spellings_and_refuses_new_ones(tmp_path):
    model = Labeller.load(fit("cats.csv").save(tmp_path / "model"))
    with pytest.raises(InputError, match=r"none of the categories in the column 'member'"):
        model.predict(read_table(TABLES / "new_cats.csv"))
    table = read_as_text("cats.csv").drop(columns="kind")
    respelled = table.assign(
        member=table.member.str.title() + ".", zone=table.zone.replace("1", "1.0")
    )
    assert model.predict(respelled).to_frame().equals(model.predict(table).to_frame())


def test_a_speech_model_says_that_it_is_for_speech(run, tmp_path):
    run("dataset=speech", f"dataset.root={FAULTS}/trees/plain", f"save_model={tmp_path / 'm'}")
    with pytest.raises(InputError, match="The model is for speech"):
        run("dataset=table", f"dataset.path={TABLES}/base.csv", f"load_model={tmp_path / 'm'}")


def test_a_footnote_adds_no_category_and_is_not_reached(tmp_path):
    (tmp_path / "t.csv").write_text((TABLES / "cats.csv").read_text() + ",,,,,\n-,-,-,,,\n")
    labeller = fit(tmp_path / "t.csv")
    assert_array_equal(labeller.dataset_.rows[:-1], prepare("cats.csv").rows)
    assert not labeller.predict().reached[-1]

"""Ordinary tables give the right answer under default settings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from measureprop import InputError
from tests.helpers import FAULTS

TABLES = FAULTS / "defaults"


def as_text(path, encoding="utf-8"):
    return pd.read_csv(path, dtype=str, keep_default_na=False, encoding=encoding)


@pytest.fixture
def label(run):
    """Runs measure propagation on a table; returns the result and the predictions."""

    def label(path, *overrides, encoding="utf-8"):
        table = ["dataset=table", f"dataset.path={TABLES / path}"]
        if not any(override.startswith("load_model") for override in overrides):
            table += ["dataset.label_column=kind", "method=mp", "supervised_baseline=false"]
        result, folder = run(*table, *overrides)
        return result, as_text(folder / "predictions.csv", encoding)

    return label


@pytest.fixture
def clean(label):
    return label("base.csv")[1].prediction


def saved(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


@pytest.mark.parametrize(
    "name",
    ["noise_cat1.csv", "units.csv", "r_na.csv", "minus1.csv", "case.csv"],
)
def test_the_answer_is_the_clean_tables(label, clean, name):
    result, found = label(name)
    assert result["data"]["classes"] == 3 and result["data"]["unlabeled_rows"] == 240
    assert np.mean(found.prediction.str.lower() == clean) > 0.98


def test_a_merged_cell_labels_each_of_its_rows(label):
    pytest.importorskip("openpyxl")
    assert sum(label("merged.xlsx")[0]["data"]["rows_by_class"].values()) == 60


def test_an_irrelevant_column_of_months_is_left_out_of_the_graph(label):
    result, found = label("wine_month.csv")
    assert result["irrelevant_columns"] == ["month"]
    table = pd.crosstab(found.prediction, load_wine().target)
    assert table.max().sum() / len(found) > 0.93


def test_an_irrelevant_column_of_dates_costs_nothing(label, clean, tmp_path):
    days = np.random.default_rng(0).integers(0, 900, len(clean))
    dates = (pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    result, found = label(saved(as_text(TABLES / "base.csv").assign(seen=dates), tmp_path))
    assert result["data"]["date_columns"] == ["seen"]
    assert np.mean(found.prediction == clean) > 0.98


@pytest.mark.parametrize(("name", "column"), [("iso_dates", "when"), ("year_feature", "year")])
def test_dates_and_years_are_features(label, name, column):
    result, _ = label(f"{name}.csv")
    assert column in result["data"]["feature_columns"]
    assert result["metrics"]["test_accuracy"] > 0.8


def test_replicates_count_as_one_row(label):
    result, found = label("replicates.csv")
    centres = as_text(TABLES / "base.csv").astype({"w": float, "h": float})
    centres = centres[centres.kind != ""].groupby("kind")[["w", "h"]].mean()
    points = pd.read_csv(TABLES / "replicates.csv")[["w", "h"]].to_numpy()
    nearest = np.linalg.norm(points[:, None] - centres.to_numpy(), axis=2).argmin(axis=1)
    assert np.mean(found.prediction == centres.index[nearest]) > 0.97
    assert not result["graph"]["unreached"]


@pytest.mark.parametrize(("name", "column"), [("leak_code", "code"), ("checked_by", "checked_by")])
def test_a_column_filled_only_on_labelled_rows_is_left_out(label, clean, name, column):
    result, found = label(f"{name}.csv")
    assert list(result["data"]["left_out_columns"]) == [column]
    assert np.mean(found.prediction == clean) > 0.98


def test_a_marker_beside_blanks_is_asked_about(label):
    with pytest.raises(InputError, match=r"'\?' could be a class.*dataset\.unlabeled"):
        label("q_oneblank.csv")
    assert label("q_oneblank.csv", "dataset.unlabeled=?")[0]["data"]["classes"] == 3
    assert label("q_oneblank.csv", "dataset.unlabeled=")[0]["data"]["classes"] == 4


@pytest.mark.parametrize("name", ["section_labels.csv", "icd_labels.csv", "zero_labels.csv"])
def test_codes_stay_as_typed(label, name):
    assert set(label(name)[1].prediction) == set(as_text(TABLES / name).kind) - {""}


def test_labels_come_back_in_the_encoding_that_they_went_in(label):
    _, found = label("cp1251.csv", encoding="cp1251")
    assert set(found.prediction) == set(as_text(TABLES / "cp1251.csv", "cp1251").kind) - {""}


def test_a_class_like_a_formula_is_read_back_as_itself(label, tmp_path):
    table = as_text(TABLES / "base.csv").replace({"kind": {"cat": "-ve"}})
    _, found = label(saved(table, tmp_path))
    assert "'-ve" in set(found.prediction)
    result, _ = label(saved(table.assign(kind=found.given_label), tmp_path))
    assert "-ve" in result["data"]["rows_by_class"]


def test_edges_find_their_weights_and_their_nodes(label):
    def predictions(nodes, edges):
        return label(f"{nodes}.csv", f"dataset.edges={TABLES / edges}.csv")[1]

    assert predictions("n_id", "e_similarity").equals(predictions("n_id", "e_weight"))
    by_node = predictions("n_node", "e_clean").set_index("node").prediction
    by_id = predictions("n_id", "e_clean").set_index("id").prediction
    assert np.mean(by_node[by_id.index] == by_id) > 0.95


def test_a_node_may_be_written_with_decimals(label, tmp_path):
    edges = pd.read_csv(TABLES / "e_clean.csv").astype({"target": float})
    _, expected = label("n_id.csv", f"dataset.edges={TABLES / 'e_clean.csv'}")
    assert label("n_id.csv", f"dataset.edges={saved(edges, tmp_path)}")[1].equals(expected)


def test_every_row_and_every_name_comes_back(label):
    assert len(label("summer_last.csv")[1]) == len(as_text(TABLES / "summer_last.csv"))
    assert label("name_id.csv")[1].name.equals(as_text(TABLES / "name_id.csv").name)


@pytest.mark.parametrize("method", ["mp", "auto"])
def test_a_model_refuses_other_units_and_marks_far_rows(label, tmp_path, method):
    model = f"load_model={tmp_path / 'model'}"
    label("base.csv", f"method={method}", f"save_model={tmp_path / 'model'}")
    with pytest.raises(InputError, match=r"the column 'w' runs from"):
        label("new_units.csv", model)
    with pytest.raises(InputError, match=r"the column 'w' is empty"):
        label("new_emptycol.csv", model)
    table = pd.read_csv(TABLES / "base.csv").drop(columns="kind")
    table.loc[7, "h"] = 5000
    _, found = label(saved(table, tmp_path), model)
    assert np.flatnonzero(found.reached == "False").tolist() == [7]


def test_a_model_knows_its_categories_in_other_spellings_and_refuses_new_ones(label, tmp_path):
    model = f"load_model={tmp_path / 'model'}"
    label("cats.csv", f"save_model={tmp_path / 'model'}")
    with pytest.raises(InputError, match=r"none of the categories in the column 'member'"):
        label("new_cats.csv", model)
    table = as_text(TABLES / "cats.csv").drop(columns="kind")
    _, expected = label(saved(table, tmp_path), model)
    respelled = table.assign(
        member=table.member.str.title() + ".", zone=table.zone.replace("1", "1.0")
    )
    assert label(saved(respelled, tmp_path), model)[1].equals(expected)


def test_a_speech_model_says_that_it_is_for_speech(run, label, tmp_path):
    run("dataset=speech", f"dataset.root={FAULTS}/trees/plain", f"save_model={tmp_path / 'm'}")
    with pytest.raises(InputError, match="The model is for speech"):
        label("base.csv", f"load_model={tmp_path / 'm'}")


def test_a_footnote_changes_no_other_row(label, tmp_path):
    (tmp_path / "t.csv").write_text((TABLES / "cats.csv").read_text() + ",,,,,\n-,-,-,,,\n")
    result, found = label(tmp_path / "t.csv")
    assert result["data"]["columns"] == label("cats.csv")[0]["data"]["columns"]
    assert found.reached.iloc[-1] == "False"

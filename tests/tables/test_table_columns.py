"""Gaps, categories and text among a table's columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from measureprop import InputError
from measureprop.tables import Table
from tests.helpers import FAULTS

N = 40


@pytest.fixture
def load(context, tmp_path):
    def load(columns, saved=None, **options):
        frame = pd.DataFrame(columns)
        frame["kind"] = np.resize(["a", "b", ""], len(frame))
        frame.to_csv(tmp_path / "t.csv", index=False)
        table = Table(path=str(tmp_path / "t.csv"), label_column="kind", **options)
        return table.load(replace(context, features=None, preprocessing=saved))

    return load


def test_gaps_take_the_median_of_the_first_table(load):
    first = load({"x": ["1", "", "2", "NA", "9", "?"], "y": [3, 1, 4, 1, 5, 9]})
    assert first.rows[:, 0].tolist() == [1, 2, 2, 2, 9, 2]
    assert first.details["missing_values"] == {"x": 3}
    assert load({"x": ["", "70"], "y": [1, 2]}, first.origin.preprocessing).rows[:, 0].tolist() == [
        2,
        70,
    ]


def test_categories_ignore_case_and_an_unseen_one_is_none_of_them(load):
    first = load({"plan": np.resize(["pro", "Free", "plus", "free"], N)})
    assert first.details["categorical_columns"] == ["plan"]
    assert_array_equal(first.rows[:4], [[0, 0, 1], [1, 0, 0], [0, 1, 0], [1, 0, 0]])
    later = load({"plan": ["gold", "PRO"]}, first.origin.preprocessing)
    assert_array_equal(later.rows, [[0, 0, 0], [0, 0, 1]])


def test_text_and_ids_are_named_and_left_out(load, caplog):
    columns = {
        "x": np.linspace(0, 1, N),
        "remark": [f"called on day {day} about the bill" for day in range(N)],
        "ticket": [f"T-{number}" for number in range(N)],
        "counter": np.arange(N)[::-1],
    }
    dataset = load(columns, text_columns=[])
    assert dataset.rows.shape == (N, 1) and "'remark' (text that was not named)" in caplog.text
    assert dataset.details["left_out_columns"] == {
        "remark": "text that was not named",
        "ticket": "like an id",
        "counter": "like an id",
    }


def test_a_slip_among_numbers_is_an_error_and_codes_can_be_declared(load):
    values = [*np.linspace(0, 1, N - 1).astype(str), "0.5O"]
    with pytest.raises(InputError, match=r"0\.5O"):
        load({"x": values})
    assert load({"zone": np.resize([1, 2, 7, 2, 1], N)}, categorical_columns="zone").rows.shape == (
        N,
        3,
    )


def test_percentages_are_numbers(context):
    table = Table(path=str(FAULTS / "tables" / "percent.csv"), label_column="kind")
    assert table.load(replace(context, features=None)).rows[:, 0].tolist() == [0.12, 0.5]


def test_a_saved_model_keeps_its_columns(run, tmp_path):
    source = FAULTS / "tables" / "gaps_and_categories.csv"
    fitting = ["dataset=table", f"dataset.path={source}", "dataset.label_column=status"]
    result, _ = run(*fitting, f"save_model={tmp_path / 'model'}")
    assert result["data"]["categorical_columns"] == ["plan"] and result["data"]["missing_values"]
    new = pd.read_csv(source).drop(columns="status")
    new.loc[:9, ["plan", "x3"]] = "unheard of", np.nan
    new.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    _, folder = run(
        "dataset=table", f"dataset.path={tmp_path / 'new.csv'}", f"load_model={tmp_path / 'model'}"
    )
    assert pd.read_csv(folder / "predictions.csv").prediction.notna().sum() == len(new)

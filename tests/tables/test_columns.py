"""How each kind of column is encoded, in training and for new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError, Labeller
from measureprop.tables import read_table
from tests.helpers import FAULTS

N = 40


def make_table(columns, **options):
    frame = pd.DataFrame(columns)
    return read_table(frame.assign(kind=np.resize(["a", "b", ""], len(frame))), "kind", **options)


def encode(columns, **options):
    return Labeller().prepare(make_table(columns, **options))


def fit(columns, **options):
    return Labeller("mp", calibrate=False).fit(make_table(columns, holdout=0, **options))


def test_gaps_take_the_median_of_the_training_table():
    labeller = fit({"x": ["1", "", "2", "NA", "9", "?"], "y": [3, 1, 4, 1, 5, 9]})
    assert labeller.dataset_.rows[:, 0].tolist() == [1, 2, 2, 2, 9, 2]
    assert labeller.dataset_.details["missing_values"] == {"x": 3}
    new = pd.DataFrame({"x": ["", "70"], "y": [1, 2]})
    assert labeller.prepare(new).rows[:, 0].tolist() == [2, 70]


def test_categories_ignore_case_and_an_unseen_one_is_none_of_them():
    labeller = fit({"plan": np.resize(["pro", "Free", "plus", "free"], N)})
    assert labeller.dataset_.details["categorical_columns"] == ["plan"]
    assert_array_equal(labeller.dataset_.rows[:4], [[0, 0, 1], [1, 0, 0], [0, 1, 0], [1, 0, 0]])
    new = pd.DataFrame({"plan": ["gold", "PRO"]})
    assert_array_equal(labeller.prepare(new).rows, [[0, 0, 0], [0, 0, 1]])


def test_a_third_value_in_a_column_of_two_categories_is_not_reached():
    labeller = fit({"member": np.resize(["yes", "no"], N), "x": np.sin(np.arange(N))})
    new = pd.DataFrame({"member": ["no", "lapsed", "yes"], "x": 0.5})
    assert labeller.predict(new).reached.tolist() == [True, False, True]


def test_a_column_has_one_unit_in_training_and_in_new_rows():
    masses = [f"{mass} kg" for mass in range(50, 50 + N)]
    with pytest.raises(InputError, match="cells in g, but the expected unit is kg"):
        encode({"mass": ["900 g", *masses]})
    labeller = fit({"mass": masses})
    assert labeller.prepare(pd.DataFrame({"mass": ["60.5kg", 70]})).rows.tolist() == [[60.5], [70]]
    with pytest.raises(InputError, match="cells in lb, but the expected unit is kg"):
        labeller.prepare(pd.DataFrame({"mass": ["130 lb"]}))


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["1970-01-02", "1970-02-01T12:00:00.0", "1970-01-03 06:00+06:00"], [1, 31.5, 2]),
        (["1970/1/2", "1970/2/1 12:00 PM", "1970/1/3 00:00 UTC"], [1, 31.5, 2]),
        (["2.1.1970", "01.02.1970 12:00", "13.1.1970"], [1, 31.5, 12]),
        (["1/2/99", "2/1/99 12:00 PM", "1/13/99"], [10593, 10623.5, 10604]),
        (["May 1, 1970", "Jan 3, 1970", "2nd January 1970"], [120, 2, 1]),
        (["6:00", "6:00:00 pm", "36:00"], [0.25, 0.75, 1.5]),
    ],
)
def test_dates_and_times_become_days(cells, days):
    assert_allclose(encode({"when": cells}).rows[:, 0], days)


@pytest.mark.parametrize("odd", ["02/01/2024", "12:30", "2024-02-30", "soon"])
def test_a_cell_that_is_not_a_date_like_the_first_is_refused(odd):
    with pytest.raises(InputError, match=f"row 3, column 'when' is '{odd}', which is not a valid"):
        encode({"when": ["2024-01-05", "2024-03-01", odd, "2024-01-07"]}, date_order="dmy")


def test_new_dates_keep_the_training_order_unless_they_show_another():
    labeller = fit({"when": [f"{day}/1/1970" for day in range(1, 31)]})

    def days(*cells):
        return labeller.prepare(pd.DataFrame({"when": cells})).rows[:, 0].tolist()

    assert days("1/2/1970", "1/13/1970") == [1, 12]
    assert days("1/2/1970") == [31]


def test_text_and_ids_are_named_and_left_out(caplog):
    columns = {
        "x": np.linspace(0, 1, N),
        "remark": [f"called on day {day} about the bill" for day in range(N)],
        "ticket": [f"T-{number}" for number in range(N)],
        "counter": np.arange(N)[::-1],
    }
    dataset = encode(columns, text_columns=[])
    assert dataset.rows.shape == (N, 1) and "'remark' (text that was not named)" in caplog.text
    assert dataset.details["left_out_columns"] == {
        "remark": "text that was not named",
        "ticket": "like an id",
        "counter": "like an id",
    }


def test_a_typo_among_numbers_is_an_error_and_codes_can_be_declared():
    values = [*np.linspace(0, 1, N - 1).astype(str), "0.5O"]
    with pytest.raises(InputError, match=r"0\.5O"):
        encode({"x": values})
    zones = {"zone": np.resize([1, 2, 7, 2, 1], N)}
    assert encode(zones, categorical_columns="zone").rows.shape == (N, 3)


def test_percentages_are_numbers():
    table = read_table(FAULTS / "tables" / "percent.csv", "kind")
    assert Labeller().prepare(table).rows[:, 0].tolist() == [0.12, 0.5]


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

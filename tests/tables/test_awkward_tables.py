"""Tables that are easily misread."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from measureprop import InputError, Labeller
from measureprop.tables import Table
from measureprop.tables.csv_writer import write_table
from measureprop.tables.files import read_cells
from tests.helpers import FAULTS, damaged_copies

TABLES = FAULTS / "tables"


def load(path, label_column="kind", **options):
    return Labeller().prepare(Table(path=str(TABLES / path), label_column=label_column, **options))


def test_a_row_that_holds_a_column_name_is_not_the_header():
    assert load("header_stolen.csv", "spam").rows.shape == (7, 2)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("marker_float.csv", {"unlabeled": -1}, [0, 1, -1, -1]),
        ("float_labels.csv", {}, [0, 0, 1, -1]),
        ("n.npz", {}, [0, 1, -1]),
        ("nfd.csv", {}, [0, 0, 1, -1]),
    ],
)
def test_spellings_of_one_label_are_one_class(name, options, expected):
    assert load(name, **options).labels.tolist() == expected


def test_points_that_may_separate_thousands_need_the_decimal_setting():
    with pytest.raises(InputError, match="decimal='comma'"):
        load("dot_thousands.csv")
    assert load("dot_thousands.csv", decimal="comma").rows[:, 0].tolist() == [1200, 950, 12500]


@pytest.mark.parametrize(
    ("name", "last_ids"),
    [
        ("index2.csv", ["2", "2", "2"]),
        ("index3.csv", ["2", "3"]),
        ("idx.parquet", ["9"]),
        ("idx2.parquet", ["s3"]),
        ("dupid.csv", ["B", "Q"]),
    ],
)
def test_ids_are_kept_and_are_not_features(name, last_ids):
    dataset = load(name)
    assert dataset.details["feature_columns"] == ["x"]
    assert [str(ids[-1]) for ids in dataset.origin.ids.values()] == last_ids


def test_a_row_of_totals_and_averages_is_left_out():
    dataset = load("tot2.csv")
    assert dataset.rows.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert dataset.details["totals_rows"] == 1


def test_the_encoding_setting_decodes_the_labels():
    expected = pd.read_csv(TABLES / "cp1251.csv", encoding="cp1251").kind
    assert load("cp1251.csv", encoding="cp1251").origin.given.tolist() == expected.tolist()


def test_a_missing_date_is_a_gap():
    dataset = load("date.parquet")
    assert dataset.details["missing_values"] == {"d": 1}
    assert dataset.rows[0, 0] < dataset.rows[1, 0] < dataset.rows[2, 0]


@pytest.mark.parametrize("origin", [pd.Timedelta(0), pd.Timestamp("2024-01-01", tz="UTC")])
def test_a_gap_among_durations_or_zoned_times_takes_the_median(tmp_path, origin):
    times = origin + pd.to_timedelta([1, None, 3], unit="D")
    pd.DataFrame({"d": times, "x": 1, "kind": ["a", "b", None]}).to_parquet(tmp_path / "t.parquet")
    dataset = load(tmp_path / "t.parquet")
    assert dataset.details["missing_values"] == {"d": 1}
    assert dataset.rows[1, 0] == pytest.approx(dataset.rows[[0, 2], 0].mean())


def test_a_damaged_workbook_is_named():
    pytest.importorskip("openpyxl")
    with pytest.raises(InputError, match=r"Can't read.*flip\.xlsx"):
        load("flip.xlsx")


def test_thousands_of_columns_are_read_exactly(tmp_path):
    rows = np.random.default_rng(0).random((2, 7000))
    pd.DataFrame(rows).assign(kind=["a", "b"]).to_csv(tmp_path / "t.csv", index=False)
    assert np.array_equal(load(tmp_path / "t.csv").rows, rows)


def test_a_continuous_label_column_is_refused(tmp_path):
    pd.DataFrame({"x": 1, "kind": np.arange(20_000) / 7}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"'kind'.*20,000.*5,000"):
        load(tmp_path / "t.csv")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.from_regex(r"[+-]|[aé0]([aé0,;\"' \n|\t]*[aé0\"])?", fullmatch=True), min_size=1)
)
def test_written_labels_are_read_back_unchanged(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "ours.csv"
    write_table(path, {"row": np.arange(len(labels)), "label": np.array(labels, object)})
    table = read_cells(path, ["label"])
    assert table.text(table.find("label")).tolist() == labels


@pytest.mark.parametrize(
    "name", ["tot2.csv", "dot_thousands.csv", "idx.parquet", "n.npz", "flip.xlsx"]
)
def test_damage_gives_an_input_error_or_finite_rows(name, tmp_path):
    for copy in damaged_copies(TABLES / name, tmp_path, 60):
        with suppress(InputError):
            assert np.isfinite(load(copy).rows).all()

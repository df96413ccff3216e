"""The column that says which rows are held out together."""

import numpy as np
import pandas as pd
import pytest

from measureprop import InputError, Labeller
from measureprop.tables import read_table


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    patient = np.arange(120) // 3
    kind = np.where(patient % 2, "ill", "well")
    return pd.DataFrame(
        {
            "patient": [f"p{number}" if number < 38 else None for number in patient],
            "pulse": rng.normal(70 + 20 * (patient % 2), 3),
            "kind": np.where(patient < 30, kind, None),
        }
    )


def test_a_group_column_is_copied_to_the_output_and_is_not_a_feature(visits):
    labeller = Labeller("mp").fit(read_table(visits, "kind", group_column="patient"))
    assert labeller.dataset_.details["feature_columns"] == ["pulse"]
    assert labeller.dataset_.groups.tolist() == [*(np.arange(114) // 3), *range(38, 44)]
    assert labeller.predict().to_frame()["patient"].tolist() == [*visits["patient"].fillna("")]


def test_new_rows_need_no_group_column(visits):
    labeller = Labeller("mp").fit(read_table(visits, "kind", group_column="patient"))
    new = read_table(pd.DataFrame({"pulse": [69.0, 91.0]}), group_column="patient")
    assert labeller.predict(new).labels.tolist() == ["well", "ill"]


@pytest.mark.parametrize(
    ("name", "message"), [("ward", "no column named 'ward'"), ("kind", "column of the labels")]
)
def test_a_wrong_group_column_is_refused(visits, name, message):
    with pytest.raises(InputError, match=message):
        Labeller("mp").fit(read_table(visits, "kind", group_column=name))

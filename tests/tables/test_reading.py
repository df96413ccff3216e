"""One small table in many file formats, and the errors that name a bad cell."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from measureprop import InputError, Labeller
from measureprop.tables import Table
from measureprop.tables.csv_writer import write_table

CLEAN = "id,width,höhe,kind\n007,1.5,1200.25,NA\n008,-2,0.5,\n009,3e-1,4,None\n010,4,5,café\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS, LABELS = [[1.5, 1200.25], [-2, 0.5], [0.3, 4], [4, 5]], ["NA", "", "None", "café"]


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", encoding="utf-8", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode(encoding))
        usual = {"path": str(tmp_path / name), "label_column": "kind", "unlabeled": ""}
        return Labeller().prepare(Table(**usual | options))

    return load


def assert_is_clean_table(dataset):
    assert_array_equal(dataset.rows, ROWS)
    assert dataset.origin.given.tolist() == LABELS
    assert dataset.classes.tolist() == ["NA", "None", "café"]
    (ids,) = dataset.origin.ids.values()
    assert ids.tolist() == ["007", "008", "009", "010"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS.replace("1200", "1.200"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        "Survey, spring\nkind\n\n" + CLEAN.replace("\n008", "\n,,,\n\n008") + "\n\n",
        CLEAN.replace("id,", " ID ,").replace("kind", "Kind "),
        CLEAN.replace("\n", ",\n"),
        CLEAN + "Total,3.8,1209.75,\n",
        CLEAN.replace("0.5,\n", "0.5\n"),
    ],
)
def test_delimiters_titles_and_encodings_do_not_change_the_table(load, content, encoding):
    assert_is_clean_table(load(content, encoding=encoding))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npz"])
def test_a_binary_file_gives_the_same_table_or_a_clear_error(load, tmp_path, suffix):
    pytest.importorskip({"xlsx": "openpyxl", "parquet": "pyarrow", "npz": "numpy"}[suffix])
    path, ids = tmp_path / f"t.{suffix}", ["007", "008", "009", "010"]
    frame = pd.DataFrame(ROWS, columns=["a", "b"]).assign(
        id=ids, kind=[label or None for label in LABELS]
    )
    if suffix == "npz":
        np.savez(path, X=ROWS, id=ids, kind=LABELS)
    elif suffix == "xlsx":
        frame.to_excel(path, startrow=2, startcol=1, index=False)
    else:
        frame.set_index("id").to_parquet(path)
    assert_is_clean_table(load(None, path.name))
    with pytest.raises(InputError, match="Can't read"):
        load("junk", path.name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("title\n\n" + CLEAN.replace(",4,None", ",four,None"), "row 6, column 'höhe' is 'four'"),
        (CLEAN.replace("-2", "inf"), "row 3, column 'width'"),
        ("a;kind\n1,234;x\n2;y\n", "decimal='comma'"),
        ("a;kind\n1,5;x\n2.5;y\n", "non-numeric"),
        (CLEAN.replace("1.5", "1,5"), "row 2: it has more cells"),
        (CLEAN.replace("None", '"None'), "quotation mark"),
        (CLEAN.replace("kind", "sort"), "no header row with 'kind'"),
        (CLEAN.replace("width", "kind"), "several columns"),
        ("a,kind\n", "no rows"),
        ("", "no header"),
    ],
)
def test_an_error_names_the_bad_row_or_column(load, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content)


def test_the_decimal_setting_resolves_an_ambiguous_comma(load):
    assert [
        load("a;kind\n1,234;x\n2;y\n", decimal=mark).rows[0, 0] for mark in ("comma", "point")
    ] == [1.234, 1234]


def test_edges_name_rows_by_their_ids(load, tmp_path):
    edges = tmp_path / "edges.csv"
    edges.write_text("Source;Target;Weight\n007;008;0,5\n008;007;0,5\n010;009;2\n")
    assert_array_equal(
        load(CLEAN, edges=str(edges)).weights.toarray(),
        [[0, 0.5, 0, 0], [0.5, 0, 0, 0], [0, 0, 0, 2], [0, 0, 2, 0]],
    )
    edges.write_text("source,target\n007,11\n")
    with pytest.raises(InputError, match="row 2: the target '11' is not a row"):
        load(CLEAN, edges=str(edges))


def test_text_that_starts_like_a_formula_is_escaped(tmp_path):
    with write_table(tmp_path / "out.csv", {"=a": ["=1+1", "@x", "-1", "-a", "ok"]}).open() as file:
        assert [row[0] for row in csv.reader(file)] == ["'=a", "'=1+1", "'@x", "-1", "'-a", "ok"]

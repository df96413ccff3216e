"""Quotation marks, JSON, edge lists, names of splits and long ids, as other programs write them."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from measureprop import InputError, Labeller
from measureprop.core.dataset import DEV, POOL, TEST
from measureprop.tables import read_table
from measureprop.tables.delimited import split_regular_rows, split_rows

TEXTS = [f"the text of row number {row}" for row in range(8)]
LABELS = ["a", "b", "", ""] * 2
LONG_IDS = [1_600_000_000_000_000_001 + 7 * row for row in range(8)]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return save


def prepare(source, **options):
    return Labeller().prepare(read_table(source, "label", **{"holdout": 0} | options))


def join_unquoted(texts, delimiter):
    rows = [("label", "text"), *zip(LABELS, texts, strict=True)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ["\t", "|"])
@pytest.mark.parametrize(
    "changed",
    [
        {1: '"an opening mark alone', 5: 'a 12" screen for sale'},
        {1: '"an opening mark alone'},
        {1: '"Stop" is what she said', 7: '"the very last row'},
        {2: '"one mark here', 3: '"and another one here'},
    ],
)
def test_a_stray_quotation_mark_is_part_of_its_text(save, delimiter, changed):
    texts = [changed.get(row, text) for row, text in enumerate(TEXTS)]
    dataset = prepare(save("rows.txt", join_unquoted(texts, delimiter)))
    assert dataset.origin.ids["text"].tolist() == texts
    assert dataset.origin.given.tolist() == LABELS


@pytest.mark.parametrize(
    ("delimiter", "closing"), [("\t", 'a screen of 12"'), (",", 'a 12" screen'), (";", "no mark")]
)
def test_a_quotation_mark_that_would_swallow_rows_is_refused(save, delimiter, closing):
    texts = [TEXTS[0], '"an opening mark', *TEXTS[2:5], closing, *TEXTS[6:]]
    with pytest.raises(InputError, match="row 3: a quotation mark"):
        prepare(save("rows.txt", join_unquoted(texts, delimiter)))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.lists(st.text('a ,\t"\n', max_size=5), min_size=2, max_size=3), max_size=4),
    st.sampled_from(",\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_properly_quoted_cells_read_back(rows, delimiter, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    assert [row.cells for row in split_rows(file.getvalue(), delimiter)] == rows


@settings(derandomize=True, deadline=None)
@given(st.text('a ,"\n', max_size=24), st.integers(1, 3))
@example(text='a,"a""\n"",a"\n', width=2)  # The quoted cell seems to end with its first line.
def test_rows_that_are_split_in_bulk_have_the_same_cells_as_one_by_one(text, width):
    text = '"a,""",' * (width - 1) + '""\n' + text
    cells, end = split_regular_rows(text, 0, ",", width)
    rows = [row for row in split_rows(text, ",") if row.end <= end]
    assert rows[-1].end == end
    assert cells == [cell for row in rows for cell in row.cells]
    assert all(len(row.cells) == width and not row.has_open_quote for row in rows)


def test_a_fault_is_placed_correctly_after_several_runs_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.tables.delimited.MAX_RUN_CHARACTERS", 18)
    path = tmp_path / "long.csv"
    path.write_text(
        "title\nx,label\n" + '1,"a"\n' * 20 + '2\n3,"b\nc"\n' + "4,b\n" * 20 + "5,b,c\n"
    )
    with pytest.raises(InputError, match="row 45: it has more cells"):
        read_table(path, "label")


def test_a_markdown_fence_is_ignored(save):
    dataset = prepare(save("rows.csv", f"```csv\n{join_unquoted(TEXTS, ',')}```\n"))
    assert dataset.origin.given.tolist() == LABELS


def test_a_text_may_be_very_long(tmp_path):
    texts = ["many, many words " * 10_000 + "end", *TEXTS[1:]]
    pd.DataFrame({"text": texts, "label": LABELS}).to_csv(tmp_path / "rows.csv", index=False)
    assert prepare(tmp_path / "rows.csv").origin.ids["text"].tolist() == texts


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.ndjson", "rows.json"])
def test_json_is_read_like_the_same_table(save, name):
    sizes = np.arange(8) / 3
    records = [
        {"id": LONG_IDS[row], "text": TEXTS[row], "meta": {"size": size}, "vector": [size, 0.5]}
        | ({"label": LABELS[row] or None} if row != 2 else {})
        for row, size in enumerate(sizes)
    ]
    lines = "\n\n".join(map(json.dumps, records))
    found = prepare(save(name, json.dumps(records, indent=1) if name == "rows.json" else lines))
    columns = {"text": TEXTS, "meta.size": sizes, "vector_0": sizes, "vector_1": 0.5}
    expected = prepare(pd.DataFrame(columns | {"label": LABELS}))
    np.testing.assert_array_equal(found.rows, expected.rows)
    assert found.details["feature_columns"] == list(columns)
    assert found.origin.given.tolist() == LABELS
    assert found.origin.ids["id"].tolist() == list(map(str, LONG_IDS))


@pytest.mark.parametrize(("line", "cause"), [('{"x": 2,', "line 3: "), ("[1]", "row 3: expected")])
def test_a_broken_json_line_is_named(save, line, cause):
    with pytest.raises(InputError, match=cause):
        prepare(save("rows.jsonl", f'{{"x": 1, "label": "a"}}\n\n{line}\n{{"x": 3}}\n'))


@pytest.mark.parametrize("name", ["reply_id", "reply"])
def test_long_ids_with_gaps_stay_exact(tmp_path, name):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {name: [None, *LONG_IDS[1:]], "x": np.arange(8) / 3, "label": LABELS}
    parquet.write_table(arrow.table(columns), tmp_path / "rows.parquet")
    dataset = prepare(tmp_path / "rows.parquet")
    assert dataset.origin.ids[name].tolist() == ["", *map(str, LONG_IDS[1:])]
    assert dataset.details["feature_columns"] == ["x"]


@pytest.mark.parametrize("dev", ["dev", "val", "Valid", "validation"])
def test_the_usual_names_of_splits_are_read(dev):
    frame = pd.DataFrame({"x": [1, 2, 4], "label": list("aba"), "part": ["Training", dev, "test"]})
    assert prepare(frame, split_column="part").split.tolist() == [POOL, DEV, TEST]


@pytest.mark.parametrize("nodes", [["0", "1", "2", "3"], ["ann", "#bo", "cy", "di"]])
@pytest.mark.parametrize(
    ("heading", "line", "weight"),
    [
        ("# Undirected graph\n# Nodes: 4, Edges: 2\n# FromNodeId\tToNodeId\n", "{}\t{}", 1),
        ("", "{} {}", 1),
        ("", "{},{}", 1),
        ("Friends;\n", "{};{}", 1),
        ("sep=;\n", "{};{}", 1),
        ("Who knows whom\n\n", "{},{}", 1),
        ("% sym unweighted\n", "{}  {} {{}}", 1),
        ("from,to\n", "{},{}", 1),
        ("My graph\n\nweight;SRC;DST\n", "0,5;{};{}", 0.5),
        ("node_1,node_2,weight\n", "{},{},2", 2),
        ("user,friend\n", "{},{}", 1),
        ("source target weight\n", "{} {} 2", 2),
        ("# source target weight\n", "{} {} 2", 2),
        ("source,target,from,to\n", "{},{},May,June", 1),
    ],
)
def test_headers_and_comments_do_not_change_an_edge_list(save, nodes, heading, line, weight):
    lines = [line.format(*nodes[:2]), line.format(*nodes[2:])]
    edges = save("edges.txt", heading + "\n".join(lines) + "\n")
    dataset = prepare(pd.DataFrame({"node": nodes, "label": LABELS[:4]}), edges=edges)
    expected = weight * np.kron(np.eye(2), [[0, 1], [1, 0]])
    np.testing.assert_array_equal(dataset.weights.toarray(), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0 1 5\n2 3 7\n", "edge_weight='column3'"),
        ("0 1 {'weight': 5}\n2 3 {'weight': 7}\n", "may be weights"),
        ("# a comment\n8 9\n0 1\n", "row 2: the source '8' is not a row"),
        ("0 1\n2\n", "row 2: the target '' is not a row"),
        ("user,item,time\n0,1,2\n", "must have the columns source and target"),
        ("# only a comment\n", "holds no edges"),
    ],
)
def test_an_unclear_edge_list_is_refused(save, content, cause):
    nodes = pd.DataFrame({"node": range(4), "label": LABELS[:4]})
    with pytest.raises(InputError, match=cause):
        prepare(nodes, edges=save("edges.txt", content))


@pytest.mark.parametrize("first", ["0.5", "5"])
def test_a_json_vector_of_whole_numbers_is_a_vector_too(tmp_path, first):
    path = tmp_path / "rows.jsonl"
    path.write_text(f'{{"v": [{first}, 1, 2, 3], "y": "a"}}\n{{"v": [0, 4, 5, 6], "y": "b"}}\n')
    rows = Labeller().prepare(read_table(path, "y")).rows
    assert rows.tolist() == [[float(first), 1, 2, 3], [0, 4, 5, 6]]

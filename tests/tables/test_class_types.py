"""Classes come back in the type that the user gave them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from measureprop import Labeller
from measureprop.storage import model_folder
from measureprop.tables import read_table

X, BLOB = make_blobs(120, 3, centers=2, random_state=0)
FRAME = pd.DataFrame(X).add_prefix("x")
IS_GIVEN = np.arange(120) < 40


def label(classes, dtype=object):
    truth = np.array(classes)[BLOB]
    return FRAME.assign(kind=pd.Series(truth, dtype=dtype).where(IS_GIVEN)), truth


def fit(*data):
    return Labeller("mp").fit(*data, supervised_baseline=False)


def assert_same(found, expected):
    assert_array_equal(found, expected, strict=True)


def test_a_frame_gives_the_answers_of_an_array():
    truth = 10 * BLOB + 5
    for rows in X, FRAME:
        labeller = fit(rows, np.where(IS_GIVEN, truth, -1))
        assert labeller.classes_.tolist() == [5, 15]
        assert_same(labeller.predict().labels, truth)


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [
        ([5, 15], "Int64"),
        ([5, 15], float),
        ([False, True], "boolean"),
        ([0.5, 1.5], float),
        (["15", "5"], object),
    ],
)
def test_the_type_survives_a_saved_model(tmp_path, classes, dtype):
    frame, truth = label(classes, dtype)
    fitted = fit(read_table(frame, "kind"))
    loaded = Labeller.load(fitted.save(tmp_path / "model"))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    from_csv = loaded.predict(read_table(tmp_path / "rows.csv"))
    for predictions in fitted.predict(), loaded.predict(FRAME), from_csv:
        assert_same(predictions.labels, truth)
        assert predictions.to_frame().prediction.tolist() == truth.tolist()
    assert_same(loaded.classes_, np.array(classes))
    assert fitted.predict().to_frame().given_label[:40].tolist() == truth[:40].tolist()
    assert loaded.score(read_table(frame, "kind"))["test_accuracy"] == 1


def test_the_labels_of_a_text_file_take_the_type_of_the_models_classes(tmp_path):
    frame, truth = label([5, 15])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    labeller = fit(read_table(frame, "kind"))
    found = labeller.predict(read_table(tmp_path / "rows.csv", "kind")).to_frame()
    assert found.given_label[:40].tolist() == truth[:40].tolist()


def test_a_version_4_model_with_typed_labels_gives_numbers(tmp_path, monkeypatch):
    """Such a model stored its classes as text, and a flag beside the columns."""
    encode, flag = model_folder.encode_row_encoder, {"has_typed_labels": True}
    monkeypatch.setattr(model_folder, "encode_row_encoder", lambda encoder: encode(encoder) | flag)
    frame, truth = label(["5", "15"])
    path = fit(read_table(frame, "kind")).save(tmp_path / "model")
    assert_same(Labeller.load(path).predict(FRAME).labels, truth.astype(int))


def test_the_numeric_classes_of_a_file_are_sorted_as_numbers(tmp_path):
    frame, truth = label([5, 15], "Int64")
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    labeller = Labeller().fit(read_table(tmp_path / "rows.jsonl", "kind"))
    assert labeller.classes_.tolist() == [5, 15] and labeller.score()["test_accuracy"] == 1
    assert_same(labeller.predict().labels, truth)
    assert_same(labeller.predict(FRAME).labels, truth)
    assert labeller.suspects(3).given_label.isin([5, 15]).all()


def test_parquet_gives_numbers_and_writes_the_same_files_as_csv(run, tmp_path):
    """This needs classes that sort alike as numbers and as text, since a CSV file holds text."""
    pytest.importorskip("pyarrow")
    frame, truth = label([15, 25], "Int64")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    outputs = []
    for name, expected in ("rows.csv", truth.astype(str)), ("rows.parquet", truth):
        table = ["dataset=table", f"dataset.path={tmp_path / name}", "dataset.label_column=kind"]
        model = tmp_path / "model"
        result, folder = run(
            *table, "method=mp", "dataset.probabilities=true", f"save_model={model}"
        )
        files = [(folder / file).read_text() for file in ("predictions.csv", "classes.csv")]
        outputs.append((result["data"] | {"title": None}, result["metrics"]["objective"], files))
        assert Labeller.load(model).predict(FRAME).labels.tolist() == expected.tolist()
    assert outputs[0] == outputs[1]

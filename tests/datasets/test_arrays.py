import numpy as np
import pytest
from sklearn.datasets import load_digits

from measureprop import InputError, Labeller
from measureprop.datasets.arrays import UserArrays
from tests.helpers import few_labels

ROWS = np.arange(8.0).reshape(4, 2)


@pytest.fixture
def load(tmp_path):
    def load(rows=ROWS, labels=(0, -1, 1, 1), **options):
        np.save(tmp_path / "X.npy", rows)
        np.save(tmp_path / "y.npy", labels)
        source = UserArrays(path=str(tmp_path / "X.npy"), labels=str(tmp_path / "y.npy"), **options)
        return Labeller().prepare(source)

    return load


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ([3, -1, 7, 7], {}, [3, 7]),
        ([[3.0], [np.nan], [7.0], [7.0]], {}, [3, 7]),
        (np.array([3, 255, 7, 7], np.uint8), {"unlabeled": 255}, [3, 7]),
        ([-1, 0, 1, 1], {"unlabeled": 0}, [-1, 1]),
        (["a", "", "é", "é"], {}, ["a", "é"]),
        (["a", "?", "b", "b"], {"unlabeled": "?"}, ["a", "b"]),
        ([b"a", b"-1", b"b", b"b"], {}, ["a", "b"]),
    ],
)
def test_labels_may_be_numbers_or_text_with_any_marker(load, labels, options, classes):
    dataset = load(labels=labels, **options)
    assert dataset.classes.tolist() == classes and dataset.labels.tolist() == [0, -1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": np.where(ROWS == 5, np.nan, ROWS)}, "row 2, column 1"),
        ({"rows": ROWS.ravel()}, "rows x features"),
        ({"rows": ROWS.astype(complex)}, "real numbers"),
        ({"labels": [0, 1]}, "each of 4 rows"),
        ({"labels": [0, 0.5, 1, 1]}, "0.5, but classes"),
        ({"labels": ["a", None, "b", "b"]}, "astype"),
    ],
)
def test_an_unusable_array_gives_a_clear_error(load, arguments, message):
    with pytest.raises(InputError, match=message):
        load(**arguments)


@pytest.mark.parametrize(
    ("length", "message"), [(0, "not a .npy file"), (20, "cut short"), (-8, "cut short")]
)
def test_a_truncated_file_gives_a_clear_error(load, tmp_path, length, message):
    load()
    (tmp_path / "X.npy").write_bytes((tmp_path / "X.npy").read_bytes()[:length])
    with pytest.raises(InputError, match=message):
        Labeller().prepare(UserArrays(path=str(tmp_path / "X.npy"), labels=str(tmp_path / "y.npy")))


def test_fitting_asks_for_the_file_of_labels():
    with pytest.raises(InputError, match=r"labels=.?y\.npy"):
        Labeller().fit(UserArrays(path="X.npy"))


@pytest.mark.parametrize(
    "stored", [lambda X: np.asfortranarray(X, np.float16), lambda X: X.astype(">i2")]
)
def test_arrays_are_labelled_from_disk_and_their_model_applied(run, load, tmp_path, stored):
    X, truth = load_digits(return_X_y=True)
    load(stored(X), few_labels(truth, 10))
    arrays, model = ["dataset=arrays", f"dataset.path={tmp_path / 'X.npy'}"], tmp_path / "model"
    options = (
        f"dataset.labels={tmp_path / 'y.npy'}",
        "memory_limit=1MB",
        f"save_model={model}",
        "suggest=3",
    )
    for result, _ in run(*arrays, *options), run(*arrays, f"load_model={model}"):
        with np.load(result["outputs"]["predictions"]) as output:
            assert np.mean(output["prediction"] == truth) > 0.9
            assert (
                output["reached"].all()
                and 0.1 < output["confidence"].min() <= output["confidence"].max() <= 1
            )

"""What a saved model reveals, and which folders it may be saved to."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from measureprop import InputError, Labeller
from measureprop.speech import read_corpus
from measureprop.tables import read_table
from tests.helpers import DATA

INPUTS = DATA / "v4" / "inputs"


def mentions(folder, text):
    encoded = [text.encode(), text.encode("utf-32-le")]  # as in JSON, and as in NumPy's strings
    return any(form in path.read_bytes() for path in folder.iterdir() for form in encoded)


@pytest.fixture
def save(tmp_path, caplog):
    """Saves a labeller, and returns the folder and what was logged."""

    def save(labeller):
        caplog.clear()
        with caplog.at_level("INFO", "measureprop"):
            return labeller.save(tmp_path / "model"), caplog.text

    return save


def test_a_table_model_names_no_file_and_no_id_and_says_what_it_holds(save, tmp_path):
    path = tmp_path / "secret_folder" / "secret_file.csv"
    path.parent.mkdir()
    table = pd.read_csv(INPUTS / "orders.csv")
    table.assign(id=[f"secret_{number}" for number in table.id]).to_csv(path, index=False)
    folder, log = save(Labeller("mp").fit(read_table(path, "kind")))
    assert mentions(folder, "invoice") and not mentions(folder, "secret")
    assert all(part in log for part in ("all training rows", "vocabulary", "the categories"))
    assert "dictionary" not in log


def test_a_speech_model_names_no_file_and_says_what_it_holds(save, tmp_path):
    root = tmp_path / "secret_corpus"
    for path in INPUTS.glob("train/*/*"):
        (root / f"secret_{path.parent.name}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / f"secret_{path.parent.name}" / f"secret_{path.name}")
    dictionary = shutil.copy(INPUTS / "words.dict", tmp_path / "secret.dict")
    folder, log = save(Labeller().fit(read_corpus(root, dictionary=dictionary, holdout=0)))
    assert mentions(folder, "mako") and not mentions(folder, "secret")
    assert "all training frames" in log and "dictionary" in log and "vocabulary" not in log


@pytest.mark.parametrize(
    ("method", "said"),
    [
        (RandomForestClassifier(3), None),
        (KNeighborsClassifier(), "may hold training rows"),
        ("bnsm", "the features of training rows"),
    ],
)
def test_rows_are_mentioned_only_where_a_model_may_hold_them(save, method, said):
    _, log = save(Labeller(method, calibrate=False).fit(read_table(INPUTS / "prices.csv", "kind")))
    assert "column names" in log and (said in log if said else "rows" not in log)


def test_an_earlier_model_loses_its_file_name_when_saved_again(save):
    earlier = DATA / "v4/models/texts"
    assert mentions(earlier, "orders.csv")
    assert not mentions(save(Labeller.load(earlier))[0], "orders")


@pytest.mark.parametrize("has_model", [False, True])
def test_hidden_files_neither_block_saving_nor_get_lost(tmp_path, has_model):
    folder, labeller = tmp_path / "model", Labeller.load(DATA / "v4/models/logistic")
    if has_model:
        labeller.save(folder)
    names = [".DS_Store", "Thumbs.db", "desktop.ini", "._model.classes.npy", ".git/HEAD"]
    (folder / ".git").mkdir(parents=True)
    for name in names:
        (folder / name).write_text(name)
    labeller.save(folder)
    assert [(folder / name).read_text() for name in names] == names
    assert np.array_equal(Labeller.load(folder).classes_, labeller.classes_)

    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds other files, such as notes\.txt"):
        labeller.save(folder)
    with pytest.raises(InputError, match="is a file"):
        labeller.save(folder / "notes.txt")

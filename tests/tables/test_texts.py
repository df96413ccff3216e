"""Tables with free text, on real questions to a bank."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from measureprop import InputError, Labeller
from measureprop.datasets.banking77 import QUESTIONS
from measureprop.features import texts
from measureprop.tables import TableEncoder, read_table


@pytest.fixture(scope="module")
def questions():
    """320 questions of eight intents."""
    every = pd.read_csv(QUESTIONS)
    return every[every.category.isin(every.category.unique()[::10])].reset_index(drop=True)


def keep_some_labels(frame, step=20, column="category"):
    return frame.assign(**{column: frame[column].where(frame.index % step == 0)})


def fit(frame, method=None, **options):
    table = read_table(frame, label_column="category", holdout=0, **options)
    return Labeller(method, calibrate=False).fit(table)


def accuracy(labeller, truth, new=None):
    return (labeller.predict(new).to_frame().prediction == truth.category).mean()


def to_han(text):
    """A character for each word, without spaces."""
    return "".join(chr(0x4E00 + int.from_bytes(w.encode()) % 9973) for w in text.lower().split())


def to_devanagari(text):
    vowels_and_consonants = [*range(0x93E, 0x944), *range(0x915, 0x929)]
    return text.lower().translate(
        dict(zip(b"aeiouybcdfghjklmnpqrstvwxz", vowels_and_consonants, strict=True))
    )


@pytest.mark.parametrize("script", [str, to_han, to_devanagari])
def test_two_labels_per_class_suffice_for_texts_in_any_script(questions, script):
    labeller = fit(keep_some_labels(questions.assign(text=questions.text.map(script))))
    assert labeller.dataset_.details["text_columns"] == ["text"]
    assert labeller.report_.findings["chosen"] == {"method": "mp_smoothed"}
    assert "too few to compare" in labeller.report_.notes[0]
    assert accuracy(labeller, questions) > (0.55 if script is to_han else 0.7)


@pytest.mark.parametrize("method", ["mp_smoothed", "smoothed", "auto"])
def test_a_saved_model_labels_new_texts(questions, tmp_path, method):
    old, new = questions[::2], questions[1::2]
    labeller = fit(keep_some_labels(old, 8), method)
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert accuracy(loaded, new, new[["text"]]) == accuracy(labeller, new, new[["text"]]) > 0.7
    odd = pd.DataFrame({"text": ["Where is my card?", "Где моя карта?", "?!"]})
    assert loaded.predict(odd).to_frame().reached.tolist() == [True, False, False]


def test_text_counts_beside_irrelevant_numbers(questions):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(questions), 3))).add_prefix("x")
    assert accuracy(fit(keep_some_labels(questions.join(noise), 8)), questions) > 0.8


def test_irrelevant_text_stays_out_of_the_graph(questions):
    wines = load_wine(as_frame=True).frame.rename(columns={"target": "category"})
    noted = wines.assign(note=questions.text.sample(len(wines), random_state=0).to_numpy())
    labeller = fit(keep_some_labels(noted, 6), "mp")
    assert labeller.report_.findings["irrelevant_columns"] == ["note"]
    assert accuracy(labeller, wines) == accuracy(fit(keep_some_labels(wines, 6), "mp"), wines)


def test_notes_on_the_labelled_rows_alone_are_not_features(questions):
    frame = keep_some_labels(questions, 8)
    frame["note"] = "this one is " + frame.category + " " + questions.text
    assert fit(frame, "mp").dataset_.details["text_columns"] == ["text"]


def test_short_texts_are_used_unless_they_name_the_nodes_of_a_graph(questions):
    short = questions.assign(text=questions.text.str.split().str[-3:].str.join(" "))

    def text_columns(frame, **options):
        table = read_table(frame, label_column="category", **options)
        return Labeller().prepare(table).details["text_columns"]

    assert text_columns(short) == ["text"]
    short["length"] = questions.text.str.len()
    assert text_columns(short) == ["text"]
    edges = pd.DataFrame({"source": [0], "target": [1]})
    assert text_columns(short, edges=edges) == []
    assert text_columns(short, edges=edges, text_columns="text") == ["text"]


@pytest.mark.parametrize(
    ("text", "cause"), [("", "empty"), ("The same words each time", "the same")]
)
@pytest.mark.parametrize("named", [None, ["text"]])
def test_empty_or_identical_texts_are_refused(questions, text, cause, named):
    frame = keep_some_labels(questions).assign(text=text, id=questions.index)
    with pytest.raises(InputError, match=f"'text' .*{cause}"):
        fit(frame, text_columns=named)


def test_the_encoder_names_each_feature(questions):
    frame = questions.assign(length=questions.text.str.len()).drop(columns="category")[:50]
    encoded = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert list(encoded)[:3] == ["length", "text[0]", "text[1]"]


@pytest.mark.slow
def test_a_sentence_encoder_is_cached_and_saved(questions, run, tmp_path, monkeypatch):
    library = pytest.importorskip("sentence_transformers")
    try:
        library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").save(
            f"{tmp_path}/own"
        )
    except OSError:
        pytest.skip("the model can't be downloaded")
    for model in ("all-MiniLM-L6-v2", f"{tmp_path}/own"):
        fit(keep_some_labels(questions[::2]), text_model=model).save(tmp_path / "model")
        new = questions[1::2]
        assert accuracy(Labeller.load(tmp_path / "model"), new, new[["text"]]) > 0.85

    keep_some_labels(questions).to_csv(tmp_path / "rows.csv", index=False)
    table = ["dataset=table", f"dataset.path={tmp_path}/rows.csv", "dataset.label_column=category"]
    first, _ = run(*table, f"dataset.text_model={model}")
    monkeypatch.delattr(texts.SentenceEncoder, "_load")
    assert run(*table, f"dataset.text_model={model}")[0]["data"] == first["data"]
    with pytest.raises(InputError, match="Can't load the encoder"):
        fit(questions, text_model=f"{tmp_path}/no/such/folder")

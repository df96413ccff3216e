"""TableEncoder as a scikit-learn transformer, and the sentence encoders behind it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from measureprop import InputError
from measureprop.features.loading import Context
from measureprop.features.pretrained import resolve_revision
from measureprop.features.texts import SentenceEncoder, encode_texts
from measureprop.runtime.cache import Cache
from measureprop.tables import TableEncoder

PREAMBLE = "thank you for writing to us today " * 45
LONG_TEXTS = np.array([PREAMBLE + "my card was stolen " * 30, PREAMBLE + "open an account " * 40])


@parametrize_with_checks([TableEncoder()])
def test_the_encoder_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_targets_of_a_regression_are_accepted():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    assert TableEncoder().fit_transform(frame, 3 * frame.a).shape == (40, 2)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model/pooling").mkdir(parents=True)
    for name in ("config.json", ".gitattributes", "pooling/config.json"):
        (tmp_path / "model" / name).write_text(name)
    return tmp_path / "model"


def revision_of(folder, stored=None):
    return resolve_revision(str(folder), stored, extra="text")


def test_a_revision_covers_every_file_but_hidden_ones(folder):
    before = revision_of(folder)
    (folder / ".cache").mkdir()
    for name in (".DS_Store", "pooling/._config.json", ".cache/lock", "Thumbs.db"):
        (folder / name).write_text("left by another program")
    assert revision_of(folder, before) == before
    (folder / "pooling/config.json").write_text("another pooling")
    assert revision_of(folder) != before
    with pytest.raises(InputError, match="not those of revision"):
        revision_of(folder, before)


def test_fit_transform_encodes_each_text_once(folder, monkeypatch):
    seen = []

    def encode(texts, **options):
        seen.extend(texts)
        return np.array([[1.0, 0.0] if "lost" in text else [0.0, 1.0] for text in texts])

    network = SimpleNamespace(encode=encode, max_seq_length=512)
    monkeypatch.setattr(SentenceEncoder, "_load", lambda self, context: network)
    texts = [f"my card {number} is {state}" for number in range(9) for state in ("lost", "new")]
    frame, encoder = pd.DataFrame({"text": texts + texts[:3]}), TableEncoder(text_model=str(folder))
    rows = encoder.fit_transform(frame)
    assert sorted(seen) == sorted(texts)
    np.testing.assert_array_equal(rows, encoder.transform(frame))


@pytest.mark.slow
def test_a_long_text_counts_whole_except_under_an_earlier_model(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    try:
        network = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    except OSError:
        pytest.skip("the model can't be downloaded")
    texts = np.array([*LONG_TEXTS.tolist(), "my card was stolen"], object)
    context, cut = Context(Cache(tmp_path)), network.encode(list(texts), normalize_embeddings=True)

    encoder = SentenceEncoder.from_name("all-MiniLM-L6-v2")
    rows = encode_texts(encoder, texts, context)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(rows[2], cut[2], atol=1e-5)
    assert rows[0] @ rows[2] > rows[1] @ rows[2] + 0.1

    earlier = replace(encoder, whole_text=False)
    np.testing.assert_allclose(encode_texts(earlier, texts, context), cut, atol=1e-5)

"""Encoding a column of texts, by TF-IDF or by a pretrained sentence encoder."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from measureprop.features.loading import Context
from measureprop.features.pretrained import exact_revision, loading
from measureprop.features.tfidf import Tfidf
from measureprop.runtime.devices import annotate_gpu_memory_errors
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import Writer, digest
from measureprop.utils.checks import import_extra

TFIDF_VERSION = 1  # part of the cache's keys
BATCH_TEXTS = 1024  # the number of texts that are encoded and cached together
# A piece of a long text fills at most this share of the encoder's token limit. The rest is room
# for a prompt, and for the extra tokens of a word that is cut in two.
MAX_PIECE_SHARE = 0.9


def _split_to_fit(network: Any, text: str) -> list[str]:
    """Split a text that exceeds the network's token limit into pieces of equal length."""
    limit = network.max_seq_length or np.inf
    if len(text.encode()) < MAX_PIECE_SHARE * limit:  # A token has at least one byte.
        return [text]
    tokenizer = network.tokenizer
    tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    if len(tokens) + tokenizer.num_special_tokens_to_add() <= limit:
        return [text]
    n_pieces = int(np.ceil(len(tokens) / (MAX_PIECE_SHARE * limit)))
    return [tokenizer.decode(piece.tolist()) for piece in np.array_split(tokens, n_pieces)]


@dataclass(frozen=True)
class SentenceEncoder:
    """A model of the sentence-transformers library. These names are part of a saved model."""

    model: str
    revision: str
    whole_text: bool  # If False, long texts are truncated.

    @classmethod
    def from_name(cls, model: str) -> Self:
        folder = Path(model).expanduser()
        if folder.is_dir():
            model = str(folder.resolve())
        elif "/" not in model:
            model = f"sentence-transformers/{model}"
        return cls(model, exact_revision(model, None, extra="text"), whole_text=True)

    def _load(self, context: Context) -> Any:
        library = import_extra("sentence_transformers", extra="text", purpose="A sentence encoder")
        import torch
        import transformers

        torch.set_num_threads(context.n_threads)
        transformers.logging.disable_progress_bar()
        with loading(self.model):
            return library.SentenceTransformer(
                self.model, revision=self.revision, device=context.device
            )

    def _embed(self, network: Any, texts: list[str]) -> np.ndarray:
        """Embed the texts. A text that is split gets the mean of its pieces' embeddings."""
        pieces = [_split_to_fit(network, text) if self.whole_text else [text] for text in texts]
        options = {"normalize_embeddings": True, "show_progress_bar": False}
        embedded = network.encode([piece for own in pieces for piece in own], **options)
        counts = np.array([len(own) for own in pieces])
        rows = np.add.reduceat(embedded, np.cumsum(counts) - counts)
        return np.where(counts[:, None] > 1, normalize(rows), rows)

    @annotate_gpu_memory_errors()
    def encode(self, texts: np.ndarray, context: Context) -> np.ndarray:
        """Return rows of unit length, or of zeros for an empty text."""
        network = cache(lambda: self._load(context))

        def batch(rows: slice) -> dict[str, np.ndarray]:
            return {"rows": self._embed(network(), texts[rows].tolist())}

        revision = exact_revision(self.model, self.revision, extra="text")
        key = [revision, self.whole_text, digest(texts.tolist())]
        entry = context.cache.get_by_rows("embeddings", key, len(texts), BATCH_TEXTS, batch)
        return entry.arrays["rows"] * (texts != "")[:, None]


def _fit_tfidf(texts: np.ndarray, context: Context) -> Tfidf:
    def build(writer: Writer) -> None:
        fitted = Tfidf.fit(texts)
        writer.save(weights=fitted.weights, components=fitted.components)
        writer.info["terms"] = fitted.terms

    entry = context.cache.get("tfidf", [TFIDF_VERSION, digest(texts.tolist())], build)
    return Tfidf(entry.info["terms"], **entry.arrays)


TextEncoder = Tfidf | SentenceEncoder


def _sort_distinct(texts: np.ndarray) -> np.ndarray:
    """Sort the distinct texts by length, so that batches need little padding."""
    return np.array(sorted(set(texts), key=lambda text: (len(text), text)), object)


def fit_text_encoder(texts: np.ndarray, context: Context, model: str | None) -> TextEncoder:
    """Return the sentence encoder that `model` names or, without one, fit TF-IDF on the texts."""
    with stage("features"):
        if model:
            return SentenceEncoder.from_name(model)
        return _fit_tfidf(_sort_distinct(texts), context)


def encode_texts(encoder: TextEncoder, texts: np.ndarray, context: Context) -> np.ndarray:
    """Return a row of features for each text. Each distinct text is encoded only once."""
    distinct = _sort_distinct(texts)
    rows = pd.Index(distinct).get_indexer(texts)
    with stage("features"):
        if isinstance(encoder, Tfidf):
            return encoder.encode(distinct)[rows]
        return encoder.encode(distinct, context)[rows]

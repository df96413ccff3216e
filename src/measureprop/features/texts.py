"""Encoding a column of texts, by TF-IDF or by a pretrained sentence encoder."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn
from sklearn.utils.extmath import randomized_svd

from measureprop.features.loading import Context
from measureprop.features.pretrained import explain_load_errors, resolve_revision
from measureprop.runtime.devices import annotate_gpu_memory_errors
from measureprop.runtime.progress import stage
from measureprop.runtime.storage import Writer, digest
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import import_extra

N_COMPONENTS = 256
MAX_TERMS = 30_000
SAMPLE_CHARACTERS = 2_000_000  # the size of the sample that the vocabulary and SVD are fitted on
MIN_SAMPLE_TEXTS = 3000  # The sample has at least this many texts, however long they are.
WORD_WEIGHT = 2.2  # multiplies the weights of whole words, which their n-grams would outnumber
WORD_MARK = "="  # a prefix that distinguishes a whole word from an n-gram
TFIDF_BLOCK_TEXTS = 10_000  # the number of texts whose terms are counted at once
TFIDF_VERSION = 1  # Part of a cache key. Raise it when a change gives another encoding.

BATCH_TEXTS = 1024  # the number of texts whose embeddings are computed and cached together
# A piece of a long text fills at most this share of the encoder's token limit. The rest is room
# for a prompt, and for the extra tokens of a word that is cut in two.
MAX_PIECE_SHARE = 0.9


@cache
def _map_character(character: str) -> str:
    """Keep the letters, marks and digits of any script. An emoji becomes a word."""
    category = unicodedata.category(character)
    return character if category[0] in "LMN" else f" {character} " if category == "So" else " "


def _tokenise(text: str) -> list[str]:
    return "".join(map(_map_character, unicodedata.normalize("NFKC", text).casefold())).split()


def _split_into_terms(word: str) -> list[str]:
    """Return the word and its character n-grams. East Asian scripts get shorter n-grams."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in word)
    text, sizes = (word, (1, 2, 3)) if is_wide else (f" {word} ", (3, 4, 5))
    return [WORD_MARK + word, *(text[i : i + n] for n in sizes for i in range(len(text) - n + 1))]


def _count_terms(texts: np.ndarray, terms: list[str] | None) -> tuple[sp.csr_array, np.ndarray]:
    """Count the terms in each text. Each distinct word is split into n-grams only once."""
    by_word = sklearn.feature_extraction.text.CountVectorizer(analyzer=_tokenise, dtype=np.float32)
    by_term = sklearn.feature_extraction.text.CountVectorizer(
        analyzer=_split_into_terms, dtype=np.float32, vocabulary=terms
    )
    words = by_word.fit_transform([*texts, "a"])[:-1]  # "a" avoids an empty vocabulary.
    counts = words @ by_term.fit_transform(by_word.get_feature_names_out())
    return sp.csr_array(counts), by_term.get_feature_names_out()


def _apply_weights(counts: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    counts.data = (1 + np.log(counts.data)) * weights[counts.indices]
    return sklearn.preprocessing.normalize(counts)


@dataclass(frozen=True)
class Tfidf:
    """Latent semantic analysis: the truncated SVD of TF-IDF over words and character n-grams."""

    terms: list[str]
    weights: np.ndarray  # of the terms
    components: np.ndarray  # of shape (n_terms, n_features)

    @classmethod
    def fit(cls, texts: np.ndarray) -> Self:
        """Fit on distinct texts. A term that occurs in only one text is dropped."""
        texts = np.random.default_rng(0).permutation(texts)
        n_fitting = np.searchsorted(np.cumsum(list(map(len, texts))), SAMPLE_CHARACTERS)
        counts, terms = _count_terms(texts[: max(int(n_fitting), MIN_SAMPLE_TEXTS)], None)
        n_texts = np.bincount(counts.indices, minlength=len(terms))
        kept = np.argsort(-n_texts, kind="stable")[:MAX_TERMS]
        kept = np.sort(kept[n_texts[kept] >= min(2, n_texts.max())])
        weights = (1 + np.log((1 + counts.shape[0]) / (1 + n_texts[kept]))).astype(np.float32)
        weights[[term.startswith(WORD_MARK) for term in terms[kept]]] *= WORD_WEIGHT
        tfidf = _apply_weights(counts[:, kept], weights)
        axes = randomized_svd(tfidf, min(N_COMPONENTS, *tfidf.shape), n_iter=3, random_state=0)[2]
        return cls(terms[kept].tolist(), weights, np.ascontiguousarray(axes.T, np.float16))

    def encode(self, texts: np.ndarray) -> np.ndarray:
        """Return rows of unit length, or of zeros for a text without any known term."""
        components = self.components.astype(np.float32)
        rows = []
        for block in row_blocks(len(texts), TFIDF_BLOCK_TEXTS):
            counts, _ = _count_terms(texts[block], self.terms)
            rows.append(_apply_weights(counts, self.weights) @ components)
        return sklearn.preprocessing.normalize(np.vstack(rows))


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
    """A model of the sentence-transformers library."""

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
        return cls(model, resolve_revision(model, None, extra="text"), whole_text=True)

    def _load(self, context: Context) -> Any:
        library = import_extra("sentence_transformers", extra="text", purpose="A sentence encoder")
        import torch
        import transformers

        torch.set_num_threads(context.n_threads)
        transformers.logging.disable_progress_bar()
        with explain_load_errors(self.model):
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
        return np.where(counts[:, None] > 1, sklearn.preprocessing.normalize(rows), rows)

    @annotate_gpu_memory_errors()
    def encode(self, texts: np.ndarray, context: Context) -> np.ndarray:
        """Return rows of unit length, or of zeros for an empty text."""
        network = cache(lambda: self._load(context))

        def batch(rows: slice) -> dict[str, np.ndarray]:
            return {"rows": self._embed(network(), texts[rows].tolist())}

        revision = resolve_revision(self.model, self.revision, extra="text")
        key = [revision, self.whole_text, digest(texts.tolist())]
        entry = context.cache.get_by_rows("embeddings", key, len(texts), BATCH_TEXTS, batch)
        return entry.arrays["rows"] * (texts != "")[:, None]


TextEncoder = Tfidf | SentenceEncoder


def _sort_distinct(texts: np.ndarray) -> np.ndarray:
    """Sort the distinct texts by length, so that batches need little padding."""
    return np.array(sorted(set(texts), key=lambda text: (len(text), text)), object)


def fit_text_encoder(texts: np.ndarray, context: Context, model: str | None) -> TextEncoder:
    """Return the sentence encoder that `model` names or, without one, fit TF-IDF on the texts."""
    with stage("features"):
        if model:
            return SentenceEncoder.from_name(model)
        distinct = _sort_distinct(texts)

        def build(writer: Writer) -> None:
            fitted = Tfidf.fit(distinct)
            writer.save(weights=fitted.weights, components=fitted.components)
            writer.info["terms"] = fitted.terms

        entry = context.cache.get("tfidf", [TFIDF_VERSION, digest(distinct.tolist())], build)
    return Tfidf(entry.info["terms"], **entry.arrays)


def encode_texts(encoder: TextEncoder, texts: np.ndarray, context: Context) -> np.ndarray:
    """Return a row of features for each text. Each distinct text is encoded only once."""
    distinct = _sort_distinct(texts)
    rows = pd.Index(distinct).get_indexer(texts)
    with stage("features"):
        if isinstance(encoder, Tfidf):
            return encoder.encode(distinct)[rows]
        return encoder.encode(distinct, context)[rows]

"""Latent semantic analysis: the truncated SVD of TF-IDF over words and character n-grams."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from measureprop.runtime.threads import row_blocks

N_COMPONENTS = 256
MAX_TERMS = 30_000
SAMPLE_CHARACTERS = 2_000_000  # the size of the sample that the vocabulary and SVD are fitted on
MIN_SAMPLE_TEXTS = 3000  # The sample has at least this many texts, however long they are.
WORD_WEIGHT = 2.2  # multiplies the weights of whole words, which their n-grams would outnumber
WORD_MARK = "="  # a prefix that distinguishes a whole word from an n-gram
BLOCK_TEXTS = 10_000


@cache
def _map_character(character: str) -> str:
    """Keep the letters, marks and digits of any script. An emoji becomes a word."""
    category = unicodedata.category(character)
    return character if category[0] in "LMN" else f" {character} " if category == "So" else " "


def _tokenise(text: str) -> list[str]:
    return "".join(map(_map_character, unicodedata.normalize("NFKC", text).casefold())).split()


def _split_into_terms(word: str) -> list[str]:
    """Return the word and its character n-grams. A wide character is a syllable or a word."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in word)
    text, sizes = (word, (1, 2, 3)) if is_wide else (f" {word} ", (3, 4, 5))
    return [WORD_MARK + word, *(text[i : i + n] for n in sizes for i in range(len(text) - n + 1))]


def _count_terms(texts: np.ndarray, terms: list[str] | None) -> tuple[sp.csr_array, np.ndarray]:
    """Count the terms in each text. Each distinct word is split into n-grams only once."""
    by_word = CountVectorizer(analyzer=_tokenise, dtype=np.float32)
    by_term = CountVectorizer(analyzer=_split_into_terms, dtype=np.float32, vocabulary=terms)
    words = by_word.fit_transform([*texts, "a"])[:-1]  # "a" avoids an empty vocabulary.
    counts = words @ by_term.fit_transform(by_word.get_feature_names_out())
    return sp.csr_array(counts), by_term.get_feature_names_out()


def _apply_weights(counts: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    counts.data = (1 + np.log(counts.data)) * weights[counts.indices]
    return normalize(counts)


@dataclass(frozen=True)
class Tfidf:
    """A fitted encoding of texts. These names are part of a saved model's format."""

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
        blocks = (texts[block] for block in row_blocks(len(texts), BLOCK_TEXTS))
        tfidf = (
            _apply_weights(_count_terms(block, self.terms)[0], self.weights) for block in blocks
        )
        return normalize(np.vstack([block @ components for block in tfidf]))

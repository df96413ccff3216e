"""Texts as the principal directions of their TF-IDF, which is latent semantic analysis."""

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
SAMPLE_CHARACTERS = 2_000_000  # The terms and the directions are learnt from so much text,
MIN_SAMPLE = 3000  # or from so many texts if that is more.
WORD_WEIGHT = 2.2  # A text has many n-grams for each word, which would drown the words.
WORD_MARK = "="  # It tells a whole word from an n-gram, as no word holds it.
BLOCK_TEXTS = 10_000


@cache
def _spaced(character: str) -> str:
    """Keep the letters, marks and digits of any script. An emoji becomes a word."""
    category = unicodedata.category(character)
    return character if category[0] in "LMN" else f" {character} " if category == "So" else " "


def _words(text: str) -> list[str]:
    return "".join(map(_spaced, unicodedata.normalize("NFKC", text).casefold())).split()


def _terms(word: str) -> list[str]:
    """Return the word and its character n-grams. A wide character is a syllable or a word."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in word)
    text, sizes = (word, (1, 2, 3)) if is_wide else (f" {word} ", (3, 4, 5))
    return [WORD_MARK + word, *(text[i : i + n] for n in sizes for i in range(len(text) - n + 1))]


def _counts(texts: np.ndarray, terms: list[str] | None) -> tuple[sp.csr_array, np.ndarray]:
    """Count the terms in each text. Each distinct word is taken apart only once."""
    by_word = CountVectorizer(analyzer=_words, dtype=np.float32)
    by_term = CountVectorizer(analyzer=_terms, dtype=np.float32, vocabulary=terms)
    words = by_word.fit_transform([*texts, "a"])[:-1]  # scikit-learn refuses to find no word.
    counts = words @ by_term.fit_transform(by_word.get_feature_names_out())
    return sp.csr_array(counts), by_term.get_feature_names_out()


def _weighted(counts: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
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
        """Learn from distinct texts. A term that only one of them has can't join any two."""
        texts = np.random.default_rng(0).permutation(texts)
        n_fitting = np.searchsorted(np.cumsum(list(map(len, texts))), SAMPLE_CHARACTERS)
        counts, terms = _counts(texts[: max(int(n_fitting), MIN_SAMPLE)], None)
        n_texts = np.bincount(counts.indices, minlength=len(terms))
        kept = np.argsort(-n_texts, kind="stable")[:MAX_TERMS]
        kept = np.sort(kept[n_texts[kept] >= min(2, n_texts.max())])
        weights = (1 + np.log((1 + counts.shape[0]) / (1 + n_texts[kept]))).astype(np.float32)
        weights[[term.startswith(WORD_MARK) for term in terms[kept]]] *= WORD_WEIGHT
        tfidf = _weighted(counts[:, kept], weights)
        axes = randomized_svd(tfidf, min(N_COMPONENTS, *tfidf.shape), n_iter=3, random_state=0)[2]
        return cls(terms[kept].tolist(), weights, np.ascontiguousarray(axes.T, np.float16))

    def encode(self, texts: np.ndarray) -> np.ndarray:
        """Return rows of unit length, or of zeros for a text without any known term."""
        components = self.components.astype(np.float32)
        blocks = (texts[block] for block in row_blocks(len(texts), BLOCK_TEXTS))
        tfidf = (_weighted(_counts(block, self.terms)[0], self.weights) for block in blocks)
        return normalize(np.vstack([block @ components for block in tfidf]))

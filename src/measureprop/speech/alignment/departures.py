"""A model of pronunciation variation: how the labelled phones depart from the dictionary's.

A log-linear model gives the probability of each outcome of a dictionary phone: it is kept, replaced
by another phone, or deleted. The prior favours acoustically close substitutes, and the weights of
the phone's context are learnt from the labels.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse as sp
from scipy.special import log_softmax

from measureprop.hmm.lattice import EPSILON, Lattice
from measureprop.runtime.threads import compiled, limit_threads
from measureprop.speech.alignment.lexicon import PAUSE_COST, Lexicon
from measureprop.speech.formats.phones import VOWEL
from measureprop.speech.formats.words import normalise_word

# When the dictionary's phones are paired with the labelled ones, a phone without a partner costs
# 0.8. A pair costs its acoustic distance, plus 0.1 for each frame that lies between the two.
GAP_COST, COST_PER_FRAME_APART = 0.8, 0.1
# These are the prior means of three weights: for keeping a phone, for a substitute's acoustic
# distance, and for a deletion. The L2 penalty applies to the differences from them.
PRIOR_WEIGHTS = np.array([2.0, -5.0, -3.0])
# The feature for the phone's identity has this value instead of 1, which divides its penalty by 3.
PHONE_FEATURE_VALUE = np.sqrt(3)
# If the labels show fewer than 20 departures, or under 5% of the phones depart, the model would
# introduce more errors than it corrects, so none is fitted.
MIN_DEPARTURES, MIN_DEPARTED_SHARE = 20, 0.05
N_ITERATIONS = 30  # of L-BFGS
MAX_OUTCOMES = 8  # The lattice holds the 8 likeliest phones in place of each dictionary phone.
MIN_LOG_PROBABILITY = -7.0  # Less likely outcomes are pruned from the lattice.


class Canonical(NamedTuple):
    """The dictionary's phones for a stretch of speech, without the pauses between its words."""

    codes: np.ndarray
    words: np.ndarray  # the index in `text` of each phone's word, ascending
    text: list[str]


class Examples(NamedTuple):
    """Training examples: dictionary phones, their contexts, and the phones that were labelled."""

    codes: np.ndarray
    contexts: np.ndarray
    outcomes: np.ndarray  # a phone's code, or -1 for a deletion


def describe_contexts(canonical: Canonical, lexicon: Lexicon) -> np.ndarray:
    """Return a row of integer keys for each phone, one for each template of binary features.

    A key packs the template's number and its two values. Saved models store these keys.
    """
    codes, words = canonical.codes.astype(np.int64), canonical.words
    # Phones and their vowel flags count from 1 here, so that 0 is the edge of the stretch.
    phones, vowels = np.zeros((2, len(codes) + 2), np.int64)
    phones[1:-1], vowels[1:-1] = codes + 1, (lexicon.broad_classes[codes] == VOWEL) + 1
    phone, is_vowel = phones[1:-1], vowels[1:-1]
    around = 3 * vowels[:-2] + vowels[2:]  # whether each neighbour is a vowel, or is missing
    is_edge = np.diff(words, prepend=-1, append=-1) != 0
    position = 2 * is_edge[:-1] + is_edge[1:]  # whether the phone starts its word, and ends it
    hashes = np.array([zlib.crc32(normalise_word(word).encode()) for word in canonical.text])
    zeros = np.zeros_like(phone)
    pairs = [
        (phone, zeros),
        (zeros, zeros),
        (phone, phones[:-2]),
        (phone, phones[2:]),
        (phone, hashes[words]),
        (phone, around),
        (phone, position),
        (is_vowel, around),
        (is_vowel, position),
        (zeros, phone == phones[2:]),
    ]
    first, second = np.array(pairs).transpose(1, 2, 0)
    return np.arange(len(pairs)) << 56 | first << 32 | second


@compiled
def _pair_by_edit_distance(costs: np.ndarray) -> np.ndarray:
    """Return the column that each row is paired with, or -1, given the costs of all pairs."""
    n_rows, n_columns = costs.shape
    # This is what the best pairing of two prefixes saves, compared with leaving all unpaired.
    saved = np.zeros((n_rows + 1, n_columns + 1))
    for i in range(n_rows):
        for j in range(n_columns):
            paired = saved[i, j] + 2 * GAP_COST - costs[i, j]
            saved[i + 1, j + 1] = max(paired, saved[i, j + 1], saved[i + 1, j])
    partners, i, j = np.full(n_rows, -1), n_rows, n_columns
    while i and j:
        if saved[i, j] == saved[i - 1, j]:
            i -= 1
        elif saved[i, j] == saved[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            partners[i] = j
    return partners


def find_outcomes(written: np.ndarray, said: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the labelled phone that is paired with each dictionary phone, or -1 for a deletion.

    `written` holds the dictionary's phones, and `said` the labelled ones. Each row has a phone's
    code, its first frame, and the frame after its last.
    """
    apart = np.maximum(written[:, 1, None] - said[:, 2], said[:, 1] - written[:, 2, None])
    costs = distances[written[:, 0, None], said[:, 0]] + COST_PER_FRAME_APART * np.maximum(apart, 0)
    return np.append(said[:, 0], -1)[_pair_by_edit_distance(costs)]


def _encode_contexts(contexts: np.ndarray, keys: np.ndarray) -> sp.csr_array:
    """Return the design matrix, with a column for each of the sorted `keys`."""
    columns = np.minimum(keys.searchsorted(contexts), len(keys) - 1)
    values = (keys[columns] == contexts).astype(float)
    values[:, 0] *= PHONE_FEATURE_VALUE
    starts = np.arange(len(contexts) + 1) * contexts.shape[1]
    return sp.csr_array((values.ravel(), columns.ravel(), starts), (len(contexts), len(keys)))


@dataclass(frozen=True)
class Departures:
    """The fitted log-linear model. Its outcomes are all phones, followed by a deletion."""

    logits: np.ndarray  # of each phone's outcomes without context; -inf forbids an outcome
    keys: np.ndarray  # the keys of the features that occurred in training, sorted
    weights: np.ndarray  # each feature's weight for each outcome, and then for keeping the phone

    @classmethod
    def fit(
        cls, examples: Examples, distances: np.ndarray, can_change: np.ndarray
    ) -> "Departures | None":
        """Fit by penalised maximum likelihood, or return None if the labels hardly depart.

        Only the phones in the mask `can_change` are ever replaced or deleted, or replace another.
        """
        n_phones = len(distances)
        is_kept = np.eye(n_phones, n_phones + 1, dtype=bool)
        is_allowed = is_kept | np.outer(can_change, np.append(can_change, True))
        is_usable = can_change[examples.codes] & is_allowed[examples.codes, examples.outcomes]
        codes, contexts, outcomes = (column[is_usable] for column in examples)
        if np.sum(outcomes != codes) < max(MIN_DEPARTURES, MIN_DEPARTED_SHARE * len(codes)):
            return None
        keys, rows = np.unique(contexts), np.arange(len(codes))
        design = _encode_contexts(contexts, keys)
        # These three tables are the features that `PRIOR_WEIGHTS` multiply.
        tables = np.zeros((len(PRIOR_WEIGHTS), *is_kept.shape))
        tables[0], tables[1, :, :-1], tables[2, :, -1] = is_kept, distances, 1

        def build(parameters: np.ndarray) -> "Departures":
            shifts, weights = np.split(parameters, [len(tables)])
            logits = np.where(is_allowed, np.tensordot(PRIOR_WEIGHTS + shifts, tables, 1), -np.inf)
            return cls(logits, keys, weights.reshape(len(keys), -1))

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            log_probabilities = build(parameters)._predict(codes, design)
            errors = np.exp(log_probabilities)
            errors[rows, outcomes] -= 1
            table_gradient = np.tensordot(tables[:, codes], errors, 2)
            weight_gradient = design.T @ np.column_stack([errors, errors[rows, codes]])
            loss = parameters @ parameters / 2 - log_probabilities[rows, outcomes].sum()
            return loss, np.append(table_gradient, weight_gradient) + parameters

        start = np.zeros(len(tables) + len(keys) * (n_phones + 2))
        options = {"maxiter": N_ITERATIONS, "maxcor": 4}
        with limit_threads(1):
            return build(
                scipy.optimize.minimize(
                    compute_loss, start, jac=True, method="L-BFGS-B", options=options
                ).x
            )

    def _predict(self, codes: np.ndarray, design: sp.csr_array) -> np.ndarray:
        scores = design @ self.weights
        logits = self.logits[codes] + scores[:, :-1]
        logits[np.arange(len(codes)), codes] += scores[:, -1]
        return log_softmax(logits, axis=1)

    def _list_outcomes(self, canonical: Canonical, lexicon: Lexicon) -> np.ndarray:
        """Return each phone's log probabilities of the lexicon's phones, and last of a deletion."""
        codes, words, n_known = canonical.codes, canonical.words, len(self.logits)
        # A geminate (a doubled phone within a word) never changes, nor does an unmodelled phone.
        is_doubled = (np.diff(codes) == 0) & (np.diff(words) == 0)
        is_fixed = np.append(is_doubled, False) | np.append(False, is_doubled) | (codes >= n_known)
        contexts = describe_contexts(canonical, lexicon)[~is_fixed]
        table = np.full((len(codes), lexicon.filler + 1), -np.inf)
        table[is_fixed, codes[is_fixed]] = 0
        known = self._predict(codes[~is_fixed], _encode_contexts(contexts, self.keys))
        table[~is_fixed, :n_known], table[~is_fixed, -1] = known[:, :-1], known[:, -1]
        # No word may vanish, so the least likely deletion in each word is forbidden.
        by_word = np.lexsort((table[:, -1], words))
        table[by_word[np.diff(words, prepend=-1) != 0], -1] = -np.inf
        return table

    def build_lattice(self, canonical: Canonical, lexicon: Lexicon, has_pauses: bool) -> Lattice:
        """Chain each phone's likeliest outcomes, with optional pauses around the words."""
        table, n_phones = self._list_outcomes(canonical, lexicon), len(canonical.codes)
        likeliest = np.argsort(-table[:, :-1], axis=1, kind="stable")[:, :MAX_OUTCOMES]
        # Each row is a set of parallel arcs, and its last is an epsilon arc. Odd rows hold the
        # outcomes of a phone, and even rows the optional pause between two phones.
        phones = np.full((2 * n_phones + 1, likeliest.shape[1] + 1), EPSILON)
        weights, words = np.full(phones.shape, -np.inf), np.full(len(phones), -1)
        phones[1::2, :-1], words[1::2] = likeliest, canonical.words
        weights[1::2] = np.column_stack([np.take_along_axis(table, likeliest, 1), table[:, -1]])
        gaps = 2 * np.flatnonzero(np.diff(canonical.words, prepend=-1, append=-1) * has_pauses)
        phones[gaps, 0], weights[gaps, -1], weights[gaps, 0] = lexicon.pause, 0, -PAUSE_COST
        weights[[*gaps[:1], *gaps[-1:]], 0] = 0
        is_tried = weights > MIN_LOG_PROBABILITY
        is_tried[1::2, 0] = True
        rows = np.nonzero(is_tried)[0]
        sources = np.unique(rows, return_inverse=True)[1]  # A gap without a pause needs no node.
        arcs = np.array([sources, sources + 1, phones[is_tried], words[rows]], np.int32)
        return Lattice(arcs[0], arcs[1], arcs[2], weights[is_tried], arcs[3])

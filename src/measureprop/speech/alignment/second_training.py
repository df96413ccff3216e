"""Fitting the second search's probe and its departures, once the Gaussians are trained."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from measureprop.core.sequences import find_runs
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.alignment.departures import (
    Departures,
    Examples,
    describe_contexts,
    find_outcomes,
)
from measureprop.speech.alignment.folded_probe import FoldedProbe, assign_labelled_states
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.second_search import SecondSearch
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.recording import Recording

# The probe weights a labelled frame as 5 aligned ones, or as 30 if G2P guessed all pronunciations.
LABEL_WEIGHT, LABEL_WEIGHT_WITH_G2P = 5.0, 30.0
# Departures are learnt only from whole recordings, or from runs of labels of at least 1 s. Lone
# labels are likely to be corrections, which would suggest that the dictionary is always wrong.
MIN_LABELLED_RUN = 100  # in frames
# A stretch is skipped unless the labels match over 40% of its dictionary phones. Otherwise its text
# is probably wrong.
MIN_KEPT_SHARE = 0.4
MAX_EXAMPLES = 10_000  # Departures are learnt from at most 10,000 labelled phones.
# A phone with under 50 frames in the corpus is modelled too poorly to take part in departures.
MIN_PHONE_FRAMES = 50


def _measure_distances(gaussians: Gaussians) -> np.ndarray:
    """Return the Mahalanobis distances between the phones' middle states, over their median."""
    means = gaussians.means[1::N_STATES] / np.sqrt(gaussians.variances.mean(axis=0))
    distances = scipy.spatial.distance.cdist(means, means)
    return distances / (np.median(distances) or 1.0)


def _mark_pauses(lexicon: Lexicon) -> np.ndarray:
    is_pause = np.array([bool(PAUSE_NAME.fullmatch(phone)) for phone in lexicon.phones])
    is_pause[lexicon.pause] = True
    return is_pause


def _mark_usable_frames(recording: Recording, lexicon: Lexicon) -> np.ndarray:
    """Return a mask of the frames whose labels may be used to learn departures."""
    is_usable = assign_labelled_states(recording, lexicon) >= 0
    for run in find_runs(np.ones_like(is_usable), is_usable.copy()):
        is_usable[run] = run.stop - run.start >= min(MIN_LABELLED_RUN, 0.9 * len(is_usable))
    return is_usable & ~recording.mark_overlaps()


def _collect_examples(
    recording: Recording, aligner: Aligner, distances: np.ndarray
) -> list[Examples]:
    """Align a labelled recording's text, and pair the dictionary's phones with its labels."""
    lexicon, examples = aligner.lexicon, list[Examples]()
    is_usable = _mark_usable_frames(recording, lexicon)
    if not is_usable.any() or doubts.is_too_long(recording, lexicon):
        return examples
    codes = [lexicon.codes[segment.label] for segment in recording.given]
    spans = recording.centres.searchsorted([segment[:2] for segment in recording.given])
    said = np.column_stack([codes, spans])[~_mark_pauses(lexicon)[codes]]
    search, middles = aligner.build_search(recording), said[:, 1:].mean(axis=1)
    for first in (path for path in search.paths if is_usable[path.piece.frames].any()):
        refined, offset = aligner.second_search.refine(search, first), first.piece.frames.start
        for stretch in refined.find_stretches():
            canonical, spans = refined.list_phones(stretch)
            written = np.column_stack([canonical.codes, offset + spans])
            near = slice(*middles.searchsorted([offset + stretch.start, offset + stretch.stop]))
            outcomes = find_outcomes(written, said[near], distances)
            used = is_usable[written[:, 1:].sum(axis=1) // 2]
            if np.sum((outcomes == canonical.codes)[used]) > MIN_KEPT_SHARE * used.sum():
                contexts = describe_contexts(canonical, lexicon)
                examples.append(Examples(canonical.codes[used], contexts[used], outcomes[used]))
    return examples


def _fit_departures(
    aligner: Aligner, corpus: list[Recording], states: Mapping[str, np.ndarray], n_threads: int
) -> Departures | None:
    lexicon, distances = aligner.lexicon, _measure_distances(aligner.gaussians)
    labelled = [recording for recording in corpus if recording.given and recording.pieces]
    sample = labelled[:: sum(len(recording.given) for recording in labelled) // MAX_EXAMPLES + 1]
    found = map_in_parallel(lambda r: _collect_examples(r, aligner, distances), sample, n_threads)
    parts = [part for examples in found for part in examples]
    if not parts:
        return None
    step = sum(len(part.codes) for part in parts) // MAX_EXAMPLES + 1
    examples = Examples(*(np.concatenate(column)[::step] for column in zip(*parts, strict=True)))
    labels = (assign_labelled_states(recording, lexicon) for recording in corpus if recording.given)
    used = np.concatenate([*labels, *states.values()])
    n_frames = np.bincount(used[used >= 0] // N_STATES, minlength=lexicon.filler)[: lexicon.filler]
    can_change = (n_frames >= MIN_PHONE_FRAMES) & ~_mark_pauses(lexicon)
    return Departures.fit(examples, distances, can_change)


def fit_second_search(
    aligner: Aligner,
    corpus: list[Recording],
    states: Mapping[str, np.ndarray],
    n_threads: int,
    is_canonical: bool,
) -> SecondSearch:
    """Fit on the recordings' `given` labels, and on the aligned `states`, keyed by their names.

    With `is_canonical`, no departures are learnt.
    """
    lexicon, second = aligner.lexicon, SecondSearch()
    if corpus[0].phone_features is not None:
        weight = LABEL_WEIGHT_WITH_G2P if lexicon.g2p else LABEL_WEIGHT
        probe = FoldedProbe.fit(corpus, states, lexicon, "phone_features", weight, n_threads)
        second = SecondSearch(probe)
    if is_canonical or lexicon.table or not lexicon.dictionary:
        return second
    departures = _fit_departures(replace(aligner, second_search=second), corpus, states, n_threads)
    return replace(second, departures=departures)

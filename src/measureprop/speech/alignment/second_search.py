"""The second Viterbi search, which adds a linear probe and departures from the dictionary.

The first search decides which words were spoken, where the filler (the garbage model) lies, and
what is in doubt. The second keeps all of that, and chooses only the phones and the pauses again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from measureprop.core.sequences import find_runs
from measureprop.hmm.lattice import N_STATES, Lattice, viterbi
from measureprop.speech.alignment.departures import Canonical, Departures
from measureprop.speech.alignment.folded_probe import FoldedProbe
from measureprop.speech.alignment.paths import (
    FILLER_DEFICIT,
    MAX_CELLS,
    RecordingSearch,
    ViterbiPath,
)

MIN_PAUSE_TO_CUT = 30  # A piece is split at pauses of 30 frames, as short stretches search faster.


class Scales(NamedTuple):
    """The acoustic scales, which weight each model's log likelihoods against the arcs' weights."""

    probe: float
    cepstra: float


VARIANT_SCALES = Scales(0.1, 0.05)  # for choosing among a word's pronunciations
# Departures need lower scales. Otherwise any slight acoustic difference would replace a phone.
DEPARTURE_SCALES = Scales(0.02, 0.02)
DEPARTURE_SCALE_WITHOUT_PROBE = 0.07
# A phone's confidence is computed from its misfit. That is the weighted sum of the square roots of
# three losses: its mean deficit (negative goodness of pronunciation) under the Gaussians, the same
# under the probe, and its negative log probability under the model of departures.
MISFIT_WEIGHTS = np.array([1.0, 2.0, 5.0])


class Phones(NamedTuple):
    """The aligned phones of one piece."""

    codes: np.ndarray
    words: np.ndarray  # the index of each phone's word in the piece, or -1
    onsets: np.ndarray  # the inner boundaries, in frames from the piece's start
    misfits: np.ndarray  # Each phone's confidence falls as this rises.


@dataclass(frozen=True)
class PiecePath:
    """A piece's frame scores and its best path so far, which the methods update in place."""

    search: RecordingSearch
    path: ViterbiPath
    emissions: np.ndarray
    probe_scores: np.ndarray | None  # with the columns of `emissions`; None without a probe
    costs: np.ndarray  # each frame's negative log probability of its phone, under the departures

    def find_stretches(self) -> Iterator[slice]:
        """Yield the runs of frames that hold words, between the fillers and the longer pauses."""
        codes, lexicon = self.path.states // N_STATES, self.search.lexicon
        continues_run = np.ones(len(codes), bool)
        for pause in find_runs(continues_run, (codes == lexicon.pause) & (self.path.words < 0)):
            middle = (pause.start + pause.stop) // 2
            continues_run[middle] = pause.stop - pause.start < MIN_PAUSE_TO_CUT
        runs = find_runs(continues_run, codes != lexicon.filler)
        return (frames for frames in runs if (self.path.words[frames] >= 0).any())

    def list_phones(self, frames: slice) -> tuple[Canonical, np.ndarray]:
        """Return the phones of a stretch's words, and the half-open range of frames of each."""
        starts = frames.start + np.flatnonzero(self.path.is_onset[frames])
        spans = np.column_stack([starts, np.append(starts[1:], frames.stop)])
        spans = spans[self.path.words[starts] >= 0]
        spoken, words = np.unique(self.path.words[spans[:, 0]], return_inverse=True)
        text = [self.path.piece.words[word] for word in spoken]
        return Canonical(self.path.states[spans[:, 0]] // N_STATES, words, text), spans

    def _search_again(self, frames: slice, lattice: Lattice, scales: Scales) -> np.ndarray | float:
        """Overwrite a stretch with the best path through a lattice, unless that loses a word.

        Returns the negative log weight of each frame's arc. If the path would lose a word, or the
        search would be too large, it returns 0 and leaves the stretch as it was.
        """
        if (frames.stop - frames.start) * len(lattice.phone) > MAX_CELLS:
            return 0.0
        scores = np.float32(scales.cepstra) * self.emissions[frames]
        if self.probe_scores is not None:
            scores += np.float32(scales.probe) * self.probe_scores[frames]
        arcs, states = viterbi(lattice, scores, self.search.self_loop, False)
        path, words = self.path, lattice.word[arcs]
        spoken = np.unique(path.words[frames][path.words[frames] >= 0])
        if len(np.unique(words[words >= 0])) < len(spoken):
            return 0.0
        path.states[frames], path.words[frames] = states, np.append(spoken, -1)[words]
        path.is_onset[frames] = np.diff(arcs, prepend=-1) != 0
        return -lattice.log_weight[arcs]

    def choose_variants(self, frames: slice) -> None:
        """Choose again among the pronunciations of a stretch's words, if there is a probe."""
        if self.probe_scores is not None:
            piece = self.path.piece._replace(words=self.list_phones(frames)[0].text)
            lattice = self.search.lexicon.lattice(piece, skip_cost=np.inf)
            self._search_again(frames, lattice, VARIANT_SCALES)

    def apply_departures(self, frames: slice, departures: Departures) -> None:
        """Search a stretch again, in a lattice in which each phone may be replaced or deleted."""
        canonical, has_pauses = self.list_phones(frames)[0], not self.path.piece.is_exact
        lattice = departures.build_lattice(canonical, self.search.lexicon, has_pauses)
        has_probe = self.probe_scores is not None
        scales = DEPARTURE_SCALES if has_probe else Scales(0, DEPARTURE_SCALE_WITHOUT_PROBE)
        self.costs[frames] = self._search_again(frames, lattice, scales)

    def _spread_evenly(self) -> Phones:
        """Divide the piece evenly among its phones, for when it is too short for any path."""
        lexicon, piece = self.search.lexicon, self.path.piece
        spoken = enumerate(map(lexicon.likeliest_phones, piece.words))
        pairs = [(phone, word) for word, phones in spoken for phone in phones]
        phones, words = np.array(pairs or [(lexicon.pause, -1)]).T
        onsets = np.linspace(0, piece.n_frames, len(words) + 1)[1:-1]
        return Phones(phones, words, onsets, np.full(len(words), np.sqrt(FILLER_DEFICIT)))

    def locate_phones(self) -> Phones:
        """Return the path's phones. Without a path, the text's phones share the piece evenly."""
        path, codes = self.path, self.path.states // N_STATES
        if not len(codes):
            return self._spread_evenly()
        is_pause = codes == self.search.lexicon.pause
        # Consecutive pauses are merged into one.
        starts = np.flatnonzero(path.is_onset & ~(is_pause & np.append(False, is_pause[:-1])))
        on_path = np.arange(len(codes)), path.states
        of_probe = np.zeros(len(codes)) if self.probe_scores is None else self.probe_scores[on_path]
        losses = np.column_stack([-self.emissions[on_path], -of_probe, self.costs * ~is_pause])
        means = np.add.reduceat(losses, starts) / np.diff(starts, append=len(codes))[:, None]
        misfits = np.sqrt(np.maximum(means, 0)) @ MISFIT_WEIGHTS
        return Phones(codes[starts], path.words[starts], starts[1:], misfits)


@dataclass(frozen=True)
class SecondSearch:
    """The models of the second search. With neither, it returns the first search's path."""

    probe: FoldedProbe | None = None
    departures: Departures | None = None

    def without_folds(self) -> Self:
        return replace(self, probe=self.probe and self.probe.without_folds())

    def refine(self, search: RecordingSearch, first: ViterbiPath) -> PiecePath:
        """Search a piece again. The `first` path is left as it is."""
        frames, probe_scores = first.piece.frames, None
        if self.probe:
            probe_scores = search.to_emissions(self.probe.scores(search.recording, frames), frames)
        path = first._replace(
            states=first.states.copy(), words=first.words.copy(), is_onset=first.is_onset.copy()
        )
        costs = np.zeros(len(path.states))
        refined = PiecePath(search, path, search.emissions(frames), probe_scores, costs)
        for stretch in refined.find_stretches() if len(path.states) else ():
            refined.choose_variants(stretch)
            if self.departures and not search.lexicon.is_phonetic:
                refined.apply_departures(stretch, self.departures)
        return refined

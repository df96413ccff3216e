"""A cross-fitted linear probe, which scores the frames of its training corpus out of fold.

A probe has enough parameters to memorise the mistakes of the alignment that it is trained on. So
short spans of frames are assigned to the folds in turn, and each fold is scored by a probe fitted
on the others. That works as well for one long recording as for many short ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from measureprop.core.probe import Probe, ProbeStatistics
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.recording import Recording

N_FOLDS = 4
MAX_SPAN_FRAMES = 300  # The fold changes every 3 s, or more often in a corpus of under 12 s.


def assign_labelled_states(recording: Recording, lexicon: Lexicon) -> np.ndarray:
    """Split each labelled phone evenly among its three states. Unlabelled frames get -1."""
    states = np.full(len(recording.cepstra), -1)
    for segment in recording.given:
        in_phone = states[recording.frames_in(segment)]
        thirds = (np.arange(len(in_phone)) + 0.5) * N_STATES // max(len(in_phone), 1)
        in_phone[:] = N_STATES * lexicon.codes[segment.label] + thirds
    return states


def _assign_folds(recording: Recording, frames: slice, span: int) -> np.ndarray:
    in_recording = np.arange(*frames.indices(len(recording.cepstra)))
    return (recording.frames.start + in_recording) // span % N_FOLDS


@dataclass(frozen=True)
class FoldedProbe:
    """A probe fitted on all frames, for new recordings, and one for each training fold."""

    features: str  # the attribute of a `Recording` that it reads
    probe: Probe
    folds: tuple[Probe, ...] = ()  # Probe k was fitted without fold k.
    span: int = MAX_SPAN_FRAMES  # the number of consecutive frames that share a fold

    @classmethod
    def fit(
        cls,
        corpus: list[Recording],
        states: Mapping[str, np.ndarray],
        lexicon: Lexicon,
        features: str,
        label_weight: float,
        n_threads: int = 1,
    ) -> Self:
        """Fit on the recordings' `given` labels, and on the aligned `states`, keyed by their names.

        A labelled frame counts `label_weight` times as much as an aligned one.
        """
        n_states = N_STATES * len(lexicon.phones)
        n_frames = sum(len(recording.cepstra) for recording in corpus)
        span = min(MAX_SPAN_FRAMES, n_frames // N_FOLDS + 1)
        zeros = ProbeStatistics.zeros(n_states, getattr(corpus[0], features).shape[1])
        labels = {r.name: assign_labelled_states(r, lexicon) for r in corpus if r.given}

        def accumulate(fold: int) -> ProbeStatistics:
            total = zeros
            for recording in corpus:
                in_fold = _assign_folds(recording, slice(None), span) == fold
                for source, weight in ((labels, label_weight), (states, 1.0)):
                    if recording.name in source and in_fold.any():
                        used = np.where(in_fold, source[recording.name], -1)
                        rows = getattr(recording, features)
                        total += ProbeStatistics.accumulate(rows, used, n_states, weight)
            return total

        parts = map_in_parallel(accumulate, range(N_FOLDS), n_threads)
        total = sum(parts, zeros)
        fitted = [Probe.fit(total - p, N_STATES, lexicon.broad_classes) for p in (zeros, *parts)]
        return cls(features, fitted[0], tuple(fitted[1:]), span)

    def without_folds(self) -> Self:
        """Return the probe for recordings outside its corpus, which is also what a model stores."""
        return replace(self, folds=())

    def scores(self, recording: Recording, frames: slice) -> np.ndarray:
        """Return each frame's log likelihood in each state, minus that in its best state."""
        rows = getattr(recording, self.features)[frames]
        if not self.folds:
            return self.probe.log_likelihoods(rows)
        folds = _assign_folds(recording, frames, self.span)
        scores = np.empty((len(rows), len(self.probe.means)), np.float32)
        for fold in np.unique(folds):
            scores[folds == fold] = self.folds[fold].log_likelihoods(rows[folds == fold])
        return scores

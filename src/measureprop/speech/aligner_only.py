"""Labelling without the method, where the transcripts cover almost all that is to be labelled."""

import numpy as np
from scipy.special import softmax

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.core.rows import ALL_ROWS, Index
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.aligner import AlignedCorpus, Aligner
from measureprop.speech.corpus.origin import SpeechOrigin, speech_origin
from measureprop.speech.formats.segment_arrays import Segments

# The method is not fitted if the aligned phones leave at most this share of the time uncovered.
MAX_UNCOVERED_SHARE = 0.02
# These scale the log likelihoods of the Gaussians and of an encoder's probe for decoding.
GAUSSIAN_SCALE, PROBE_SCALE = 0.3, 0.15
# The aligner leaves a breath or a noise uncovered because the pause's Gaussians fit it poorly. So
# a pause gets this bonus for each frame, in nats. Otherwise such a sound would become phones.
PAUSE_BONUS = 2.0
# These fixed values of `Decoder.sequence_weights` calibrate the decoded phones' confidences.
SEQUENCE_WEIGHTS = np.array([0.45, 0.38])


def is_almost_covered(origin: SpeechOrigin, aligned: AlignedCorpus | None) -> bool:
    """Return whether all recordings to label are aligned, with little left between the words."""
    total = covered = 0.0
    for index in origin.wanted:
        speech = aligned and aligned.recordings.get(index)
        if not (speech and speech.phones):
            return False
        spans = Segments.from_rows(span for _, span in origin.find_runs(index))
        total += spans.durations.sum()
        covered += Segments.from_rows(sorted(speech.phones)).merge().clip(spans).durations.sum()
    return bool(total and covered >= (1 - MAX_UNCOVERED_SHARE) * total)


class AcousticPosterior(Posterior):
    """The frames' phones according to an aligner's acoustic model, which ignores the text."""

    has_states = True

    def __init__(self, aligner: Aligner, dataset: Dataset, codes: np.ndarray) -> None:
        """`codes` lists the data set's classes that may be predicted."""
        super().__init__(dataset.classes[codes], len(dataset.labels))
        self._aligner, self._origin, self._codes = aligner, speech_origin(dataset), codes

    def state_scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        frames, store = self._origin.frames[rows], self._origin.store
        gaussians, probe = self._aligner.gaussians, self._aligner.second_search.probe
        owners = store.find_recordings(frames)
        scores = np.empty((len(frames), len(self.classes), N_STATES), np.float32)
        for index in np.unique(owners):
            recording, is_own = store.recordings[index], owners == index
            own = frames[is_own] - recording.frames.start
            if probe:
                features = getattr(recording, probe.features)[own]
                logs = PROBE_SCALE * probe.probe.log_likelihoods(features)
            else:
                logs = GAUSSIAN_SCALE * gaussians.log_likelihoods(recording.cepstra[own])
            scores[is_own] = logs.reshape(len(own), -1, N_STATES)[:, self._codes]
        if not probe:
            scores[:, self.classes == self._origin.pause] += PAUSE_BONUS
        return scores

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self.probabilities(rows)

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return np.einsum("tcs->tc", softmax(self.state_scores(rows), axis=(1, 2)))

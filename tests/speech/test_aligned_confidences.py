"""Calibrating the confidences of aligned phones on a small number of held-out phones."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment import training
from measureprop.speech.alignment.aligner import AlignedSpeech
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.formats.segments import ScoredSegment, Segment

DEFAULTS = np.array([-0.5, 2.0])  # A misfit of 4 gets a confidence of one half.


def calibrate(n_phones, n_right):
    """Return the confidence learnt from phones of which `n_right` frames in 10 are right."""
    spans = [(10 * i, 10 * i + n_right, 10 * i + 10) for i in range(n_phones)]
    recording = SimpleNamespace(
        cepstra=np.zeros((10 * n_phones, N_STATES)),
        given=[s for a, b, c in spans for s in (Segment(a, b, "a"), Segment(b, c, "i"))],
        frames_in=lambda span: slice(*span[:2]),
    )
    phones = [ScoredSegment(start, end, "a", 0.5) for start, _, end in spans]
    aligned = AlignedSpeech(phones, misfits=[4.0] * n_phones)
    lexicon = Lexicon(phones=["a", "i", "sil"], pause=2)
    aligner = SimpleNamespace(lexicon=lexicon, confidence_weights=DEFAULTS)
    weights = training.fit_confidence_weights(aligner, [(recording, aligned)])
    return expit(np.polyval(weights, 4.0))


@pytest.mark.parametrize("n_right", [2, 9, 10])
def test_a_few_dozen_phones_bring_the_confidence_close_to_their_accuracy(n_right):
    assert calibrate(60, n_right) == pytest.approx(n_right / 10, abs=0.05)


def test_a_single_phone_moves_the_confidence_little_and_none_leaves_it():
    assert calibrate(1, 10) == pytest.approx(0.6, abs=0.01)
    assert calibrate(0, 10) == pytest.approx(0.5)

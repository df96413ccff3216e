"""Fitting the decoder of a speech data set, and applying it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset, given_labels, without_labels
from measureprop.core.posterior import Posterior
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.hmm.decoder import Decoder, enforce_min_duration, fit_decoder
from measureprop.model_selection.folds import make_folds
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.speech.corpus.output import SpeechOrigin, speech_origin

# Without dev rows, the labels are divided into this many folds, and one of them tunes the decoder.
DECODER_FOLDS = 4
MIN_RELATIVE_PRIOR = 0.1  # The final decoder's class priors are at least this share of their mean.


def _recode_labels(posterior: Posterior, dataset: Dataset, y: np.ndarray) -> np.ndarray:
    """Translate class codes from the data set's to the posterior's, or to -1."""
    codes = pd.Index(posterior.classes).get_indexer(dataset.classes)
    return np.append(codes, -1).astype(np.int32)[y]


def _estimate_decoder(dataset: Dataset, y: np.ndarray, posterior: Posterior) -> Decoder:
    assert dataset.follows is not None
    labels = _recode_labels(posterior, dataset, y)
    return Decoder.from_labels(labels, dataset.follows, len(posterior.classes))


def fit_decoder_on_rows(
    rows: np.ndarray, dataset: Dataset, posterior: Posterior, y: np.ndarray
) -> Decoder:
    """Choose the decoder's settings on `rows`, whose labels the fit of `posterior` did not see."""
    origin = speech_origin(dataset)
    assert dataset.follows is not None
    with stage("decode"):
        estimated = _estimate_decoder(dataset, without_labels(y, rows), posterior)
        held_out = _recode_labels(posterior, dataset, given_labels(dataset, rows))
        decoder = fit_decoder(posterior, estimated, held_out, dataset.follows, origin.min_frames)
        return decoder.replace_statistics(_estimate_decoder(dataset, y, posterior))


def fit_decoder_out_of_fold(task: Task, estimator: Estimator, y: np.ndarray) -> Decoder | None:
    """Fit the decoder on one held-out fold. Returns None if no label can be held out."""
    folds = make_folds(task.dataset, y, task.seed, DECODER_FOLDS)

    def fit_on_fold(fitted: Estimator, fold: np.ndarray) -> Decoder | None:
        if task.runtime.rank:
            return None
        return fit_decoder_on_rows(fold, task.dataset, fitted.posterior_, y)

    with stage("calibration fit"):
        decoders = task.fit_folds([estimator], y, folds[1:2] or folds, fit_on_fold)[0]
    return decoders[0] if decoders else None


def reestimate_decoder(
    decoder: Decoder, dataset: Dataset, y: np.ndarray, posterior: Posterior
) -> Decoder:
    """Keep the decoder's weights, but estimate its priors, durations and bigram anew from `y`.

    The decoder divides by each class's prior, so a class of a few frames can take over whole
    recordings. No held-out labels are left to reveal that, so the priors get a floor.
    """
    estimated = _estimate_decoder(dataset, y, posterior)
    prior = np.maximum(estimated.prior, MIN_RELATIVE_PRIOR / len(estimated.prior))
    return decoder.replace_statistics(replace(estimated, prior=prior))


def decode(
    posterior: Posterior, decoder: Decoder | None, origin: SpeechOrigin, sequences: Iterable[slice]
) -> Posterior:
    """Decode these runs of frames. Without a decoder, only the minimum duration is imposed."""
    with stage("decode"):
        if decoder is None:
            return enforce_min_duration(posterior, sequences, origin.min_frames)
        return decoder.apply(posterior, sequences, origin.min_frames)

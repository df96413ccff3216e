"""The steps of a run on speech that turn frames into segments, and score those."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from measureprop._progress import stage
from measureprop.app.budget import labels_everything
from measureprop.app.export import draw_test_utterance
from measureprop.app.folds import dev_rows, stretch_length
from measureprop.app.phone_scores import score_phones
from measureprop.app.report import Report
from measureprop.app.task import Task
from measureprop.datasets.dataset import Dataset
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.splits import TEST
from measureprop.datasets.table.output import write_table
from measureprop.posterior import Posterior
from measureprop.refine.decoder import Decoder
from measureprop.refine.duration import with_minimum_duration
from measureprop.refine.fitting import fit_decoder
from measureprop.refine.held_out import without
from measureprop.refine.phonotactics import Phonotactics
from measureprop.refine.sequences import runs_touching

HELD_OUT_PARTS = 4  # without a dev set, one in so many stretches of the labels is held out
LEAST_SHARE = 0.1  # of an average class's


@dataclass(frozen=True)
class SpeechFrames:
    """What decoding needs of a data set."""

    dataset: Dataset
    origin: SpeechOrigin
    follows: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> SpeechFrames | None:
        if not isinstance(dataset.origin, SpeechOrigin) or dataset.follows is None:
            return None
        return cls(dataset, dataset.origin, dataset.follows)

    def _places(self, y: np.ndarray, posterior: Posterior) -> np.ndarray:
        """From the data set's classes to those that the method saw, or -1."""
        places = pd.Index(posterior.classes).get_indexer(self.dataset.classes)
        return np.append(places, -1).astype(np.int32)[y]

    def phonotactics(self, y: np.ndarray, posterior: Posterior) -> Phonotactics:
        return Phonotactics.count(self._places(y, posterior), self.follows, len(posterior.classes))

    def fit_decoder(self, y: np.ndarray, posterior: Posterior, held_out: np.ndarray) -> Decoder:
        return fit_decoder(
            posterior,
            self.phonotactics(y, posterior),
            self._places(held_out, posterior),
            self.follows,
            self.origin.min_frames,
        )

    def decoded(
        self, posterior: Posterior, decoder: Decoder | None, sequences: Iterable[slice]
    ) -> Posterior:
        if decoder is None:
            return with_minimum_duration(posterior, sequences, self.origin.min_frames)
        return decoder.apply(posterior, sequences, self.origin.min_frames)


def _stretches_to_hold_out(y: np.ndarray) -> np.ndarray:
    """Single frames would be too easy beside their labelled neighbours. Every class is kept."""
    given = np.flatnonzero(y >= 0)
    is_held_out = np.arange(len(given)) // stretch_length(len(given)) % HELD_OUT_PARTS == 1
    is_held_out &= np.isin(y[given], y[given[~is_held_out]])
    return given[is_held_out]


def _frames_needing_decoder(task: Task) -> SpeechFrames | None:
    is_tested = task.dataset.outside_rows is not None or (task.dataset.split == TEST).any()
    is_used = is_tested or labels_everything(task.settings, task.dataset)
    if not is_used or task.settings.options.decoder != "sequence":
        return None
    return SpeechFrames.of(task.dataset)


def _chosen_on(
    rows: np.ndarray, speech: SpeechFrames, posterior: Posterior, y: np.ndarray
) -> Decoder | None:
    """`posterior` was fitted on `y` without these rows."""
    held_out = np.full(len(y), -1, np.int32)
    held_out[rows] = speech.dataset.labels[rows]
    with stage("decode"):
        decoder = speech.fit_decoder(without(y, rows), posterior, held_out)
        return replace(decoder, phonotactics=speech.phonotactics(y, posterior))


def choose_without_dev(
    task: Task, y: np.ndarray, fit: Callable[[np.ndarray], Posterior]
) -> Decoder | None:
    """Where there is no dev set, by a `fit` on fewer labels, in which all ranks take part.

    Call it before the main fit: the plan has no room for both. None leaves only the minimum
    duration, as where no label can be spared.
    """
    speech = _frames_needing_decoder(task)
    if speech is None or len(dev_rows(task.dataset, y)):
        return None
    rows = _stretches_to_hold_out(y)
    if not len(rows):
        return None
    with stage("calibration fit"):
        posterior = fit(without(y, rows))
    return None if task.runtime.rank else _chosen_on(rows, speech, posterior, y)


def choose_on_dev(task: Task, posterior: Posterior, y: np.ndarray) -> Decoder | None:
    """From the main fit. None where there is no dev set."""
    speech = _frames_needing_decoder(task)
    if speech is None:
        return None
    rows = dev_rows(task.dataset, y)
    return _chosen_on(rows, speech, posterior, y) if len(rows) else None


def recounted(
    decoder: Decoder | None, dataset: Dataset, y: np.ndarray, posterior: Posterior
) -> Decoder | None:
    """The same settings, for the final fit on all labels.

    The decoder divides by each class's share, so a class of a few frames can take over whole
    recordings. No held-out labels are left to show that, so the shares get a floor.
    """
    speech = SpeechFrames.of(dataset)
    if speech is None or decoder is None:
        return None
    counted = speech.phonotactics(y, posterior)
    prior = np.maximum(counted.prior, LEAST_SHARE / len(counted.prior))
    return replace(decoder, phonotactics=replace(counted, prior=prior))


def for_export(posterior: Posterior, decoder: Decoder | None, dataset: Dataset) -> Posterior:
    """What is exported, as against what the method answered."""
    speech = SpeechFrames.of(dataset)
    if speech is None or not speech.origin.wanted:
        return posterior
    with stage("decode"):
        return speech.decoded(posterior, decoder, speech.origin.sequences())


def score_segments(
    dataset: Dataset,
    inside: Posterior,
    outside: Posterior | None,
    decoder: Decoder | None,
    report: Report,
) -> None:
    """Decode the test utterances as an export would. `outside` is for those outside the graph."""
    speech = SpeechFrames.of(dataset)
    if speech is None:
        return
    posterior, follows = inside, speech.follows
    labels = np.where(dataset.split == TEST, dataset.labels, -1)
    if outside is not None:
        assert dataset.outside_labels is not None and dataset.outside_follows is not None
        posterior, labels, follows = outside, dataset.outside_labels, dataset.outside_follows
    if not (labels >= 0).any():
        return
    with stage("decode"):
        decoded = speech.decoded(posterior, decoder, runs_touching(follows, labels >= 0))
        scores = score_phones(decoded, dataset, labels, follows)
    if outside is None:
        draw_test_utterance(decoded, dataset, report)
    report.metrics.update(scores.metrics)
    report.files.append(write_table(report.folder / "phones.csv", scores.table))

"""Mapping a data set's rows back to their recordings, and their classes to segments of time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset, Origin
from measureprop.core.posterior import Posterior
from measureprop.core.sequences import find_boundaries
from measureprop.features.framing import STEP_SECONDS
from measureprop.hmm.decoder import Decoder, enforce_min_duration
from measureprop.runtime.progress import stage
from measureprop.speech.alignment.aligner import AlignedCorpus, AlignedSpeech, CorpusText
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.corpus.pauses import DEFAULT_PAUSE
from measureprop.speech.formats.segment_arrays import Segments, merge_frames
from measureprop.speech.formats.segments import UNREACHED, Span, merge_repeats
from measureprop.speech.recording import Recording

SUGGESTED_SECONDS = 0.5  # the length of the span that is marked around a suggested frame


@dataclass(frozen=True)
class TextGridStyle:
    """The conventions of a corpus, which the TextGrids written for it follow."""

    tier: str = "phones"
    spellings: dict[str, str] = field(default_factory=dict)  # by class, such as "" for "sil"
    encoding: str = "utf-8"


@dataclass
class SpeechOrigin(Origin):
    """The recordings that a data set's rows are frames of."""

    kind = "speech"

    store: FrameStore
    frames: np.ndarray  # the frame of each row, ascending
    wanted: list[int]  # the indices of the recordings to label
    min_duration: float = 0.03
    posteriors: str = "npy"
    textgrids: str = "full"
    label_map: dict[str, str] = field(default_factory=dict)  # the classes of renamed labels
    style: TextGridStyle = field(default_factory=TextGridStyle)
    pause: str = DEFAULT_PAUSE  # the class of pauses
    text: CorpusText | None = None  # the transcripts and the lexicon, if the corpus has them
    aligned: AlignedCorpus | None = None  # set only on the origin of predictions
    # For each row that starts a decoded phone, the refined time of that boundary, or else NaN.
    onsets: np.ndarray | None = None
    # For a small corpus, the other folds: splits that each test on different labelled recordings.
    further_splits: list[np.ndarray] = field(default_factory=list)

    @property
    def recordings(self) -> list[Recording]:
        return self.store.recordings

    @property
    def min_frames(self) -> int:
        return int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))

    def find_runs(self, index: int, *, whole: bool = False) -> Iterator[tuple[slice, Span]]:
        """Yield a recording's runs of consecutive rows that are to be labelled, and their times.

        These are its gaps if it has any, unless the `whole` recording is asked for.
        """
        recording = self.recordings[index]
        centres, offset = recording.centres, recording.frames.start
        if recording.gaps and not whole:
            for start, end, _ in recording.gaps:
                first, stop = self.frames.searchsorted(offset + centres.searchsorted((start, end)))
                if stop > first:
                    yield slice(first, stop), (start, end)
            return
        first, stop = self.frames.searchsorted((offset, recording.frames.stop))
        breaks = first + 1 + np.flatnonzero(np.diff(self.frames[first:stop]) > 1)
        for a, b in pairwise([first, *breaks, stop] if stop > first else []):
            # A recording's first and last frames reach to its ends.
            head, tail = self.frames[[a, b - 1]] - offset
            start = round(float(centres[head]) - STEP_SECONDS / 2, 4) if head else 0.0
            is_last = tail == len(centres) - 1
            end = recording.duration if is_last else centres[tail] + STEP_SECONDS / 2
            yield slice(a, b), (start, float(end))

    def sequences(self) -> Iterator[slice]:
        """Yield the runs of consecutive rows that are to be labelled, in all wanted recordings."""
        return (rows for index in self.wanted for rows, _ in self.find_runs(index))

    def decode(
        self, posterior: Posterior, decoder: Decoder | None, runs: Iterable[slice]
    ) -> Posterior:
        """Decode these runs of rows. Without a decoder, only the minimum duration is imposed."""
        with stage("decode"):
            apply = enforce_min_duration if decoder is None else decoder.apply
            return apply(posterior, runs, self.min_frames)

    def keep_given_segments(self, recordings: list[Recording], y: np.ndarray) -> list[Recording]:
        """Return copies with only those labelled segments whose frames all have labels in `y`."""
        has_label = np.zeros(len(self.store.frames), bool)
        has_label[self.frames] = y >= 0

        def keep(recording: Recording) -> Recording:
            is_given = has_label[recording.frames]
            given = recording.given if is_given.any() else []
            kept = [segment for segment in given if is_given[recording.frames_in(segment)].all()]
            return replace(recording, given=merge_repeats(kept))

        return list(map(keep, recordings))

    def get_aligned(self, index: int) -> AlignedSpeech:
        return (self.aligned and self.aligned.recordings.get(index)) or AlignedSpeech()

    def label_recording(
        self, index: int, posterior: Posterior, *, whole: bool = False
    ) -> tuple[list[Segments], np.ndarray]:
        """Return the segments of each run that is to be labelled, and each frame's probabilities.

        Frames outside the recording's gaps have zeros and no segment, unless `whole` is set.
        """
        recording, runs = self.recordings[index], []
        probabilities = np.zeros((len(recording.centres), len(posterior.classes)), np.float32)
        names = np.array([*map(str, posterior.classes), UNREACHED], object)
        for rows, span in self.find_runs(index, whole=whole):
            frames = self.frames[rows] - recording.frames.start
            probabilities[frames] = posterior.probabilities(rows)
            best, reached = posterior.best(rows), posterior.reached[rows]
            confidence = probabilities[frames, best] * reached
            if not posterior.has_probabilities:
                confidence[:] = np.nan
            codes = np.where(reached, best.astype(int), -1)
            run = merge_frames(codes, confidence, recording.centres[frames], span)
            if self.onsets is not None:
                moved = self.onsets[rows][find_boundaries(codes)]
                run = run.with_boundaries(np.where(np.isnan(moved), run.starts[1:], moved))
            runs.append(replace(run, labels=names[run.labels.astype(int)]))
        return runs, probabilities

    def rank_recordings(self, suggested: np.ndarray, posterior: Posterior) -> pd.DataFrame:
        """Rank the recordings by their number of suggested spans, and then by low confidence."""
        recordings = self.store.find_recordings(self.frames[suggested])
        indices, counts = np.unique(recordings, return_counts=True)
        rows = [np.r_[tuple(run for run, _ in self.find_runs(index))] for index in indices]
        confidence = np.array([posterior.confidence(own).mean() for own in rows])
        columns = {
            "recording": [self.recordings[index].printable_name for index in indices],
            "suggestions": counts,
            "unlabelled_seconds": np.round([len(own) * STEP_SECONDS for own in rows], 2),
            "confidence": confidence.round(6),
        }
        return pd.DataFrame(columns).iloc[np.lexsort((confidence, -counts))].reset_index(drop=True)

    def _describe_spans(
        self, rows: np.ndarray, before: float, after: float | np.ndarray
    ) -> dict[str, np.ndarray]:
        """Describe the spans from `before` to `after` seconds around the centres of these rows."""
        frames = self.frames[rows]
        indices = self.store.find_recordings(frames)
        owners, within = [self.recordings[i] for i in indices], frames - self.store.offsets[indices]
        centres = np.array([r.centres[frame] for r, frame in zip(owners, within, strict=True)])
        return {
            "recording": np.array([recording.printable_name for recording in owners], object),
            "start": np.maximum(centres - before, 0).round(3),
            "end": np.minimum(centres + after, [r.duration for r in owners]).round(3),
        }

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self._describe_spans(rows, SUGGESTED_SECONDS / 2, SUGGESTED_SECONDS / 2)

    def describe_segments(self, first: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """Describe the segments that start at the rows `first` and have these lengths."""
        return self._describe_spans(first, STEP_SECONDS / 2, STEP_SECONDS * (lengths - 0.5))


def speech_origin(dataset: Dataset) -> SpeechOrigin:
    """Return the recordings behind a speech data set."""
    assert isinstance(dataset.origin, SpeechOrigin)
    return dataset.origin

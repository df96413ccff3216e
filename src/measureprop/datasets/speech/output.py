"""Writing a model's labels for recordings: TextGrids, CTM lines and posteriors."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from measureprop._checks import import_extra
from measureprop._progress import tracked
from measureprop._storage import drafted
from measureprop._text import encoding_for, printable, write_text
from measureprop.datasets.speech.filling import Filling, TextGridStyle
from measureprop.datasets.speech.frames import FrameStore
from measureprop.datasets.speech.matching import plain_key
from measureprop.features.framing import STEP_SECONDS, frame_centres
from measureprop.posterior import Posterior
from measureprop.speech.model_tiers import SUGGESTION
from measureprop.speech.segments import (
    UNREACHED,
    ScoredSegment,
    Segment,
    Span,
    ctm_lines,
    merge_frames,
)

SUGGESTED_SECONDS = 0.5


class LabelledRecording(NamedTuple):
    """Frames that weren't to be labelled have zeros and no segment."""

    probabilities: np.ndarray
    segments: list[ScoredSegment]


@dataclass
class SpeechOrigin:
    """The recordings that the rows are frames of."""

    store: FrameStore
    frames: np.ndarray  # the frame of each row, ascending
    wanted: list[int]  # the recordings to label
    min_duration: float = 0.03
    posteriors: str = "npy"
    fillings: dict[int, Filling] = field(default_factory=dict)  # of those wanted only in part
    style: TextGridStyle = field(default_factory=TextGridStyle)
    suggested: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # rows to label next

    @property
    def min_frames(self) -> int:
        return int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))

    def _runs_of(self, index: int) -> list[slice]:
        first, stop = np.searchsorted(self.frames, self.store.offsets[index : index + 2])
        gaps = first + 1 + np.flatnonzero(np.diff(self.frames[first:stop]) > 1)
        return [slice(a, b) for a, b in pairwise([first, *gaps, stop]) if b > a]

    def _stretches_of(self, index: int, *, whole: bool = False) -> Iterator[tuple[slice, Span]]:
        """The runs of rows that are to be labelled, and their times."""
        centres = self.store.centres(index)
        offset = self.store.offsets[index]
        if whole or index not in self.fillings:
            for rows in self._runs_of(index):
                yield rows, self._span(index, self.frames[rows] - offset, centres)
            return
        for start, end, _ in self.fillings[index].gaps:
            first, stop = np.searchsorted(self.frames, offset + centres.searchsorted((start, end)))
            if stop > first:
                yield slice(first, stop), (start, end)

    def sequences(self) -> Iterator[slice]:
        """The runs of rows that are consecutive frames to label."""
        for index in self.wanted:
            yield from (rows for rows, _ in self._stretches_of(index))

    def _span(self, index: int, frames: np.ndarray, centres: np.ndarray) -> Span:
        """A recording's first and last frames reach to its ends."""
        start = 0.0
        end = self.store.durations[index]
        if frames[0] > 0:
            start = round(float(centres[frames[0]]) - STEP_SECONDS / 2, 4)
        if frames[-1] < len(centres) - 1:
            end = centres[frames[-1]] + STEP_SECONDS / 2
        return start, float(end)

    def labelled(
        self, index: int, posterior: Posterior, *, whole: bool = False
    ) -> LabelledRecording:
        """`whole` includes the stretches that were given."""
        centres = self.store.centres(index)
        probabilities = np.zeros((len(centres), len(posterior.classes)), np.float32)
        segments = []
        for rows, span in self._stretches_of(index, whole=whole):
            frames = self.frames[rows] - self.store.offsets[index]
            probabilities[frames] = posterior.probabilities(rows)
            best = posterior.best(rows)
            confidence = probabilities[frames, best]
            if not posterior.has_probabilities:
                confidence[:] = np.nan
            reached = posterior.reached[rows]
            labels = np.where(reached, posterior.classes[best].astype(str), UNREACHED)
            segments += merge_frames(labels, confidence * reached, centres[frames], span)
        return LabelledRecording(probabilities, segments)

    def _keys(self) -> list[str]:
        """Distinct names for the wanted recordings in a CTM or an archive, as short as can be."""
        names = [self.store.recordings[index].name for index in self.wanted]
        for keys in ([Path(name).name for name in names], names):
            keys = [plain_key(key) for key in keys]
            if len(set(keys)) == len(keys):
                return keys
        return [quote(os.fsencode(name), safe="") for name in names]

    def _suggestions(self) -> dict[int, list[Segment]]:
        """The suggested stretches of each recording, numbered as in suggestions.csv."""
        stretches = self.describe_rows(self.suggested)
        indices = self.store.recording_of(self.frames[self.suggested]).tolist()
        by_recording = defaultdict(list)
        for place, index in enumerate(indices):
            start, end = float(stretches["start"][place]), float(stretches["end"][place])
            by_recording[index].append(Segment(start, end, f"{SUGGESTION}{place + 1}"))
        return by_recording

    def _write_posteriors(self, folder: Path, name: str, key: str, values: np.ndarray) -> None:
        if self.posteriors == "npy":
            np.save(folder / f"{name}.npy", values)
        elif self.posteriors == "ark":
            kaldiio = import_extra("kaldiio", extra="kaldi", purpose="dataset.posteriors=ark")
            kaldiio.save_ark(str(folder / "posteriors.ark"), {key: values}, append=True)

    def _write_into(self, folder: Path, posterior: Posterior) -> None:
        wanted = sorted(zip(self._keys(), self.wanted, strict=True))  # as Kaldi's tools need them
        classes = "".join(" ".join(str(name).split()) + "\n" for name in posterior.classes)
        encoding = encoding_for(classes + "".join(key for key, _ in wanted), self.style.encoding)
        write_text(folder / "classes.txt", classes, encoding)
        suggestions = self._suggestions()
        with (folder / "phones.ctm").open("w", encoding=encoding) as ctm:
            for key, index in tracked(wanted, "writing labels", len(wanted)):
                probabilities, segments = self.labelled(index, posterior)
                if not segments:
                    continue
                recording = self.store.recordings[index]
                (folder / recording.name).parent.mkdir(parents=True, exist_ok=True)
                self.style.write(
                    folder / f"{recording.name}.TextGrid",
                    recording,
                    float(self.store.durations[index]),
                    segments,
                    self.fillings.get(index),
                    suggestions.get(index, []),
                )
                channel = recording.channel if isinstance(recording.channel, int) else 0
                ctm.write(ctm_lines(key, segments, channel))
                self._write_posteriors(folder, recording.name, key, probabilities)

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        predictions = folder / "predictions"
        with drafted(predictions) as draft:
            draft.mkdir()
            self._write_into(draft, posterior)
            if predictions.exists():  # an earlier run's, which the user may have corrected in place
                spare_names = (folder / f"predictions-{number}" for number in count(1))
                predictions.rename(next(path for path in spare_names if not path.exists()))
        return predictions

    def describe_suggested_recordings(self, posterior: Posterior) -> dict[str, np.ndarray]:
        """The recordings with suggested stretches: first those with most, then the least sure."""
        indices, counts = np.unique(
            self.store.recording_of(self.frames[self.suggested]), return_counts=True
        )
        rows = [
            np.concatenate([np.arange(run.start, run.stop) for run, _ in self._stretches_of(index)])
            for index in indices
        ]
        confidence = np.array([posterior.confidence(own).mean() for own in rows])
        order = np.lexsort((confidence, -counts))
        names = [printable(self.store.recordings[index].name) for index in indices]
        return {
            "recording": np.array(names, object)[order],
            "suggestions": counts[order],
            "unlabelled_seconds": (np.array(list(map(len, rows))) * STEP_SECONDS).round(2)[order],
            "confidence": confidence.round(6)[order],
        }

    def _spans(
        self, rows: np.ndarray, before: float, after: float | np.ndarray
    ) -> dict[str, np.ndarray]:
        """From so many seconds before the centre of each row's frame to so many after."""
        frames = self.frames[rows]
        indices = self.store.recording_of(frames)
        within = frames - self.store.offsets[indices]
        n_frames = int(within.max(initial=0)) + 1
        centres = frame_centres(n_frames, self.store.features.sample_rate)[within]
        return {
            "recording": np.array(
                [printable(self.store.recordings[index].name) for index in indices], object
            ),
            "start": np.maximum(centres - before, 0).round(3),
            "end": np.minimum(centres + after, self.store.durations[indices]).round(3),
        }

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self._spans(rows, SUGGESTED_SECONDS / 2, SUGGESTED_SECONDS / 2)

    def describe_segments(self, first: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """Of so many frames from each of the rows `first`."""
        return self._spans(first, STEP_SECONDS / 2, STEP_SECONDS * (lengths - 0.5))

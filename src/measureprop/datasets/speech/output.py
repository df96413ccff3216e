"""Writing a model's labels for recordings: TextGrids, CTM lines and posteriors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from measureprop._checks import import_extra
from measureprop._progress import tracked
from measureprop._text import printable
from measureprop.datasets.speech.frames import FrameStore
from measureprop.datasets.speech.matching import plain_key
from measureprop.features.framing import STEP_SECONDS, frame_centres
from measureprop.posterior import Posterior
from measureprop.speech.filling import write_filled
from measureprop.speech.segments import (
    UNREACHED,
    ScoredSegment,
    Segment,
    ctm_lines,
    merge_frames,
    write_textgrid,
)
from measureprop.speech.textgrid import Tier

Span = tuple[float, float]  # seconds
SUGGESTED_SECONDS = 0.5


class PartlyLabelled(NamedTuple):
    """A recording's given segments, and the stretches that are still to be labelled."""

    given: list[Segment]
    gaps: list[Segment]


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
    unfinished: dict[int, PartlyLabelled] = field(default_factory=dict)  # some of the wanted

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
        if whole or index not in self.unfinished:
            for rows in self._runs_of(index):
                yield rows, self._span(index, self.frames[rows] - offset, centres)
            return
        for start, end, _ in self.unfinished[index].gaps:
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

    def _write_textgrid(self, path: Path, index: int, segments: list[ScoredSegment]) -> None:
        alignment = self.store.recordings[index].alignment
        if alignment is None or index not in self.unfinished:
            write_textgrid(path, segments)
            return
        tiers = alignment.tiers or [Tier(alignment.tier_to_fill, self.unfinished[index].given)]
        duration = float(self.store.durations[index])
        write_filled(path, tiers, alignment.tier_to_fill, segments, duration)

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        folder = folder / "predictions"
        folder.mkdir(exist_ok=True)
        classes = "".join(" ".join(str(name).split()) + "\n" for name in posterior.classes)
        (folder / "classes.txt").write_text(classes, "utf-8")
        wanted = list(zip(self.wanted, self._keys(), strict=True))
        with (folder / "phones.ctm").open("w", encoding="utf-8") as ctm:
            for index, key in tracked(wanted, "writing labels", len(wanted)):
                probabilities, segments = self.labelled(index, posterior)
                if not segments:
                    continue
                name = self.store.recordings[index].name
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                self._write_textgrid(folder / f"{name}.TextGrid", index, segments)
                ctm.write(ctm_lines(key, segments))
                if self.posteriors == "npy":
                    np.save(folder / f"{name}.npy", probabilities)
                elif self.posteriors == "ark":
                    kaldiio = import_extra(
                        "kaldiio", extra="kaldi", purpose="dataset.posteriors=ark"
                    )
                    kaldiio.save_ark(
                        str(folder / "posteriors.ark"), {key: probabilities}, append=True
                    )
        return folder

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

"""Writing a model's labels for recordings: TextGrids, CTM lines and posteriors."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from measureprop.core.origin import Origin
from measureprop.core.posterior import Posterior
from measureprop.features.framing import STEP_SECONDS, frame_centres
from measureprop.runtime.progress import tracked
from measureprop.speech.alignment.aligner import AlignedSpeech
from measureprop.speech.alignment.corpus import AlignedCorpus, CorpusText
from measureprop.speech.corpus.filling import Filling, TextGridStyle
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.corpus.matching import plain_key
from measureprop.speech.formats.model_tiers import SUGGESTION
from measureprop.speech.formats.segments import (
    UNREACHED,
    ScoredSegment,
    Segment,
    Span,
    format_ctm,
    merge_frames,
    overlay_segments,
)
from measureprop.tables.output import write_table
from measureprop.utils.checks import InputError, import_extra
from measureprop.utils.text import encoding_for, listed, printable, set_aside, write_text

SUGGESTED_SECONDS = 0.5
EXPORTED_FILE = re.compile(
    r".*\.(TextGrid|npy)|classes\.txt|phones\.ctm|posteriors\.ark|transcripts\.csv"
)


def _files_in(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]


def _move_into(draft: Path, folder: Path) -> None:
    """Move the draft's files. An earlier export is set aside, as it may hold corrections."""
    present = _files_in(folder)
    if Path("phones.ctm") in present and all(map(EXPORTED_FILE.fullmatch, map(str, present))):
        set_aside(folder)
    if not folder.exists():
        draft.rename(folder)
        return
    names = _files_in(draft)
    if taken := [str(name) for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {listed(taken)}. Write to another folder.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, folder / name)


class LabelledRecording(NamedTuple):
    """A recording's predictions. Frames that weren't to be labelled have zeros and no segment."""

    probabilities: np.ndarray
    segments: list[ScoredSegment]


@dataclass
class SpeechOrigin(Origin):
    """The recordings that the rows are frames of."""

    kind = "speech"

    store: FrameStore
    frames: np.ndarray  # the frame of each row, ascending
    wanted: list[int]  # the recordings to label
    min_duration: float = 0.03
    posteriors: str = "npy"
    fillings: dict[int, Filling] = field(default_factory=dict)  # of those wanted only in part
    style: TextGridStyle = field(default_factory=TextGridStyle)
    given: list[list[Segment]] = field(default_factory=list)  # each recording's labels, by class
    pause: str = "sil"  # the class of pauses
    text: CorpusText | None = None
    aligned: AlignedCorpus | None = None
    suggested: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # rows to label next
    # For a small corpus, the other folds: splits that each test on different labelled recordings.
    further_splits: list[np.ndarray] = field(default_factory=list)

    @property
    def min_frames(self) -> int:
        return int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))

    def _runs_of(self, index: int) -> list[slice]:
        first, stop = np.searchsorted(self.frames, self.store.offsets[index : index + 2])
        gaps = first + 1 + np.flatnonzero(np.diff(self.frames[first:stop]) > 1)
        return [slice(a, b) for a, b in pairwise([first, *gaps, stop]) if b > a]

    def _spans_of(self, index: int, *, whole: bool = False) -> Iterator[tuple[slice, Span]]:
        """Yield the runs of rows that are to be labelled, and their times."""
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
        """Yield the runs of rows that are consecutive frames to label."""
        for index in self.wanted:
            yield from (rows for rows, _ in self._spans_of(index))

    def _span(self, index: int, frames: np.ndarray, centres: np.ndarray) -> Span:
        """Return the times of these frames. The outermost reach to the recording's ends."""
        start = 0.0
        end = self.store.durations[index]
        if frames[0] > 0:
            start = round(float(centres[frames[0]]) - STEP_SECONDS / 2, 4)
        if frames[-1] < len(centres) - 1:
            end = centres[frames[-1]] + STEP_SECONDS / 2
        return start, float(end)

    def _aligned(self, index: int) -> AlignedSpeech:
        return (self.aligned and self.aligned.recordings.get(index)) or AlignedSpeech()

    def _new_words(self, index: int) -> list[Segment]:
        """Return the aligned words, unless they are those of the user's own tier of words."""
        pieces = self.text.recordings[index].pieces if self.text else []
        are_the_users = all(piece.is_exact for piece in pieces if piece.words)
        return (
            []
            if are_the_users and self.store.recordings[index].textgrid
            else self._aligned(index).words
        )

    def words_frame(self) -> pd.DataFrame:
        words = [
            (printable(self.store.recordings[index].name), *word)
            for index in self.wanted
            for word in self._aligned(index).words
        ]
        return pd.DataFrame(words, columns=["recording", "start", "end", "word"])

    def labelled(
        self, index: int, posterior: Posterior, *, whole: bool = False
    ) -> LabelledRecording:
        """Return a recording's predictions. `whole` includes the spans that were given."""
        centres = self.store.centres(index)
        probabilities = np.zeros((len(centres), len(posterior.classes)), np.float32)
        segments = []
        for rows, span in self._spans_of(index, whole=whole):
            frames = self.frames[rows] - self.store.offsets[index]
            probabilities[frames] = posterior.probabilities(rows)
            best = posterior.best(rows)
            confidence = probabilities[frames, best]
            if not posterior.has_probabilities:
                confidence[:] = np.nan
            reached = posterior.reached[rows]
            labels = np.where(reached, posterior.classes[best].astype(str), UNREACHED)
            merged = merge_frames(labels, confidence * reached, centres[frames], span)
            segments += overlay_segments(merged, [] if whole else self._aligned(index).phones)
        return LabelledRecording(probabilities, segments)

    def _keys(self) -> list[str]:
        """Choose short, distinct names for the wanted recordings in a CTM or an archive."""
        names = [self.store.recordings[index].name for index in self.wanted]
        for keys in ([Path(name).name for name in names], names):
            keys = [plain_key(key) for key in keys]
            if len(set(keys)) == len(keys):
                return keys
        return [quote(os.fsencode(name), safe="") for name in names]

    def _suggestions(self) -> dict[int, list[Segment]]:
        """Group the suggested spans by recording, numbered as in suggestions.csv."""
        spans = self.describe_rows(self.suggested)
        indices = self.store.recording_of(self.frames[self.suggested]).tolist()
        by_recording = defaultdict(list)
        for number, index in enumerate(indices):
            start, end = float(spans["start"][number]), float(spans["end"][number])
            by_recording[index].append(Segment(start, end, f"{SUGGESTION}{number + 1}"))
        return by_recording

    def _write_posteriors(self, folder: Path, name: str, key: str, values: np.ndarray) -> None:
        if self.posteriors == "npy":
            np.save(folder / f"{name}.npy", values)
        elif self.posteriors == "ark":
            kaldiio = import_extra("kaldiio", extra="kaldi", purpose="Writing Kaldi archives")
            kaldiio.save_ark(str(folder / "posteriors.ark"), {key: values}, append=True)

    def _write_into(self, folder: Path, posterior: Posterior) -> None:
        wanted = sorted(zip(self._keys(), self.wanted, strict=True))  # as Kaldi's tools need them
        classes = "".join(" ".join(str(name).split()) + "\n" for name in posterior.classes)
        encoding = encoding_for(classes + "".join(key for key, _ in wanted), self.style.encoding)
        write_text(folder / "classes.txt", classes, encoding)
        if self.aligned:
            write_table(folder / "transcripts.csv", dict(self.aligned.doubts_frame()), encoding)
        suggestions = self._suggestions()
        with (folder / "phones.ctm").open("w", encoding=encoding) as ctm:
            for key, index in tracked(wanted, "writing labels", len(wanted)):
                probabilities, segments = self.labelled(index, posterior)
                if not segments:
                    continue
                recording = self.store.recordings[index]
                (folder / recording.name).parent.mkdir(parents=True, exist_ok=True)
                path = folder / f"{recording.name}.TextGrid"
                seconds = float(self.store.durations[index])
                filling, marks = self.fillings.get(index), suggestions.get(index, [])
                words = self._new_words(index)
                self.style.write(path, recording, seconds, segments, filling, words, marks)
                channel = recording.channel if isinstance(recording.channel, int) else 0
                ctm.write(format_ctm(key, segments, channel))
                self._write_posteriors(folder, recording.name, key, probabilities)

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        """Write the files into `folder`, without replacing any that is there."""
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
            draft = Path(parent, "predictions")
            draft.mkdir()
            self._write_into(draft, posterior)
            _move_into(draft, folder)
        return folder

    def predictions_frame(self, posterior: Posterior) -> pd.DataFrame:
        segments = [
            (printable(self.store.recordings[index].name), *segment)
            for index in self.wanted
            for segment in self.labelled(index, posterior).segments
        ]
        columns = ["recording", "start", "end", "prediction", "confidence"]
        return pd.DataFrame(segments, columns=columns)

    def describe_suggested_recordings(self, posterior: Posterior) -> dict[str, np.ndarray]:
        """Rank the recordings by their number of suggested spans, and then by low confidence."""
        recordings = self.store.recording_of(self.frames[self.suggested])
        indices, counts = np.unique(recordings, return_counts=True)
        rows = [
            np.concatenate([np.arange(run.start, run.stop) for run, _ in self._spans_of(index)])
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
        """Describe the spans from `before` to `after` seconds around the centres of these rows."""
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
        """Describe the segments that start at the rows `first` and have these lengths."""
        return self._spans(first, STEP_SECONDS / 2, STEP_SECONDS * (lengths - 0.5))

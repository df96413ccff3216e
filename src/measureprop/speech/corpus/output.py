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
from urllib.parse import quote

import numpy as np

from measureprop.core.dataset import Origin
from measureprop.core.posterior import Posterior
from measureprop.features.framing import STEP_SECONDS
from measureprop.runtime.progress import tracked
from measureprop.speech.alignment.aligner import AlignedCorpus, AlignedSpeech, CorpusText
from measureprop.speech.corpus.filling import TextGridStyle, write_textgrid
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.corpus.matching import to_kaldi_key
from measureprop.speech.corpus.pauses import DEFAULT_PAUSE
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
from measureprop.speech.recording import Recording
from measureprop.tables.output import write_table
from measureprop.utils.checks import InputError
from measureprop.utils.text import encoding_for, listed, set_aside, write_text

SUGGESTED_SECONDS = 0.5  # the length of the span that is marked around a suggested frame
EXPORTED_FILE = re.compile(
    r".*\.(TextGrid|npy)|classes\.txt|phones\.ctm|posteriors\.ark|transcripts\.csv"
)


def _list_relative(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]


def _move_into(draft: Path, folder: Path) -> None:
    """Move the draft's files. An earlier export is set aside, as it may hold corrections."""
    present = _list_relative(folder)
    if Path("phones.ctm") in present and all(map(EXPORTED_FILE.fullmatch, map(str, present))):
        set_aside(folder)
    if not folder.exists():
        draft.rename(folder)
        return
    names = _list_relative(draft)
    if taken := [str(name) for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {listed(taken)}. Write to another folder.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, folder / name)


@dataclass
class SpeechOrigin(Origin):
    """The recordings that a data set's rows are frames of."""

    kind = "speech"

    store: FrameStore
    frames: np.ndarray  # the frame of each row, ascending
    wanted: list[int]  # the indices of the recordings to label
    min_duration: float = 0.03
    posteriors: str = "npy"
    style: TextGridStyle = field(default_factory=TextGridStyle)
    pause: str = DEFAULT_PAUSE  # the class of pauses
    text: CorpusText | None = None
    aligned: AlignedCorpus | None = None
    # For a small corpus, the other folds: splits that each test on different labelled recordings.
    further_splits: list[np.ndarray] = field(default_factory=list)

    @property
    def recordings(self) -> list[Recording]:
        return self.store.recordings

    @property
    def min_frames(self) -> int:
        return int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))

    def _find_runs(self, index: int, *, whole: bool = False) -> Iterator[tuple[slice, Span]]:
        """Yield a recording's runs of consecutive rows that are to be labelled, and their times."""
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
        """Yield the runs of rows that are consecutive frames to label."""
        return (rows for index in self.wanted for rows, _ in self._find_runs(index))

    def get_aligned(self, index: int) -> AlignedSpeech:
        return (self.aligned and self.aligned.recordings.get(index)) or AlignedSpeech()

    def label_recording(
        self, index: int, posterior: Posterior, *, whole: bool = False
    ) -> tuple[list[ScoredSegment], np.ndarray]:
        """Return a recording's predicted segments, and each frame's class probabilities.

        Frames that a person labelled have zeros and no segment, unless the `whole` is asked for.
        """
        recording = self.recordings[index]
        probabilities = np.zeros((len(recording.centres), len(posterior.classes)), np.float32)
        segments = []
        for rows, span in self._find_runs(index, whole=whole):
            frames = self.frames[rows] - recording.frames.start
            probabilities[frames] = posterior.probabilities(rows)
            best = posterior.best(rows)
            confidence = probabilities[frames, best]
            if not posterior.has_probabilities:
                confidence[:] = np.nan
            reached = posterior.reached[rows]
            labels = np.where(reached, posterior.classes[best].astype(str), UNREACHED)
            merged = merge_frames(labels, confidence * reached, recording.centres[frames], span)
            segments += overlay_segments(merged, [] if whole else self.get_aligned(index).phones)
        return segments, probabilities

    def _choose_keys(self) -> list[str]:
        """Choose short, distinct names for the wanted recordings in a CTM or an archive."""
        names = [self.recordings[index].name for index in self.wanted]
        for keys in ([Path(name).name for name in names], names):
            keys = [to_kaldi_key(key) for key in keys]
            if len(set(keys)) == len(keys):
                return keys
        return [quote(os.fsencode(name), safe="") for name in names]

    def _group_suggestions(self, suggested: np.ndarray) -> dict[int, list[Segment]]:
        """Group the suggested spans by recording, numbered as in suggestions.csv."""
        spans = self.describe_rows(suggested)
        indices = self.store.find_recordings(self.frames[suggested]).tolist()
        by_recording = defaultdict(list)
        for number, index in enumerate(indices):
            start, end = float(spans["start"][number]), float(spans["end"][number])
            by_recording[index].append(Segment(start, end, f"{SUGGESTION}{number + 1}"))
        return by_recording

    def _write_into(self, folder: Path, posterior: Posterior, suggested: np.ndarray) -> None:
        keys = self._choose_keys()
        classes = "".join(" ".join(str(name).split()) + "\n" for name in posterior.classes)
        encoding = encoding_for(classes + "".join(keys), self.style.encoding)
        write_text(folder / "classes.txt", classes, encoding)
        if self.aligned:
            write_table(folder / "transcripts.csv", dict(self.aligned.doubts_frame()), encoding)
        suggestions = self._group_suggestions(suggested)
        by_key = sorted(zip(keys, self.wanted, strict=True))  # Kaldi's tools need sorted keys.
        with (folder / "phones.ctm").open("w", encoding=encoding) as ctm:
            for key, index in tracked(by_key, "writing labels", len(keys)):
                segments, probabilities = self.label_recording(index, posterior)
                if not segments:
                    continue
                recording = self.recordings[index]
                path = folder / f"{recording.name}.TextGrid"
                path.parent.mkdir(parents=True, exist_ok=True)
                # The aligned words are left out if they only repeat the user's own tier of words.
                are_timed = all(piece.is_exact for piece in recording.pieces if piece.words)
                words = [] if recording.textgrid and are_timed else self.get_aligned(index).words
                write_textgrid(path, recording, self.style, segments, words, suggestions[index])
                channel = recording.channel if isinstance(recording.channel, int) else 0
                ctm.write(format_ctm(key, segments, channel))
                if self.posteriors == "npy":
                    np.save(folder / f"{recording.name}.npy", probabilities)
                elif self.posteriors == "ark":
                    from kaldiio import save_ark  # The source has checked that it is installed.

                    save_ark(str(folder / "posteriors.ark"), {key: probabilities}, append=True)

    def write_predictions(self, folder: Path, posterior: Posterior, suggested: np.ndarray) -> Path:
        """Write the files without replacing any, and mark the `suggested` rows in the TextGrids."""
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
            draft = Path(parent, "predictions")
            draft.mkdir()
            self._write_into(draft, posterior, suggested)
            _move_into(draft, folder)
        return folder

    def rank_recordings(self, suggested: np.ndarray, posterior: Posterior) -> dict[str, np.ndarray]:
        """Rank the recordings by their number of suggested spans, and then by low confidence."""
        recordings = self.store.find_recordings(self.frames[suggested])
        indices, counts = np.unique(recordings, return_counts=True)
        rows = [
            np.concatenate([np.arange(run.start, run.stop) for run, _ in self._find_runs(index)])
            for index in indices
        ]
        confidence = np.array([posterior.confidence(own).mean() for own in rows])
        order = np.lexsort((confidence, -counts))
        names = [self.recordings[index].printable_name for index in indices]
        return {
            "recording": np.array(names, object)[order],
            "suggestions": counts[order],
            "unlabelled_seconds": (np.array(list(map(len, rows))) * STEP_SECONDS).round(2)[order],
            "confidence": confidence.round(6)[order],
        }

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

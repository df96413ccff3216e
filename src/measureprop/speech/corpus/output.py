"""Mapping rows back to their recordings, and writing TextGrids, CTM lines and posteriors."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
import pandas as pd

from measureprop.core.dataset import Dataset, Origin
from measureprop.core.posterior import Posterior
from measureprop.features.framing import STEP_SECONDS
from measureprop.hmm.decoder import Decoder, enforce_min_duration
from measureprop.runtime.progress import stage, track_progress
from measureprop.speech.alignment.aligner import AlignedCorpus, AlignedSpeech, CorpusText
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.corpus.matching import to_kaldi_key
from measureprop.speech.corpus.pauses import DEFAULT_PAUSE
from measureprop.speech.formats import model_tiers
from measureprop.speech.formats.alignments import find_praat_axis
from measureprop.speech.formats.segments import (
    UNREACHED,
    ScoredSegment,
    Segment,
    Span,
    format_ctm,
    merge_frames,
    overlay_segments,
    trim_overlaps,
)
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.recording import Recording
from measureprop.tables.output import write_table
from measureprop.utils.checks import InputError
from measureprop.utils.text import (
    choose_encoding,
    common_encoding,
    join_names,
    rename_if_exists,
    write_text,
)

SUGGESTED_SECONDS = 0.5  # the length of the span that is marked around a suggested frame
MAX_END_MISMATCH_SECONDS = 0.02  # A TextGrid that ends this near its audio's end keeps its length.
EXPORTED_FILE = re.compile(
    r".*\.(TextGrid|npy)|classes\.txt|phones\.ctm|posteriors\.ark|transcripts\.csv"
)


@dataclass(frozen=True)
class TextGridStyle:
    """The conventions of a corpus, which the TextGrids written for it follow."""

    tier: str = "phones"
    spellings: dict[str, str] = field(default_factory=dict)  # by class, such as "" for "sil"
    encoding: str = "utf-8"


def _open_textgrid(recording: Recording) -> tuple[TextGrid, Callable[[float], float]]:
    """Return the recording's TextGrid or an empty one, and a function that converts times.

    The function maps a time in the audio, as we decode it, to the time in the TextGrid. A new
    TextGrid for an MP3 follows Praat's decoding, so that it lines up with the sound in Praat.
    """
    source, duration = recording.textgrid, recording.duration
    if source and source.grid:
        grid, shift = source.grid, source.start_time(duration)
        is_on_praat_axis = source.is_on_praat_axis(duration)
    else:
        axis = find_praat_axis(recording.path)
        grid = TextGrid([], (0.0, axis.duration if axis else duration))
        shift, is_on_praat_axis = (axis.offset if axis else 0.0), axis is not None
    # Shifting there and back must not move a boundary by a rounding error.
    own_times = {round(t, 7): t for tier in grid.tiers for s in tier.segments for t in s[:2]}

    # Praat's decoding may start earlier or end later than ours. The first and the last label are
    # extended over that time, up to the user's nearest boundary.
    first = max((time for time in own_times.values() if time <= shift), default=0.0)
    last = min((t for t in own_times.values() if t >= duration + shift), default=grid.span[1])

    def to_grid_time(time: float) -> float:
        if is_on_praat_axis:  # The span must not change: it identifies Praat's time axis.
            if time <= 0 or time + shift <= 0:
                return first
            if time >= duration or time + shift >= last:
                return last
        if time == duration and abs(time + shift - grid.span[1]) < MAX_END_MISMATCH_SECONDS:
            return grid.span[1]
        return own_times.get(round(time + shift, 7), round(time + shift, 9))

    return grid, to_grid_time


def _write_textgrid(
    path: Path,
    recording: Recording,
    style: TextGridStyle,
    phones: list[ScoredSegment],
    words: list[Segment],
    suggestions: list[Segment],
) -> None:
    """Write a copy of the user's TextGrid, or a new one, with `phones` marked as a model's."""
    grid, to_grid_time = _open_textgrid(recording)

    def convert(segments: list[Segment]) -> list[Segment]:
        return [Segment(to_grid_time(s.start), to_grid_time(s.end), s.label) for s in segments]

    source, target = recording.textgrid, style.tier  # `target` names the tier that gets the phones.
    if source and source.tier_names:
        target = source.tier_names[0] if len(source.tier_names) == 1 else str(source.tier)
    if source and source is recording.alignment:  # With no gaps, the model's labels get a new tier.
        target = target if recording.gaps else model_tiers.COMPARISON_TIER
    elif recording.gaps and recording.labelled:  # The labels are copied in from another format.
        others = [tier for tier in grid.tiers if tier.name != target or tier.has_points]
        given = Tier(target, trim_overlaps(convert(recording.labelled)))
        grid = grid._replace(tiers=[*others, given])

    spellings = recording.spellings
    phones = [
        ScoredSegment(to_grid_time(start), to_grid_time(end), spellings.get(name, name), confidence)
        for start, end, name, confidence in phones
    ]
    # A phone that lies outside Praat's decoding of an MP3 now has no length.
    phones = [phone for phone in phones if phone.end > phone.start] or phones
    grid = model_tiers.add_model_labels(grid, target, phones, convert(words))
    if suggestions:
        grid = model_tiers.add_tier(grid, model_tiers.SUGGESTION_TIER, convert(suggestions))
    encoding = common_encoding([style.encoding, source.encoding if source else "ascii"])
    write_text(path, format_textgrid(grid), encoding)


def _list_relative(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]


def _move_into(draft: Path, folder: Path) -> None:
    """Move the draft's files. An earlier export is set aside, as it may hold corrections."""
    present = _list_relative(folder)
    if Path("phones.ctm") in present and all(map(EXPORTED_FILE.fullmatch, map(str, present))):
        rename_if_exists(folder)
    if not folder.exists():
        draft.rename(folder)
        return
    names = _list_relative(draft)
    if taken := [str(name) for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {join_names(taken)}. Write to another folder.")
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
    text: CorpusText | None = None  # the transcripts and the lexicon, if the corpus has them
    aligned: AlignedCorpus | None = None  # set only on the origin of predictions
    # For a small corpus, the other folds: splits that each test on different labelled recordings.
    further_splits: list[np.ndarray] = field(default_factory=list)

    @property
    def recordings(self) -> list[Recording]:
        return self.store.recordings

    @property
    def min_frames(self) -> int:
        return int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))

    def _find_runs(self, index: int, *, whole: bool = False) -> Iterator[tuple[slice, Span]]:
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
        return (rows for index in self.wanted for rows, _ in self._find_runs(index))

    def decode(
        self, posterior: Posterior, decoder: Decoder | None, runs: Iterable[slice]
    ) -> Posterior:
        """Decode these runs of rows. Without a decoder, only the minimum duration is imposed."""
        with stage("decode"):
            apply = enforce_min_duration if decoder is None else decoder.apply
            return apply(posterior, runs, self.min_frames)

    def get_aligned(self, index: int) -> AlignedSpeech:
        return (self.aligned and self.aligned.recordings.get(index)) or AlignedSpeech()

    def label_recording(
        self, index: int, posterior: Posterior, *, whole: bool = False
    ) -> tuple[list[ScoredSegment], np.ndarray]:
        """Return a recording's predicted segments, and each frame's class probabilities.

        Frames outside its gaps have zeros and no segment, unless `whole` is set.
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

    def _write_into(self, folder: Path, posterior: Posterior, suggested: np.ndarray) -> None:
        keys = self._choose_keys()
        classes = "".join(" ".join(str(name).split()) + "\n" for name in posterior.classes)
        encoding = choose_encoding(classes + "".join(keys), self.style.encoding)
        write_text(folder / "classes.txt", classes, encoding)
        if self.aligned:
            write_table(folder / "transcripts.csv", dict(self.aligned.doubts_frame()), encoding)
        spans, suggestions = self.describe_rows(suggested), defaultdict(list)
        for number, index in enumerate(self.store.find_recordings(self.frames[suggested]).tolist()):
            start, end = float(spans["start"][number]), float(spans["end"][number])
            suggestions[index].append(Segment(start, end, f"{model_tiers.SUGGESTION}{number + 1}"))
        by_key = sorted(zip(keys, self.wanted, strict=True))  # Kaldi's tools need sorted keys.
        with (folder / "phones.ctm").open("w", encoding=encoding) as ctm:
            for key, index in track_progress(by_key, "writing labels", len(keys)):
                segments, probabilities = self.label_recording(index, posterior)
                if not segments:
                    continue
                recording = self.recordings[index]
                path = folder / f"{recording.name}.TextGrid"
                path.parent.mkdir(parents=True, exist_ok=True)
                # The aligned words are left out if they only repeat the user's own tier of words.
                are_timed = all(piece.is_exact for piece in recording.pieces if piece.words)
                words = [] if recording.textgrid and are_timed else self.get_aligned(index).words
                _write_textgrid(path, recording, self.style, segments, words, suggestions[index])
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

    def rank_recordings(self, suggested: np.ndarray, posterior: Posterior) -> pd.DataFrame:
        """Rank the recordings by their number of suggested spans, and then by low confidence."""
        recordings = self.store.find_recordings(self.frames[suggested])
        indices, counts = np.unique(recordings, return_counts=True)
        rows = [np.r_[tuple(run for run, _ in self._find_runs(index))] for index in indices]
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

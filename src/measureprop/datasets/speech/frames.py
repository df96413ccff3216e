"""The features of a list of recordings, cached file by file and then as one unstacked array."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from measureprop._checks import InputError
from measureprop._progress import tracked
from measureprop._rows import ContextRows
from measureprop._storage import Entry, EntryWriter, digest, file_digest
from measureprop._threads import Team, limit_threads, row_blocks
from measureprop.datasets.dataset import Context
from measureprop.datasets.speech.recordings import Recording, report_faults
from measureprop.features.framing import STEP_SECONDS, frame_centres, with_deltas
from measureprop.features.recipes import FrameFeatures
from measureprop.features.statistics import Moments, principal_components, project
from measureprop.speech.alignments import Segment
from measureprop.speech.audio import audio_seconds, read_audio, resampled

STORED_BYTES_PER_VALUE = (
    6  # all frames in float32, and about half as much again by file, without deltas
)


@dataclass
class FrameStore:
    recordings: list[Recording]  # those that could be read
    frames: np.ndarray
    offsets: np.ndarray
    durations: np.ndarray
    sample_rates: np.ndarray
    features: FrameFeatures
    projection: np.ndarray | None
    key: str
    skipped: list[str]

    def centres(self, index: int) -> np.ndarray:
        return frame_centres(
            self.offsets[index + 1] - self.offsets[index], self.features.sample_rate
        )

    def segments(self, index: int) -> list[Segment]:
        alignment = self.recordings[index].alignment
        return (
            alignment.in_seconds(self.durations[index], self.sample_rates[index])
            if alignment
            else []
        )

    def rows(self, frames: np.ndarray) -> ContextRows:
        return ContextRows(self.frames, self.offsets, frames, self.features.context)

    def per_frame(self, values: Any) -> np.ndarray:
        return np.repeat(values, np.diff(self.offsets))

    def follows(self, frames: np.ndarray) -> np.ndarray:
        return (np.diff(frames, prepend=-2) == 1) & ~np.isin(frames, self.offsets)


def read_recording(recording: Recording) -> tuple[np.ndarray, int]:
    samples, rate = read_audio(recording.path, recording.channel)
    if recording.span is None:
        return samples, rate
    if recording.span[1] > len(samples) / rate + STEP_SECONDS:
        raise InputError(
            f"{recording.name} ends at {recording.span[1]:g} s, after the end of {recording.path}."
        )
    return samples[round(recording.span[0] * rate) : round(recording.span[1] * rate)], rate


def _content_key(recording: Recording) -> list[Any]:
    try:
        return [file_digest(recording.path), recording.channel, recording.span]
    except OSError as error:
        return [str(error)]  # reported when the file is read


class _Builder:
    def __init__(
        self, recordings: list[Recording], context: Context, n_fitted: int, skip: bool
    ) -> None:
        self.recordings, self.context, self.n_fitted, self.skip = (
            recordings,
            context,
            n_fitted,
            skip,
        )
        self.features = context.frame_features()
        with Team(context.n_threads) as team:
            self.contents = team.map(_content_key, recordings)
        self.projection = (context.learnt or {}).get("projection")
        by_speaker = self.features.normalize == "speaker"
        groups = [r.speaker if by_speaker else r.name for r in recordings]
        numbers: dict[str, int] = {}
        self.groups = [numbers.setdefault(group, len(numbers)) for group in groups]
        settings = {
            k: v
            for k, v in asdict(self.features).items()
            if k in ("deltas", "normalize", "n_components")
        }
        self.key = digest(
            self.contents,
            self.features.extraction_key(),
            settings,
            self.groups,
            n_fitted,
            self.projection,
            skip,
        )

    def _extracted(self, index: int) -> Entry:
        recording = self.recordings[index]

        def build(writer: EntryWriter) -> None:
            samples, rate = read_recording(recording)
            try:
                frames = self.features.extract(
                    resampled(samples, rate, self.features.sample_rate), self.context.n_threads
                )
            except InputError as error:
                raise InputError(f"{recording.path}: {error}") from error
            writer.save(frames=frames)
            writer.info.update(duration=len(samples) / rate, sample_rate=rate, n_frames=len(frames))

        return self.context.cache.get("features", self._file_key(index), build)

    def _file_key(self, index: int) -> list[Any]:
        return [self.contents[index], self.features.extraction_key()]

    def _attempt(self, index: int) -> dict[str, Any] | str:
        try:
            return self._extracted(index).info
        except InputError as error:
            return str(error)

    def extract(self, indices: Any) -> list[Any]:
        """Each recording's facts, or its fault."""
        if not all(self.context.cache.has("features", self._file_key(index)) for index in indices):
            self.features.prepare()
        alone = self.features.threads_itself
        with (
            limit_threads(self.context.n_threads if alone else 1),
            Team(1 if alone else self.context.n_threads) as team,
        ):
            batches = row_blocks(len(indices), 8 * team.size)
            return [
                f
                for batch in tracked(batches, "features", len(batches))
                for f in team.map(self._attempt, indices[batch])
            ]

    def check_size(self, n_classes: int) -> None:
        seconds = sum(
            r.span[1] - r.span[0] if r.span else audio_seconds(r.path) for r in self.recordings
        )
        n_frames, width = int(seconds / STEP_SECONDS), self.features.expected_width
        cached = np.mean(
            [
                self.context.cache.has("features", self._file_key(i))
                for i in range(len(self.recordings))
            ]
        )
        stored_bytes = int(STORED_BYTES_PER_VALUE * (1 - cached / 3) * n_frames * width)
        self.context.check_size(
            n_frames, width * (2 * self.features.context + 1), n_classes, stored_bytes
        )

    def assemble(self, writer: EntryWriter) -> None:
        facts = self.extract(range(len(self.recordings)))
        faults = [fact for fact in facts if isinstance(fact, str)]
        kept = [index for index, fact in enumerate(facts) if not isinstance(fact, str)]
        if faults and not (self.skip and kept):
            report_faults(faults, skip=False)
        moments: dict[int, Moments] = defaultdict(Moments)

        def frames_of(index: int) -> np.ndarray:
            return with_deltas(
                self._extracted(index).arrays["frames"].astype(np.float32), self.features.deltas
            )

        def normalised(index: int) -> np.ndarray:
            return (
                moments[self.groups[index]].standardised(frames_of(index))
                if moments
                else frames_of(index)
            )

        for index in kept if self.features.normalize != "none" else ():
            moments[self.groups[index]].add(frames_of(index))
        projection = self.projection
        if self.features.n_components and projection is None:
            projection = principal_components(
                (normalised(i) for i in kept if i < self.n_fitted), self.features.n_components
            )
        offsets = np.cumsum([0, *(facts[index]["n_frames"] for index in kept)])
        width = (frames_of(kept[0]) if projection is None else projection).shape[1]
        frames = writer.allocate("frames", (offsets[-1], width), np.float32)
        for start, stop, index in zip(offsets, offsets[1:], kept, strict=False):
            frames[start:stop] = (
                normalised(index) if projection is None else project(normalised(index), projection)
            )
        writer.save(
            offsets=offsets,
            kept=np.array(kept),
            **({} if projection is None else {"projection": projection}),
        )
        writer.save(
            **{
                name: np.array([facts[index][name] for index in kept])
                for name in ("duration", "sample_rate")
            }
        )
        writer.info["faults"] = faults


def load_frames(
    recordings: list[Recording],
    context: Context,
    *,
    n_classes: int = 2,
    n_fitted: int | None = None,
    skip: bool = False,
) -> FrameStore:
    """`n_classes` enters the estimate of the run's size. Principal components are fitted on the first `n_fitted`."""
    builder, cache = _Builder(recordings, context, n_fitted or len(recordings), skip), context.cache
    if not cache.has("frames", builder.key):
        builder.check_size(n_classes)
        if cache.size > 1:
            builder.extract(cache.share(range(len(recordings))))
    entry = cache.get("frames", builder.key, builder.assemble)
    report_faults(entry.info["faults"], skip)
    arrays = entry.arrays
    return FrameStore(
        recordings=[recordings[index] for index in arrays["kept"]],
        frames=arrays["frames"],
        offsets=arrays["offsets"],
        durations=arrays["duration"],
        sample_rates=arrays["sample_rate"],
        features=builder.features,
        projection=arrays.get("projection"),
        key=digest(builder.key, builder.features.context),
        skipped=entry.info["faults"],
    )

"""The features of a list of recordings, cached file by file and then as one unstacked array."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import StandardScaler

from measureprop.core.rows import ContextRows, utterances_of
from measureprop.features import framing
from measureprop.features.loading import Context
from measureprop.features.recipes import FrameFeatures
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Sizes
from measureprop.runtime.progress import tracked
from measureprop.runtime.storage import Entry, Writer, digest, file_digest
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.speech.corpus.recordings import report_faults
from measureprop.speech.formats.audio import (
    LOSSY_SUFFIXES,
    OGG_SUFFIXES,
    read_duration,
    resample,
)
from measureprop.speech.formats.loudness import Loudness, frame_decibels
from measureprop.speech.formats.segments import Segment
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError

# All frames in float32, and about half as much again by file, without deltas.
STORED_BYTES_PER_VALUE = 6
FILES_PER_THREAD = 8  # between reports of progress


@dataclass
class FrameStore:
    """All recordings' frames, one after another; `offsets` says where each starts."""

    recordings: list[Recording]  # those that could be read
    frames: np.ndarray
    offsets: np.ndarray
    durations: np.ndarray
    sample_rates: np.ndarray
    features: FrameFeatures
    projection: np.ndarray | None
    key: str
    skipped: list[str]
    cache: Cache
    contents: list[list[object]]  # a key for the sound of each recording

    def centres(self, index: int) -> np.ndarray:
        n_frames = self.offsets[index + 1] - self.offsets[index]
        return framing.frame_centres(n_frames, self.features.sample_rate)

    def segments(self, index: int, label_rate: float | None = None) -> list[Segment]:
        alignment = self.recordings[index].alignment
        if alignment is None:
            return []
        return alignment.to_seconds(self.durations[index], self.sample_rates[index], label_rate)

    def loudness(self, index: int, labelled: list[Segment]) -> Loudness:
        rate = self.features.sample_rate

        def build(writer: Writer) -> None:
            samples = self.recordings[index].read_samples(rate)
            pieces = (samples[chunk] for chunk in framing.chunks(len(samples), rate))
            decibels = [frame_decibels(piece, *framing.window_and_step(rate)) for piece in pieces]
            writer.save(decibels=np.concatenate(decibels))

        entry = self.cache.get("loudness", [self.contents[index], rate], build)
        decibels = entry.arrays["decibels"]
        return Loudness(decibels, framing.frame_centres(len(decibels), rate), labelled)

    def rows(self, frames: np.ndarray) -> ContextRows:
        speakers = np.array(_group_numbers(self.recordings, self.features.normalize))
        return ContextRows(self.frames, self.offsets, frames, self.features.context, speakers)

    def per_frame(self, values: ArrayLike) -> np.ndarray:
        return np.repeat(values, np.diff(self.offsets))

    def recording_of(self, frames: np.ndarray) -> np.ndarray:
        return utterances_of(frames, self.offsets).astype(np.int32)

    def follows(self, frames: np.ndarray) -> np.ndarray:
        return (np.diff(frames, prepend=-2) == 1) & ~np.isin(frames, self.offsets)


def _content_key(recording: Recording) -> list[object]:
    # Caches can hold features of such files that were read in part, or whose channels cancel.
    is_doubted = recording.path.suffix.lower() in LOSSY_SUFFIXES or recording.channel == "mix"
    version = ["checked"] if is_doubted else []
    if recording.path.suffix.lower() in OGG_SUFFIXES and recording.channel not in (None, 0, "mix"):
        version.append("channels in file order")
    try:
        return [file_digest(recording.path), recording.channel, recording.span, *version]
    except OSError as error:
        return [str(error)]  # reported when the file is read


def _group_numbers(recordings: list[Recording], normalize: str) -> list[int]:
    """Number the recordings so that those of one number are normalised together."""
    numbers: dict[str, int] = {}
    names = [r.speaker if normalize == "speaker" else r.name for r in recordings]
    return [numbers.setdefault(name, len(numbers)) for name in names]


class _Builder:
    def __init__(
        self, recordings: list[Recording], context: Context, n_fitted: int, skip: bool
    ) -> None:
        self.recordings = recordings
        self.context = context
        self.n_fitted = n_fitted
        self.skip = skip
        self.features = features = context.frame_features()
        self.extraction_key = features.extraction_key()
        if context.features_code:
            self.extraction_key = [*self.extraction_key, context.features_code]
        with Team(context.n_threads) as team:
            self.contents = team.map(_content_key, recordings)
        self.projection = (context.preprocessing or {}).get("projection")
        self.groups = _group_numbers(recordings, features.normalize)
        settings = {n: getattr(features, n) for n in ("deltas", "normalize", "n_components")}
        how = (self.extraction_key, settings, self.groups, n_fitted, self.projection, skip)
        self.key = digest(self.contents, *how)

    def _file_key(self, index: int) -> list[object]:
        return [self.contents[index], self.extraction_key]

    def _is_cached(self, index: int) -> bool:
        return self.context.cache.has("features", self._file_key(index))

    def _extracted(self, index: int) -> Entry:
        recording = self.recordings[index]

        def build(writer: Writer) -> None:
            samples, rate = recording.read_audio()
            at_our_rate = resample(samples, rate, self.features.sample_rate)
            try:
                frames = self.features.extract(at_our_rate, self.context.n_threads)
            except InputError as error:
                raise InputError(f"{recording.path}: {error}") from error
            writer.save(frames=frames)
            writer.info.update(duration=len(samples) / rate, sample_rate=rate, n_frames=len(frames))

        return self.context.cache.get("features", self._file_key(index), build)

    def _facts_or_fault(self, index: int) -> dict[str, float] | str:
        try:
            return self._extracted(index).info
        except InputError as error:
            return str(error)

    def extract(self, indices: Sequence[int]) -> list[dict[str, float] | str]:
        """Extract features, and return each recording's duration and size, or its error message."""
        if not all(map(self._is_cached, indices)):
            self.features.prepare()
            self.features.move_to(self.context.device)
        n_threads = self.context.n_threads
        n_at_once = 1 if self.features.threads_itself else n_threads
        outcomes = []
        with limit_threads(n_threads // n_at_once), Team(n_at_once) as team:
            batches = row_blocks(len(indices), FILES_PER_THREAD * n_at_once)
            for batch in tracked(batches, "features", len(batches)):
                outcomes += team.map(self._facts_or_fault, indices[batch])
        return outcomes

    def check_size(self, n_classes: int) -> None:
        """Check memory and disk from the audio headers alone, before hours go into features."""
        seconds = sum(
            r.span[1] - r.span[0] if r.span else read_duration(r.path) for r in self.recordings
        )
        n_frames = int(seconds / framing.STEP_SECONDS)
        width = self.features.expected_width
        cached_share = np.mean([self._is_cached(index) for index in range(len(self.recordings))])
        stored_bytes = int(STORED_BYTES_PER_VALUE * (1 - cached_share / 3) * n_frames * width)
        n_columns = width * (2 * self.features.context + 1)
        self.context.check_size(Sizes(n_frames, n_columns, n_classes, 0), stored_bytes)

    def _frames_of(self, index: int) -> np.ndarray:
        frames = self._extracted(index).arrays["frames"].astype(np.float32)
        return framing.with_deltas(frames, self.features.deltas)

    def assemble(self, writer: Writer) -> None:
        outcomes = self.extract(range(len(self.recordings)))
        faults = [outcome for outcome in outcomes if isinstance(outcome, str)]
        kept = {index: facts for index, facts in enumerate(outcomes) if isinstance(facts, dict)}
        if faults and not (self.skip and kept):
            report_faults(faults, skip=False)

        scalers: dict[int, StandardScaler] = defaultdict(StandardScaler)
        if self.features.normalize != "none":
            for index in kept:
                scalers[self.groups[index]].partial_fit(self._frames_of(index).astype(float))

        def normalised(index: int) -> np.ndarray:
            frames = self._frames_of(index)
            return framing.standardised(frames, scalers[self.groups[index]]) if scalers else frames

        projection = self.projection
        if self.features.n_components and projection is None:
            fitted_on = (normalised(index) for index in kept if index < self.n_fitted)
            projection = framing.principal_components(fitted_on, self.features.n_components)
        if projection is None:
            width = self._frames_of(min(kept)).shape[1]
        else:
            width = projection.shape[1]
            writer.save(projection=projection)

        offsets = np.cumsum([0, *(facts["n_frames"] for facts in kept.values())])
        frames = writer.allocate("frames", (offsets[-1], width), np.float32)
        for number, index in enumerate(kept):
            own = normalised(index)
            own = own if projection is None else framing.project(own, projection)
            frames[offsets[number] : offsets[number + 1]] = own
        writer.save(
            offsets=offsets,
            kept=np.array(list(kept)),
            duration=np.array([facts["duration"] for facts in kept.values()]),
            sample_rate=np.array([facts["sample_rate"] for facts in kept.values()]),
        )
        writer.info.update(faults=faults)


def load_frames(
    recordings: list[Recording],
    context: Context,
    *,
    n_classes: int = 2,
    n_fitted: int | None = None,
    skip: bool = False,
) -> FrameStore:
    """Return the recordings' features, which are computed unless they are cached.

    `n_classes` enters the estimate of the run's size. Principal components are fitted on the first
    `n_fitted` recordings. With `skip`, unreadable ones are left out.
    """
    builder = _Builder(recordings, context, n_fitted or len(recordings), skip)
    cache = context.cache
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
        cache=cache,
        contents=[builder.contents[index] for index in arrays["kept"]],
    )

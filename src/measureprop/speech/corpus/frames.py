"""The features of a list of recordings, cached file by file and then as one array of frames."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from measureprop.core.dataset import Dataset
from measureprop.core.rows import ContextRows, find_utterances
from measureprop.features import framing
from measureprop.features.choice import Features
from measureprop.features.layer_axes import LayerAxes
from measureprop.features.loading import Context
from measureprop.features.recipes import FrameFeatures, Mfcc
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import Sizes
from measureprop.runtime.progress import track_progress
from measureprop.runtime.storage import Entry, Writer, digest, file_digest
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.speech.corpus.files import report_faults
from measureprop.speech.formats.audio import LOSSY_SUFFIXES, OGG_SUFFIXES, read_duration, resample
from measureprop.speech.formats.loudness import Loudness, compute_frame_decibels
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.silence import FilledMfcc
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError

# The cache holds each value in float32, and about half as much again in the entries for each file.
STORED_BYTES_PER_VALUE = 6
FILES_PER_THREAD = 8  # Progress is reported after each batch of 8 files per thread.
# Each file's frames are read three times, so up to this many bytes of them are held in memory.
MAX_HELD_BYTES = 1 << 27
Projection = np.ndarray | LayerAxes | None  # onto the principal components, if any are kept


@dataclass
class FrameStore:
    """The frames of all recordings in one array, without their context stacked."""

    recordings: list[Recording]  # those that could be read
    frames: np.ndarray
    offsets: np.ndarray  # each recording's first frame, and then the number of frames
    features: FrameFeatures
    projection: Projection
    key: str
    skipped: list[str]  # the error of each recording that could not be read
    cache: Cache

    def measure_loudness(self, recording: Recording, labelled: list[Segment]) -> Loudness:
        """Return the level of each frame. `labelled` spans show how loud the speech is."""
        rate = self.features.sample_rate

        def build(writer: Writer) -> None:
            samples = recording.read_samples(rate)
            pieces = (samples[chunk] for chunk in framing.iter_chunks(len(samples), rate))
            decibels = [
                compute_frame_decibels(piece, *framing.window_and_step(rate)) for piece in pieces
            ]
            writer.save(decibels=np.concatenate(decibels))

        decibels = self.cache.get("loudness", [recording.audio_key, rate], build).arrays["decibels"]
        return Loudness(decibels, framing.frame_centres(len(decibels), rate), labelled)

    def add_cepstra(self, n_threads: int, *, fills_silence: bool = True) -> None:
        """Give each recording the MFCCs that the aligner works on, unless it has them.

        With `fills_silence`, digital silence is first replaced by the recording's background noise.
        """
        if len(self.recordings[0].cepstra):
            return
        kind = FilledMfcc if fills_silence else Mfcc
        recipe = kind(sample_rate=self.features.sample_rate, deltas=2, context=0)
        extractor = FrameExtractor(Features(recipe), Context(self.cache, n_threads=n_threads))
        cepstra = extractor.load(self.recordings).frames
        for recording in self.recordings:
            recording.cepstra = cepstra[recording.frames]

    def repeat_per_frame(self, values: ArrayLike) -> np.ndarray:
        """Expand a value for each recording into a value for each frame."""
        return np.repeat(values, np.diff(self.offsets))

    def find_recordings(self, frames: np.ndarray) -> np.ndarray:
        """Return the index of each frame's recording."""
        return find_utterances(frames, self.offsets).astype(np.int32)

    def make_dataset(
        self, frames: np.ndarray, labels: np.ndarray, split: np.ndarray, **fields: Any
    ) -> Dataset:
        """Make a data set of these frames. `labels` and `split` cover all the store's frames."""
        speakers = np.array(number_groups(self.recordings, self.features.normalize))
        return Dataset(
            rows=ContextRows(self.frames, self.offsets, frames, self.features.context, speakers),
            labels=labels[frames],
            split=split[frames],
            groups=self.find_recordings(frames),
            follows=(np.diff(frames, prepend=-2) == 1) & ~np.isin(frames, self.offsets),
            **fields,
        )


def _hash_audio(recording: Recording) -> list[object]:
    # These markers distinguish today's decoding of some files from an earlier, faulty one. They
    # must stay, as they are part of the fingerprint that checkpoints and result.json store.
    suffix, channel = recording.path.suffix.lower(), recording.channel
    markers = ["checked"] if suffix in LOSSY_SUFFIXES or channel == "mix" else []
    if suffix in OGG_SUFFIXES and channel not in (None, 0, "mix"):
        markers.append("channels in file order")
    try:
        return [file_digest(recording.path), channel, recording.span, *markers]
    except OSError as error:
        return [str(error)]  # The error is reported when the file is read.


def number_groups(recordings: list[Recording], normalize: str) -> list[int]:
    """Give the same number to the recordings that are normalised together."""
    numbers: dict[str, int] = {}
    names = [r.speaker if normalize == "speaker" else r.name for r in recordings]
    return [numbers.setdefault(name, len(numbers)) for name in names]


class FrameExtractor:
    """Computes the frames of recordings, or reads them from the cache.

    If the recipe keeps principal components, they are fitted unless a `projection` is given.
    """

    def __init__(self, features: Features, context: Context, projection: Projection = None) -> None:
        assert features.recipe is not None
        self.recipe, self.context, self.projection = features.recipe, context, projection
        code_key = features.cache_key()
        self._recipe_key = [*self.recipe.extraction_key(), *([code_key] if code_key else [])]
        self._held: dict[Recording, np.ndarray] = {}
        self._n_held_bytes = 0

    def _add_version(self, key: object) -> object:
        """Add the recipe's `rounding_version` to a cache key, unless it is 0."""
        version = self.recipe.rounding_version
        return [key, version] if version else key

    def _file_key(self, recording: Recording) -> object:
        return self._add_version([recording.audio_key, self._recipe_key])

    def _is_cached(self, recording: Recording) -> bool:
        return self.context.cache.has("features", self._file_key(recording))

    def _compute(self, samples: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the array that is cached for a recording, and its number of frames."""
        frames = self.recipe.extract(samples, self.context.n_threads)
        return frames, len(frames)

    def _extract(self, recording: Recording) -> Entry:
        def build(writer: Writer) -> None:
            samples, rate = recording.read_audio()
            at_our_rate = resample(samples, rate, self.recipe.sample_rate)
            try:
                frames, n_frames = self._compute(at_our_rate)
            except InputError as error:
                raise InputError(f"{recording.path}: {error}") from error
            writer.save(frames=frames)
            writer.info.update(duration=len(samples) / rate, sample_rate=rate, n_frames=n_frames)

        return self.context.cache.get("features", self._file_key(recording), build)

    def _read_extracted(self, recording: Recording) -> np.ndarray:
        held = self._held.get(recording)
        return self._extract(recording).arrays["frames"] if held is None else held

    def _extract_all(self, recordings: Sequence[Recording]) -> list[dict[str, Any] | str]:
        """Extract features, and return each recording's duration and size, or its error message."""

        def try_to_extract(recording: Recording) -> dict[str, Any] | str:
            try:
                entry = self._extract(recording)
            except InputError as error:
                return str(error)
            self._n_held_bytes += entry.arrays["frames"].nbytes
            if self._n_held_bytes <= MAX_HELD_BYTES:
                self._held[recording] = entry.arrays["frames"].copy()
            return entry.info

        if not all(map(self._is_cached, recordings)):
            self.recipe.prepare(self.context.device)
        n_threads = self.context.n_threads
        n_workers = 1 if self.recipe.manages_threads else n_threads
        outcomes = []
        with limit_threads(n_threads // n_workers), Team(n_workers) as team:
            batches = row_blocks(len(recordings), FILES_PER_THREAD * n_workers)
            for batch in track_progress(batches, "features", len(batches)):
                outcomes += team.map(try_to_extract, recordings[batch])
        return outcomes

    def _extract_share(self, recordings: list[Recording]) -> None:
        """Do this MPI rank's share of the work that is cached in parts."""
        self._extract_all(self.context.cache.share(recordings))

    def _estimate_bytes(self, cached_share: float) -> float:
        """Return the bytes that the cache will gain for each frame, if some files are in it."""
        # The entries for each file are a third of the total.
        return STORED_BYTES_PER_VALUE * (1 - cached_share / 3) * self.recipe.expected_width

    def _check_size(self, recordings: list[Recording], n_classes: int) -> None:
        """Check memory and disk from the audio headers alone, before hours go into features."""
        seconds = sum(
            r.span[1] - r.span[0] if r.span else read_duration(r.path) for r in recordings
        )
        n_frames = int(seconds / framing.STEP_SECONDS)
        cached_share = float(np.mean(list(map(self._is_cached, recordings))))
        stored_bytes = int(n_frames * self._estimate_bytes(cached_share))
        n_columns = self.recipe.expected_width * (2 * self.recipe.context + 1)
        width = self.recipe.expected_width if self.recipe.context else 0
        self.context.check_size(Sizes(n_frames, n_columns, n_classes, 0, width), stored_bytes)

    def _assemble(
        self, writer: Writer, recordings: list[Recording], n_fitted: int, skip: bool
    ) -> None:
        """Write the frames of all readable recordings as one array, with their offsets."""
        outcomes = self._extract_all(recordings)
        faults = [outcome for outcome in outcomes if isinstance(outcome, str)]
        kept = {index: info for index, info in enumerate(outcomes) if isinstance(info, dict)}
        if not (skip and kept):  # Raise before the entry is cached. `load` warns of skipped files.
            report_faults(faults, skip=False)
        offsets = np.cumsum([0, *(info["n_frames"] for info in kept.values())])
        places = {
            index: slice(*ends)
            for index, ends in zip(kept, pairwise(offsets.tolist()), strict=True)
        }
        self._write_frames(writer, recordings, places, n_fitted)
        self._held.clear()
        writer.save(
            offsets=offsets,
            kept=np.array(list(kept)),
            duration=np.array([info["duration"] for info in kept.values()]),
            sample_rate=np.array([info["sample_rate"] for info in kept.values()]),
        )
        writer.info.update(faults=faults)

    def _write_frames(
        self, writer: Writer, recordings: list[Recording], places: dict[int, slice], n_fitted: int
    ) -> None:
        """Add deltas to each file's frames, normalise and project them, and write them in place.

        `places` maps the index of each readable recording to its range among all frames.
        """

        def read_frames(index: int) -> np.ndarray:
            frames = self._read_extracted(recordings[index]).astype(np.float32)
            return framing.append_deltas(frames, self.recipe.deltas)

        groups = number_groups(recordings, self.recipe.normalize)
        moments: dict[int, framing.Moments] = defaultdict(framing.Moments)
        if self.recipe.normalize != "none":
            for index in places:
                moments[groups[index]].add(read_frames(index))

        def read_normalised(index: int) -> np.ndarray:
            frames = read_frames(index)
            return moments[groups[index]].standardise(frames) if moments else frames

        projection = self.projection
        assert not isinstance(projection, LayerAxes)
        if self.recipe.n_components and projection is None:
            fitted_on = (read_normalised(index) for index in places if index < n_fitted)
            projection = framing.fit_pca(fitted_on, self.recipe.n_components)
        if projection is not None:
            writer.save(projection=projection)

        width = (read_frames(min(places)) if projection is None else projection).shape[1]
        frames = writer.allocate("frames", (places[max(places)].stop, width), np.float32)
        for index, place in places.items():
            own = read_normalised(index)
            frames[place] = own if projection is None else framing.project(own, projection)

    def _assembly_key(self, recordings: list[Recording]) -> list[object]:
        """Return what `_write_frames` depends on, besides the keys of `FrameFeatures`."""
        return [self.projection]

    def _finish(self, store: FrameStore, entry: Entry) -> None:
        """Add to the store what `_write_frames` wrote besides the frames."""
        store.projection = entry.arrays.get("projection")

    def load(
        self,
        recordings: list[Recording],
        *,
        n_classes: int = 2,
        n_fitted: int | None = None,
        skip: bool = False,
    ) -> FrameStore:
        """Return the frames, with copies of the recordings that know their range among them.

        `n_classes` enters the estimate of the run's size. Principal components are fitted on the
        first `n_fitted` recordings. With `skip`, unreadable recordings are left out.
        """
        recipe, cache, n_fitted = self.recipe, self.context.cache, n_fitted or len(recordings)
        with Team(self.context.n_threads) as team:
            keys = team.map(_hash_audio, recordings)
        recordings = [replace(r, audio_key=key) for r, key in zip(recordings, keys, strict=True)]
        steps = {name: getattr(recipe, name) for name in ("deltas", "normalize", "n_components")}
        groups = number_groups(recordings, recipe.normalize)
        assembly = self._assembly_key(recordings)
        key = digest(keys, self._recipe_key, steps, groups, n_fitted, *assembly, skip)
        stored = self._add_version(key)
        if not cache.has("frames", stored):
            self._check_size(recordings, n_classes)
            if cache.size > 1:
                self._extract_share(recordings)
        entry = cache.get("frames", stored, lambda w: self._assemble(w, recordings, n_fitted, skip))
        report_faults(entry.info["faults"], skip)

        arrays, offsets = entry.arrays, entry.arrays["offsets"]
        kept = [recordings[index] for index in arrays["kept"]]
        # Every recording's frames have the same times, so the recordings share one array of them.
        centres = framing.frame_centres(np.diff(offsets).max(), recipe.sample_rate)
        for number, (first, stop) in enumerate(pairwise(offsets.tolist())):
            recording = kept[number]
            recording.frames, recording.centres = slice(first, stop), centres[: stop - first]
            recording.duration = float(arrays["duration"][number])
            recording.sample_rate = int(arrays["sample_rate"][number])
        store = FrameStore(
            recordings=kept,
            frames=arrays["frames"],
            offsets=offsets,
            features=recipe,
            projection=None,
            key=digest(key, recipe.context),
            skipped=entry.info["faults"],
            cache=cache,
        )
        self._finish(store, entry)
        return store

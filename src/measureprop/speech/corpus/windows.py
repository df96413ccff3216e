"""Extracting Whisper's features for a corpus, with a speaker's recordings packed into windows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import TypeVar

import numpy as np

from measureprop.core.rows import sample_evenly
from measureprop.features.framing import check_samples, count_frames
from measureprop.features.layer_axes import LayerAxes, fit_axes, standardise, sum_powers
from measureprop.features.networks import MELS_PER_STATE
from measureprop.features.whisper import Excerpt, Whisper, cut_recording, pack_windows
from measureprop.runtime.progress import track_progress
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.speech.corpus.frames import FrameExtractor, FrameStore, number_groups
from measureprop.speech.recording import Recording

# Principal components are fitted on about 16,000 states, which are drawn from up to 500 windows.
MAX_PCA_STATES = 16_000
MAX_PCA_WINDOWS = 500
THREAD_BYTES_PER_COLUMN = 50_000  # the memory that a thread needs for each column of the states
Result = TypeVar("Result")
Window = list[Excerpt]


class WindowExtractor(FrameExtractor):
    """Caches each file's log mels, each window's states, and the corpus's principal components."""

    recipe: Whisper

    def _compute(self, samples: np.ndarray) -> tuple[np.ndarray, int]:
        mels = self.recipe.compute_mels(check_samples(samples, self.recipe.sample_rate))
        return mels.astype(np.float16), count_frames(len(samples), self.recipe.sample_rate)

    def _assembly_key(self, recordings: list[Recording]) -> list[object]:
        speakers = number_groups(recordings, "speaker")
        axes = asdict(self.projection).values() if isinstance(self.projection, LayerAxes) else ()
        return [self.recipe.layers, self.recipe.boundary_layers, speakers, *axes]

    def _estimate_bytes(self, cached_share: float) -> float:
        recipe = self.recipe
        states = 2 * recipe.state_width / MELS_PER_STATE
        # The states are in float16, and a tenth is added for the log mels, the cepstra and the
        # margins of long recordings. The two sets of components are in float32 and float16.
        return 1.1 * states * (1 - cached_share) + (4 + 2) * recipe.expected_width

    def _count_threads(self) -> int:
        """Return the number of windows to work on at once, within half of the memory limit."""
        n_threads, limit = self.context.n_threads, self.context.memory_limit
        per_thread = THREAD_BYTES_PER_COLUMN * self.recipe.state_width
        return min(n_threads, max(1, limit // (2 * per_thread))) if limit else n_threads

    def _plan_windows(self, recordings: list[Recording], n_frames: dict[int, int]) -> list[Window]:
        by_speaker: dict[str, list[Excerpt]] = defaultdict(list)
        for index, count in n_frames.items():
            by_speaker[recordings[index].speaker] += cut_recording(index, count)
        keys = [recording.audio_key for recording in recordings]
        return [window for own in by_speaker.values() for window in pack_windows(own, keys)]

    def _window_key(self, recordings: list[Recording], window: Window) -> list[object]:
        parts = [[recordings[e.recording].audio_key, e.mels.start, e.mels.stop] for e in window]
        return [parts, self._recipe_key, self.recipe.state_layers]

    def _map_windows(
        self,
        recordings: list[Recording],
        windows: Sequence[Window],
        stage_name: str,
        function: Callable[[Excerpt, np.ndarray], Result],
    ) -> Iterator[Result]:
        """Yield `function(excerpt, states)` for each excerpt. Uncached windows are encoded first.

        Each window has one thread, so that the results don't depend on the number of threads.
        """
        cache = self.context.cache

        def apply(window: Window) -> list[Result]:
            def build(writer: Writer) -> None:
                mels = [self._read_extracted(recordings[e.recording]) for e in window]
                writer.save(states=self.recipe.encode_window(window, mels))

            states = cache.get("states", self._window_key(recordings, window), build)
            ends = np.cumsum([excerpt.n_states for excerpt in window])
            return list(map(function, window, np.split(states.arrays["states"], ends[:-1])))

        is_cached = all(cache.has("states", self._window_key(recordings, w)) for w in windows)
        network = nullcontext() if is_cached else self.recipe.use_network(self.context.device)
        with network, limit_threads(1), Team(self._count_threads()) as team:
            batches = row_blocks(len(windows), team.size)
            for batch in track_progress(batches, stage_name, len(batches)):
                for results in team.map(apply, windows[batch]):
                    yield from results

    def _extract_share(self, recordings: list[Recording]) -> None:
        super()._extract_share(recordings)
        outcomes = enumerate(self._extract_all(recordings))
        n_frames = {index: info["n_frames"] for index, info in outcomes if isinstance(info, dict)}
        own = self.context.cache.share(self._plan_windows(recordings, n_frames))
        list(self._map_windows(recordings, own, "encoder", lambda *_: None))

    def _fit_axes(
        self,
        recordings: list[Recording],
        windows: list[Window],
        normalise: Callable[[Excerpt, np.ndarray], np.ndarray],
    ) -> list[np.ndarray]:
        """Return the principal axes of `layers` and of `boundary_layers`."""
        recipe = self.recipe
        windows = [windows[number] for number in sample_evenly(len(windows), MAX_PCA_WINDOWS)]
        share = MAX_PCA_STATES / sum(excerpt.n_states for window in windows for excerpt in window)

        def draw(excerpt: Excerpt, states: np.ndarray) -> np.ndarray:
            rng = np.random.default_rng([excerpt.recording, excerpt.frames.start])
            return normalise(excerpt, states[rng.random(len(states)) < share]).astype(np.float16)

        sample = np.vstack(list(self._map_windows(recordings, windows, "components", draw)))
        return [
            fit_axes(sample, recipe.find_columns(layers), recipe.n_components)
            for layers in (recipe.layers, recipe.boundary_layers)
        ]

    def _write_frames(
        self, writer: Writer, recordings: list[Recording], places: dict[int, slice], n_fitted: int
    ) -> None:
        recipe, axes = self.recipe, self.projection
        n_frames = {index: place.stop - place.start for index, place in places.items()}
        windows = self._plan_windows(recordings, n_frames)

        # The sums are on disk, because a large corpus may have as many speakers as files.
        groups = number_groups(recordings, recipe.normalize)
        counts = np.zeros(max(groups) + 1, int)
        sums = writer.allocate("sums", (len(counts), 2, recipe.state_width), float)
        measured = self._map_windows(
            recordings, windows, "encoder", lambda e, s: (e, sum_powers(s))
        )
        for excerpt, own in measured:
            counts[groups[excerpt.recording]] += excerpt.n_states
            sums[groups[excerpt.recording]] += own
        fitted = slice(max(groups[:n_fitted]) + 1)
        prior = sums[fitted].sum(axis=0) / counts[fitted].sum()
        prior = axes.moments if isinstance(axes, LayerAxes) else prior

        def normalise(excerpt: Excerpt, states: np.ndarray) -> np.ndarray:
            if recipe.normalize == "none":  # Only the corpus's moments are used.
                return standardise(states, np.zeros(()), 0, prior)
            group = groups[excerpt.recording]
            return standardise(states, sums[group], counts[group], prior)

        if not isinstance(axes, LayerAxes):
            training = [window for window in windows if window[0].recording < n_fitted]
            axes = LayerAxes(prior, *self._fit_axes(recordings, training, normalise))
        writer.save(**asdict(axes))

        n_rows = sum(n_frames.values())
        phone_frames = writer.allocate("frames", (n_rows, axes.phones.shape[1]), np.float32)
        shape = (n_rows, axes.boundaries.shape[1])
        boundary_frames = writer.allocate("boundary_frames", shape, np.float16)
        outputs = (
            (phone_frames, recipe.find_columns(recipe.layers), axes.phones),
            (boundary_frames, recipe.find_columns(recipe.boundary_layers), axes.boundaries),
        )

        def project(excerpt: Excerpt, states: np.ndarray) -> None:
            states = normalise(excerpt, states)
            for frames, columns, matrix in outputs:
                components = states.take(columns, axis=1) @ matrix
                frames[places[excerpt.recording]][excerpt.frames] = excerpt.to_frames(components)

        list(self._map_windows(recordings, windows, "features", project))

    def _finish(self, store: FrameStore, entry: Entry) -> None:
        arrays = entry.arrays
        store.projection = LayerAxes(arrays["moments"], arrays["phones"], arrays["boundaries"])
        store.add_cepstra(self.context.n_threads)
        for recording in store.recordings:
            recording.phone_features = arrays["frames"][recording.frames]
            recording.boundary_features = arrays["boundary_frames"][recording.frames]

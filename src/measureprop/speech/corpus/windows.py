"""The frames of a corpus from Whisper, which encodes several recordings in each window."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import TypeVar

import numpy as np

from measureprop.features.framing import check_samples, count_frames
from measureprop.features.layer_axes import LayerAxes, Moments, fit_axes
from measureprop.features.networks import MELS_PER_STATE
from measureprop.features.whisper import Excerpt, Whisper, cut_recording, pack_windows
from measureprop.runtime.progress import track_progress
from measureprop.runtime.storage import Entry, Writer
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.speech.corpus.frames import FrameExtractor, FrameStore, number_groups
from measureprop.speech.recording import Recording

MAX_PCA_STATES = 16_000  # Principal components are fitted on an even sample of at most this size.
Result = TypeVar("Result")
Window = list[Excerpt]


class WindowExtractor(FrameExtractor):
    """Caches each file's log mels, then each window's states, and then the components of all."""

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
        states = 2 * len(recipe.state_layers) * recipe.layer_width / MELS_PER_STATE
        # A tenth is added for the log mels, the cepstra and the margins of long recordings.
        return 1.1 * states * (1 - cached_share) + (4 + 2) * recipe.expected_width

    def _plan_windows(self, recordings: list[Recording], n_frames: dict[int, int]) -> list[Window]:
        by_speaker = defaultdict(list)
        for index, count in n_frames.items():
            by_speaker[recordings[index].speaker] += cut_recording(index, count)
        return [window for own in by_speaker.values() for window in pack_windows(own)]

    def _window_key(self, recordings: list[Recording], window: Window) -> list[object]:
        parts = [[recordings[e.recording].audio_key, e.mels.start, e.mels.stop] for e in window]
        return [parts, self._recipe_key, self.recipe.state_layers]

    def _map_windows(
        self,
        recordings: list[Recording],
        windows: Sequence[Window],
        what: str,
        function: Callable[[Excerpt, np.ndarray], Result],
    ) -> Iterator[Result]:
        """Yield `function` of each excerpt and its states, which are encoded unless cached.

        Each window has one thread, so that the results don't depend on the number of threads.
        """
        cache = self.context.cache

        def apply(window: Window) -> list[Result]:
            def build(writer: Writer) -> None:
                mels = [self._extract(recordings[e.recording]).arrays["frames"] for e in window]
                writer.save(states=self.recipe.encode_window(window, mels))

            states = cache.get("states", self._window_key(recordings, window), build)
            ends = np.cumsum([excerpt.n_states for excerpt in window])
            return list(map(function, window, np.split(states.arrays["states"], ends[:-1])))

        if not all(cache.has("states", self._window_key(recordings, w)) for w in windows):
            self.recipe.prepare(self.context.device)
            import torch

            torch.set_num_threads(1)
        with limit_threads(1), Team(self.context.n_threads) as team:
            batches = row_blocks(len(windows), team.size)
            for batch in track_progress(batches, what, len(batches)):
                for results in team.map(apply, windows[batch]):
                    yield from results

    def _extract_share(self, recordings: list[Recording]) -> None:
        super()._extract_share(recordings)
        outcomes = enumerate(self._extract_all(recordings))
        n_frames = {index: info["n_frames"] for index, info in outcomes if isinstance(info, dict)}
        own = self.context.cache.share(self._plan_windows(recordings, n_frames))
        list(self._map_windows(recordings, own, "encoder", lambda *_: None))

    def _write_frames(
        self, writer: Writer, recordings: list[Recording], places: dict[int, slice], n_fitted: int
    ) -> None:
        recipe = self.recipe
        n_frames = {index: place.stop - place.start for index, place in places.items()}
        windows = self._plan_windows(recordings, n_frames)
        groups = number_groups(recordings, recipe.normalize)

        def measure(excerpt: Excerpt, states: np.ndarray) -> tuple[int, Moments]:
            return groups[excerpt.recording], Moments.measure(states)

        moments: dict[int, Moments] = {}
        for group, own in self._map_windows(recordings, windows, "encoder", measure):
            moments[group] = moments[group] + own if group in moments else own

        def standardise(excerpt: Excerpt, states: np.ndarray) -> np.ndarray:
            if recipe.normalize == "none":
                return states.astype(np.float32)
            return moments[groups[excerpt.recording]].standardise(states)

        axes = self.projection
        if not isinstance(axes, LayerAxes):
            fitted = [window for window in windows if window[0].recording < n_fitted]
            step = -(-sum(e.n_states for window in fitted for e in window) // MAX_PCA_STATES)
            parts = self._map_windows(
                recordings, fitted, "principal components", lambda e, s: standardise(e, s[::step])
            )
            sample = np.concatenate(list(parts))
            axes = LayerAxes(
                fit_axes(sample, recipe.find_columns(recipe.layers), recipe.n_components),
                fit_axes(sample, recipe.find_columns(recipe.boundary_layers), recipe.n_components),
            )
        writer.save(**asdict(axes))

        n_rows = sum(n_frames.values())
        high = writer.allocate("frames", (n_rows, axes.phones.shape[1]), np.float32)
        low = writer.allocate("boundary_frames", (n_rows, axes.boundaries.shape[1]), np.float16)
        outputs = (
            (high, recipe.find_columns(recipe.layers), axes.phones),
            (low, recipe.find_columns(recipe.boundary_layers), axes.boundaries),
        )

        def project(excerpt: Excerpt, states: np.ndarray) -> None:
            states = standardise(excerpt, states)
            for frames, columns, matrix in outputs:
                components = states.take(columns, axis=1) @ matrix
                frames[places[excerpt.recording]][excerpt.frames] = excerpt.to_frames(components)

        list(self._map_windows(recordings, windows, "features", project))

    def _finish(self, store: FrameStore, entry: Entry) -> None:
        arrays = entry.arrays
        store.projection = LayerAxes(arrays["phones"], arrays["boundaries"])
        store.add_cepstra(self.context.n_threads)
        for recording in store.recordings:
            recording.phone_features = arrays["frames"][recording.frames]
            recording.boundary_features = arrays["boundary_frames"][recording.frames]

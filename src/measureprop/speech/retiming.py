"""Refining the boundaries of decoded phones, with the same model as for aligned phones."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import ALL_ROWS, Index
from measureprop.core.sequences import find_boundaries
from measureprop.features.framing import STEP_SECONDS
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.speech.alignment.aligner import AlignedCorpus, Aligner
from measureprop.speech.alignment.boundaries import BoundaryModel, BoundaryPlacer, fit_boundaries
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.corpus.origin import SpeechOrigin, speech_origin
from measureprop.speech.formats.segment_arrays import Segments


class _RetimedPosterior(PosteriorView):
    """A decoded posterior after its boundaries have moved.

    A frame that now lies in another phone copies the nearest frame that was decoded as that phone.
    Its own probabilities favour its old phone, and would lower the confidence of the new one.
    """

    def __init__(self, source: Posterior, source_rows: np.ndarray) -> None:
        super().__init__(source, source.classes)
        self._source_rows = source_rows

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.scores(self._source_rows[rows])

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.probabilities(self._source_rows[rows])

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.log_odds(self._source_rows[rows])

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._source.best(self._source_rows[rows])


@dataclass(frozen=True)
class Retimer:
    """Moves the boundaries between decoded phones. The phones, and the ends of a run, stay."""

    model: BoundaryModel
    n_threads: int = 1  # never saved

    def apply(
        self, decoded: Posterior, origin: SpeechOrigin, indices: list[int], *, whole: bool = False
    ) -> tuple[Posterior, SpeechOrigin]:
        """Retime these recordings, and return the frames' posterior and an origin with the times.

        Only the gaps of a partly labelled recording are retimed, unless it was decoded `whole`.
        """
        source_rows, onsets = np.arange(len(decoded)), np.full(len(decoded), np.nan)
        codes = pd.Index(self.model.phones).get_indexer(decoded.classes.astype(str))
        codes[codes < 0] = len(self.model.phones)

        def retime(index: int) -> None:
            recording = origin.recordings[index]
            placer = BoundaryPlacer(self.model, recording, max(origin.min_duration, STEP_SECONDS))
            for rows, span in origin.find_runs(index, whole=whole):
                path, frames = decoded.best(rows), origin.frames[rows] - recording.frames.start
                edges = np.r_[0, find_boundaries(path), len(path)]
                rough = recording.time_before(frames[edges[1:-1]])
                times = np.array(placer.refine(codes[path[edges[:-1]]], rough, span))
                # As in `label_frames`, a frame centred on a boundary belongs to the later phone.
                firsts = np.searchsorted(recording.centres[frames] + 1e-5, times)
                new_phones = firsts.searchsorted(np.arange(len(path)), "right")
                limits = rows.start + edges[new_phones], rows.start + edges[new_phones + 1] - 1
                source_rows[rows] = source_rows[rows].clip(*limits)
                onsets[rows][firsts[firsts < len(path)]] = times[firsts < len(path)]

        with stage("decode"):
            map_in_parallel(retime, indices, self.n_threads)
        return _RetimedPosterior(decoded, source_rows), replace(origin, onsets=onsets)


def fit_retimer(task: Task, y: np.ndarray, aligner: Aligner | None) -> Retimer | None:
    """Use the aligner's boundary model, or else fit one on the labels in `y`.

    With neither an aligner nor an encoder, the result is None: retiming would then take a large
    share of a quick run's time.
    """
    origin, n_threads = speech_origin(task.dataset), task.runtime.n_threads
    if aligner:
        return Retimer(aligner.boundaries, n_threads)
    if origin.recordings[0].boundary_features is None:
        return None
    phones = list(dict.fromkeys([*map(str, task.dataset.classes), origin.pause]))
    lexicon = Lexicon(phones=phones, pause=phones.index(origin.pause))
    with stage("decode"):
        corpus = origin.keep_given_segments(origin.recordings, y)
        return Retimer(fit_boundaries(corpus, lexicon, task.seed), n_threads)


def find_unaligned(origin: SpeechOrigin, aligned: AlignedCorpus | None) -> list[int]:
    """Return the recordings to label that aligned phones don't cover from end to end."""

    def is_covered(index: int) -> bool:
        speech = aligned and aligned.recordings.get(index)
        spans = Segments.from_rows(sorted(speech.phones) if speech else []).merge()
        return bool(spans.durations.sum() > origin.recordings[index].duration - STEP_SECONDS)

    return [index for index in origin.wanted if not is_covered(index)]

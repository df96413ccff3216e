"""What `dataset=speech` and `dataset=switchboard` share: only some recordings have alignments."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measureprop._checks import InputError, check_choice, check_number, import_extra
from measureprop._storage import digest
from measureprop.datasets.dataset import DEV, POOL, TEST, UNLABELED, Context, Dataset
from measureprop.datasets.speech.frames import FrameStore, load_frames
from measureprop.datasets.speech.output import SpeechOrigin
from measureprop.datasets.speech.recordings import Recording, report_faults
from measureprop.speech.alignments import Segment, frame_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PartlyLabelledSpeech:
    root: str | None = None
    holdout: float = (
        0.2  # the share of labelled utterances to test on; half as many again are the dev set
    )
    unlabeled_fraction: float = 1.0
    skip_unreadable: bool = False
    min_duration: float = 0.03
    posteriors: str = "npy"

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, at_least=0, at_most=0.5)
        check_number("unlabeled_fraction", self.unlabeled_fraction, at_least=0, at_most=1)
        check_number("min_duration", self.min_duration, at_least=0)
        check_choice("posteriors", self.posteriors, ("npy", "ark", "none"))
        if self.posteriors == "ark":
            import_extra("kaldiio", extra="kaldi", purpose="dataset.posteriors=ark")

    def _with_unlabelled_share(self, recordings: list[Recording]) -> list[Recording]:
        """Shares are nested and don't depend on the seed, so that seeds share the graph."""
        unlabelled = sorted((r.name for r in recordings if not r.alignment), key=digest)
        dropped = set(unlabelled[int(np.ceil(self.unlabeled_fraction * len(unlabelled) - 1e-9)) :])
        return [recording for recording in recordings if recording.name not in dropped]

    def _roles(self, labelled: np.ndarray, seed: int) -> np.ndarray:
        roles = np.where(labelled, POOL, UNLABELED).astype(np.int8)
        shuffled = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(labelled))
        n_test, n_dev = round(self.holdout * len(shuffled)), round(self.holdout * len(shuffled) / 2)
        if self.holdout and len(shuffled) and not n_test:
            logger.warning(
                "%d labelled recording(s) are too few to hold one out, so no accuracy is reported.",
                len(shuffled),
            )
        roles[shuffled[:n_test]], roles[shuffled[n_test : n_test + n_dev]] = TEST, DEV
        return roles

    def _segments(
        self, store: FrameStore, rename: Callable[[str], str]
    ) -> tuple[list[list[Segment]], list[str]]:
        segments, faults = [], []
        for index in range(len(store.recordings)):
            try:
                named = (
                    segment._replace(label=rename(segment.label))
                    for segment in store.segments(index)
                )
                segments.append([segment for segment in named if segment.label])
            except InputError as error:
                segments.append([])
                faults.append(str(error))
        report_faults(faults, self.skip_unreadable)
        return segments, faults

    def _dataset(
        self,
        recordings: list[Recording],
        context: Context,
        *,
        title: str,
        rename: Callable[[str], str],
        faults: list[str],
        covered: dict[str, list[Segment]] | None = None,
    ) -> Dataset:
        """`covered` holds stretches to leave out, as other recordings already stand for them."""
        names = {
            segment.label for r in recordings if r.alignment for segment in r.alignment.segments
        }
        n_classes = len(set(map(rename, names)) - {""})
        recordings = self._with_unlabelled_share(recordings)
        store = load_frames(recordings, context, n_classes=n_classes, skip=self.skip_unreadable)
        segments, more_faults = self._segments(store, rename)
        classes = sorted({segment.label for alignment in segments for segment in alignment})
        codes = {name: code for code, name in enumerate(classes)}
        labels, keep = np.empty(len(store.frames), np.int32), np.ones(len(store.frames), bool)
        for index, recording in enumerate(store.recordings):
            where = slice(*store.offsets[index : index + 2])
            labels[where] = frame_labels(segments[index], store.centres(index), codes)
            if covered and recording.name in covered:
                keep[where] = (
                    frame_labels(covered[recording.name], store.centres(index), {"": 0}) < 0
                )
        labelled, frames = (
            np.array([bool(alignment) for alignment in segments]),
            np.flatnonzero(keep),
        )
        split = np.where(
            labels < 0, np.int8(UNLABELED), store.per_frame(self._roles(labelled, context.seed))
        )
        wanted = np.flatnonzero(~labelled | (context.preprocessing is not None)).tolist()
        return Dataset(
            rows=store.rows(frames),
            labels=labels[frames],
            classes=np.array(classes),
            split=split[frames],
            fingerprint=digest(store.key, frames),
            title=title,
            details={
                "labelled_recordings": int(labelled.sum()),
                "unlabelled_recordings": int((~labelled).sum()),
                "minutes": float(store.durations.sum() / 60),
                "skipped": [*faults, *store.skipped, *more_faults],
            },
            groups=store.recording_of(frames),
            follows=store.follows(frames),
            origin=SpeechOrigin(store, frames, wanted, self.min_duration, self.posteriors),
            exports=True,
            preprocessing={"projection": store.projection},
        )

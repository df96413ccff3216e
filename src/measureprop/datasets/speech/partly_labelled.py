"""What `dataset=speech` and `dataset=switchboard` share: only some recordings have alignments."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measureprop._checks import InputError, check_choice, check_number, import_extra
from measureprop._labels import check_class_count
from measureprop._storage import digest
from measureprop._text import check_encoding, composed, warn_of_letter_case
from measureprop.datasets.dataset import Context, Dataset
from measureprop.datasets.speech.frames import FrameStore, load_frames
from measureprop.datasets.speech.output import PartlyLabelled, SpeechOrigin
from measureprop.datasets.speech.recordings import Recording, listed, report_faults
from measureprop.datasets.splits import DEV, POOL, TEST, UNLABELED
from measureprop.features.framing import STEP_SECONDS
from measureprop.speech.alignments import frame_labels
from measureprop.speech.segments import UNREACHED, Segment

LONGEST_PAUSE = 5.0  # seconds; a longer empty stretch looks like speech that is yet to be labelled
LEAST_TO_FILL = 0.5  # seconds; shorter gaps alone don't make a recording partly labelled
NOTABLE_PAUSE_SHARE = 0.02
logger = logging.getLogger(__name__)


def _empty_stretches(segments: list[Segment], duration: float) -> list[Segment]:
    """Empty intervals, and the gaps that other formats leave in their place."""
    filled = [s for s in segments if s.label and s.end > s.start]
    starts = [0.0, *(segment.end for segment in filled)]
    ends = [*(segment.start for segment in filled), duration]
    gaps = (Segment(start, end, "") for start, end in zip(starts, ends, strict=True))
    return [gap for gap in gaps if gap.end - gap.start > STEP_SECONDS + 1e-3] if filled else []


def _seconds(segments: list[Segment]) -> float:
    return sum(segment.end - segment.start for segment in segments)


def _warn_of_pauses(pauses: list[Segment], labelled_seconds: float) -> None:
    if pauses and _seconds(pauses) >= NOTABLE_PAUSE_SHARE * labelled_seconds:
        logger.warning(
            "%d empty stretch(es) in the alignments, %.1f s in all, look like pauses. They count "
            "as unlabelled, so pauses may come out as phones. dataset.empty_label=sil makes them a "
            "class.",
            len(pauses),
            _seconds(pauses),
        )


@dataclass(frozen=True, kw_only=True)
class PartlyLabelledSpeech:
    """conf/dataset/speech.yaml explains each setting."""

    root: str | None = None
    holdout: float = 0.2
    unlabeled_fraction: float = 1.0
    skip_unreadable: bool = False
    min_duration: float = 0.03
    posteriors: str = "npy"
    empty_label: str | None = None
    label_rate: float | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, at_least=0, at_most=0.5)
        check_number("unlabeled_fraction", self.unlabeled_fraction, at_least=0, at_most=1)
        check_number("min_duration", self.min_duration, at_least=0)
        check_number("label_rate", self.label_rate, above=0, optional=True)
        check_choice("posteriors", self.posteriors, ("npy", "ark", "none"))
        check_encoding(self.encoding)
        if self.posteriors == "ark":
            import_extra("kaldiio", extra="kaldi", purpose="dataset.posteriors=ark")

    def _with_unlabelled_share(self, recordings: list[Recording]) -> list[Recording]:
        """Shares are nested and don't depend on the seed, so that seeds share the graph."""
        unlabelled = sorted((r.name for r in recordings if not r.alignment), key=digest)
        n_kept = int(np.ceil(self.unlabeled_fraction * len(unlabelled) - 1e-9))
        dropped = set(unlabelled[n_kept:])
        return [recording for recording in recordings if recording.name not in dropped]

    def _roles(self, labelled: np.ndarray, seed: int) -> np.ndarray:
        roles = np.where(labelled, POOL, UNLABELED).astype(np.int8)
        shuffled = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(labelled))
        n_test = round(self.holdout * len(shuffled))
        n_dev = round(self.holdout * len(shuffled) / 2)
        if self.holdout and len(shuffled) and not n_test:
            logger.warning(
                "%d labelled recording(s) are too few to hold one out, so no accuracy is reported.",
                len(shuffled),
            )
        roles[shuffled[:n_test]] = TEST
        roles[shuffled[n_test : n_test + n_dev]] = DEV
        return roles

    def _segments(
        self, store: FrameStore, rename: Callable[[str], str]
    ) -> tuple[list[list[Segment]], dict[int, PartlyLabelled], list[str]]:
        """Each recording's labelled segments, those with more to label, and any skipped faults."""
        unfinished = {}
        alignments: list[list[Segment]] = []
        faults = []
        all_pauses = []
        barely_covered = []
        for index, recording in enumerate(store.recordings):
            try:
                given = store.segments(index, self.label_rate)
            except InputError as error:
                given = []
                faults.append(str(error))
            duration = float(store.durations[index])
            if given and recording.alignment and given[-1].end < duration / 2:
                barely_covered.append(
                    f"{recording.alignment.path}: {given[-1].end:.2f} of {duration:.2f} s"
                )
            known = [segment for segment in given if segment.label not in ("", UNREACHED)]
            renamed = [segment._replace(label=rename(segment.label)) for segment in known]
            pauses = [
                gap._replace(label=composed(self.empty_label or ""))
                for gap in _empty_stretches(given, duration)
                if gap.end - gap.start <= LONGEST_PAUSE
            ]
            all_pauses += pauses
            renamed += pauses
            gaps = _empty_stretches(sorted(known + pauses), duration)
            if any(gap.end - gap.start >= LEAST_TO_FILL for gap in gaps):
                unfinished[index] = PartlyLabelled(known, gaps)
            alignments.append([segment for segment in renamed if segment.label])
        report_faults(faults, self.skip_unreadable)
        if barely_covered:
            logger.warning(
                "%d alignment(s) end before the middle of their audio:%s",
                len(barely_covered),
                listed(barely_covered),
            )
        if not self.empty_label:
            _warn_of_pauses(all_pauses, sum(map(_seconds, alignments)))
        return alignments, unfinished, faults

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
        n_found = len(recordings)
        names = {s.label for r in recordings if r.alignment for s in r.alignment.segments}
        n_classes = len(set(map(rename, names)) - {""})
        check_class_count(n_classes, f"The labels of {title}")
        recordings = self._with_unlabelled_share(recordings)
        store = load_frames(recordings, context, n_classes=n_classes, skip=self.skip_unreadable)
        alignments, unfinished, more_faults = self._segments(store, rename)
        classes = sorted({segment.label for segments in alignments for segment in segments})
        warn_of_letter_case(set(classes))

        codes = {name: code for code, name in enumerate(classes)}
        labels = np.empty(len(store.frames), np.int32)
        is_row = np.ones(len(store.frames), bool)
        for index, recording in enumerate(store.recordings):
            where = slice(store.offsets[index], store.offsets[index + 1])
            centres = store.centres(index)
            labels[where] = frame_labels(alignments[index], centres, codes)
            if covered and recording.name in covered:
                is_row[where] = frame_labels(covered[recording.name], centres, {"": 0}) < 0
        frames = np.flatnonzero(is_row)
        labelled = np.array([bool(segments) for segments in alignments])
        roles = store.per_frame(self._roles(labelled, context.seed))
        split = np.where(labels < 0, np.int8(UNLABELED), roles)
        applies_a_model = context.preprocessing is not None
        if applies_a_model:
            unfinished = {}  # it labels every recording afresh
        wanted = sorted({*np.flatnonzero(~labelled | applies_a_model).tolist(), *unfinished})
        counts = np.bincount(labels[labels >= 0], minlength=len(classes))
        return Dataset(
            rows=store.rows(frames),
            labels=labels[frames],
            classes=np.array(classes),
            split=split[frames],
            fingerprint=digest(store.key, frames),
            title=title,
            details={
                "recordings_found": n_found,
                "labelled_recordings": int(labelled.sum()),
                "unlabelled_recordings": int((~labelled).sum()),
                "minutes": float(store.durations.sum() / 60),
                "labelled_minutes": float(counts.sum() * STEP_SECONDS / 60),
                "frames_by_class": dict(zip(classes, counts.tolist(), strict=True)),
                "skipped": [*faults, *store.skipped, *more_faults],
                "names_fingerprint": digest([recording.name for recording in store.recordings]),
            },
            groups=store.recording_of(frames),
            follows=store.follows(frames),
            origin=SpeechOrigin(
                store, frames, wanted, self.min_duration, self.posteriors, unfinished
            ),
            exports=True,
            preprocessing={"projection": store.projection},
        )

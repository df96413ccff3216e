"""The base of the speech sources in which only some recordings have alignments."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED, Dataset
from measureprop.core.holdout import AUTO_SHARE, HoldoutShare, check_holdout
from measureprop.core.labels import check_class_count
from measureprop.features.framing import STEP_SECONDS
from measureprop.features.loading import Context, Source
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.copies import find_redundant
from measureprop.speech.corpus.filling import Filling, TextGridStyle, divided
from measureprop.speech.corpus.frames import FrameStore, load_frames
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.corpus.pauses import Annotated, Pauses, seconds_in
from measureprop.speech.corpus.recordings import indented_lines, report_faults
from measureprop.speech.formats.segments import Segment, frame_labels
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, check_choice, check_number, import_extra, setting
from measureprop.utils.text import check_encoding, common_encoding, composed, warn_of_letter_case

# Seconds. Shorter gaps alone don't make a recording partly labelled.
MIN_TO_FILL = 0.5
MIN_SPEECH_TO_FILL = 0.1
# With under five test recordings, a corpus of up to three minutes is scored on all of its
# labelled recordings, by further fits. On a longer corpus, those fits would take too long.
MIN_TEST_RECORDINGS = 5
MAX_OUT_OF_FOLD_MINUTES = 3
N_FURTHER_SPLITS = 4
logger = logging.getLogger(__name__)


def _filling(
    recording: Annotated, pauses: Pauses, centres: np.ndarray, has_textgrid: bool
) -> Filling | None:
    """Find what is left to label, or return None for a recording that is labelled throughout."""
    gaps = pauses.gaps_in(recording)
    quiet = set(recording.quiet_blanks)
    least = {gap: MIN_TO_FILL if gap in quiet else MIN_SPEECH_TO_FILL for gap in gaps}
    if all(gap.end - gap.start < least[gap] for gap in gaps):
        return None
    if has_textgrid:
        gaps = divided(gaps, recording.segments, centres)
    return Filling(gaps, recording.labelled, pauses.spellings_in(recording))


def _template_filling(store: FrameStore, index: int, style: TextGridStyle) -> Filling | None:
    """Mark all of a recording for labelling, within any boundaries that its TextGrid has."""
    template, duration = store.recordings[index].template, float(store.durations[index])
    if template is None or not template.segments:
        return None
    shift = template.start_time(duration)
    intervals = [Segment(s.start - shift, s.end - shift, s.label) for s in template.segments]
    gaps = divided([Segment(0.0, duration, "")], intervals, store.centres(index))
    return Filling(gaps, [], style.spellings)


def _style(
    recordings: list[Recording], pauses: Pauses, tier: str | None, saved: dict[str, Any]
) -> TextGridStyle:
    """Find the corpus's conventions or, if it has no labels, take those of the saved model."""
    alignments = [recording.alignment for recording in recordings if recording.alignment]
    if not alignments:
        style = TextGridStyle(**saved.get("style", {}))
        return replace(style, tier=tier or style.tier)
    encoding = common_encoding(alignment.encoding for alignment in alignments)
    return TextGridStyle(tier or "phones", pauses.spellings_in_new_files(), encoding)


@dataclass(frozen=True, kw_only=True)
class PartlyLabelledSpeech(Source):
    """The settings that these sources share. `Corpus` explains each."""

    kind = "speech"

    root: str | None = None
    holdout: HoldoutShare = "auto"
    test_seed: int | None = None
    unlabeled_fraction: float = 1.0
    skip_unreadable: bool = False
    min_duration: float = 0.03
    posteriors: str = "npy"
    empty_label: str | None = None
    label_rate: float | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_holdout(self.holdout, at_most=0.5)
        check_number("test_seed", self.test_seed, at_least=0, whole=True, optional=True)
        check_number("unlabeled_fraction", self.unlabeled_fraction, at_least=0, at_most=1)
        check_number("min_duration", self.min_duration, at_least=0)
        check_number("label_rate", self.label_rate, above=0, optional=True)
        check_choice("posteriors", self.posteriors, ("npy", "ark", "none"))
        check_encoding(self.encoding)
        if self.posteriors == "ark":
            import_extra("kaldiio", extra="kaldi", purpose="Writing Kaldi archives")

    def _with_unlabelled_share(self, recordings: list[Recording]) -> list[Recording]:
        """Keep `unlabeled_fraction` of the unlabelled: the same for all seeds, and nested."""
        unlabelled = sorted((r.name for r in recordings if not r.alignment), key=digest)
        n_kept = int(np.ceil(self.unlabeled_fraction * len(unlabelled) - 1e-9))
        dropped = set(unlabelled[n_kept:])
        return [recording for recording in recordings if recording.name not in dropped]

    def _roles(self, labelled: np.ndarray, seed: int, minutes: float) -> list[np.ndarray]:
        """Return each recording's role (POOL, DEV, TEST or UNLABELED), for each split to score."""
        shuffled, for_test = (
            np.random.default_rng([own, 1]).permutation(np.flatnonzero(labelled))
            for own in (seed, seed if self.test_seed is None else self.test_seed)
        )
        share = AUTO_SHARE if self.holdout == "auto" else self.holdout
        n_test, n_dev = round(share * len(shuffled)), round(share * len(shuffled) / 2)
        if share and len(shuffled) and not n_test:
            logger.warning(
                "%d labelled recording(s) are too few to hold one out, so no accuracy is reported.",
                len(shuffled),
            )
        folds, others = [for_test[:n_test]], for_test[n_test:]
        is_small = 0 < n_test < MIN_TEST_RECORDINGS and minutes <= MAX_OUT_OF_FOLD_MINUTES
        if self.holdout == "auto" and is_small:
            folds += np.array_split(others, min(N_FURTHER_SPLITS, len(others)))

        def roles_with(tested: np.ndarray) -> np.ndarray:
            roles = np.where(labelled, POOL, UNLABELED).astype(np.int8)
            roles[tested] = TEST
            roles[shuffled[roles[shuffled] != TEST][:n_dev]] = DEV
            return roles

        return list(map(roles_with, folds))

    def _annotated(self, store: FrameStore) -> tuple[list[Annotated], list[str]]:
        """Check each recording's alignment against its audio, and list any that were skipped."""
        annotated = []
        faults = []
        for index, duration in enumerate(store.durations.tolist()):
            try:
                segments = store.segments(index, self.label_rate)
            except InputError as error:
                segments = []
                faults.append(str(error))
            annotated.append(Annotated(segments, duration, partial(store.loudness, index)))
        report_faults(faults, self.skip_unreadable)
        ending_early = [
            f"{recording.alignment.path}: {own.segments[-1].end:.2f} of {own.duration:.2f} s"
            for recording, own in zip(store.recordings, annotated, strict=True)
            if recording.alignment and not (recording.alignment.rate or self.label_rate)
            if own.segments and own.segments[-1].end < own.duration / 2
        ]
        if ending_early:
            logger.warning(
                "%d alignment(s) end before the middle of their audio, so the rest is filled. If "
                "their times are not in samples, set %s:%s",
                len(ending_early),
                setting("dataset.label_rate"),
                indented_lines(ending_early),
            )
        return annotated, faults

    def _dataset(
        self,
        recordings: list[Recording],
        context: Context,
        *,
        title: str,
        rename: Callable[[str], str],
        faults: list[str],
        covered: dict[str, list[Segment]] | None = None,
        tier: str | None = None,
    ) -> Dataset:
        """Compute the frames of the recordings, and label them from their alignments.

        `covered` holds spans to leave out, as other recordings already stand for them. `tier`
        names the tier of new TextGrids, unless that is "phones".
        """
        n_found = len(recordings)
        names = {s.label for r in recordings if r.alignment for s in r.alignment.segments}
        n_classes = len(set(map(rename, names)) - {""})
        check_class_count(n_classes, f"The labels of {title}")
        recordings = self._with_unlabelled_share(recordings)
        store = load_frames(recordings, context, n_classes=n_classes, skip=self.skip_unreadable)
        annotated, more_faults = self._annotated(store)
        pauses = Pauses(annotated, rename, composed(self.empty_label or ""))
        alignments = [
            [s._replace(label=rename(s.label)) for s in own.labelled if rename(s.label)]
            + pauses.blank_in(own)
            for own in annotated
        ]
        applies_a_model = context.preprocessing is not None
        silences = [[] if applies_a_model else pauses.unmarked_in(own) for own in annotated]
        classes = sorted({s.label for segments in alignments + silences for s in segments})
        warn_of_letter_case(set(classes))

        codes = {name: code for code, name in enumerate(classes)}
        labelled = np.array([bool(segments) for segments in alignments])
        seconds = np.array([seconds_in(segments) for segments in alignments], float)
        is_copy = find_redundant(store, seconds * (not applies_a_model), context.n_threads)
        minutes = float(store.durations.sum() / 60)
        # A copy's labels would give away those of a held-out recording.
        splits = [
            store.per_frame(np.where(is_copy, np.int8(SPARE), roles))
            for roles in self._roles(labelled & ~is_copy, context.seed, minutes)
        ]
        labels = np.empty(len(store.frames), np.int32)
        is_row = np.ones(len(store.frames), bool)
        style = _style(store.recordings, pauses, tier, context.preprocessing or {})
        fillings = {}
        for index, recording in enumerate(store.recordings):
            where = slice(store.offsets[index], store.offsets[index + 1])
            centres = store.centres(index)
            labels[where] = frame_labels(alignments[index] + silences[index], centres, codes)
            if silences[index]:  # no person marked these, so they are never scored as truth
                is_silent = frame_labels(silences[index], centres, codes) >= 0
                for split in splits:
                    split[where][is_silent] = POOL
            if covered and recording.name in covered:
                is_row[where] = frame_labels(covered[recording.name], centres, {"": 0}) < 0
            if annotated[index].labelled:
                has_textgrid = recording.textgrid is recording.alignment
                filling = _filling(annotated[index], pauses, centres, has_textgrid)
            else:
                filling = _template_filling(store, index, style)
            if filling:
                fillings[index] = filling
        for split in splits:
            split[labels < 0] = UNLABELED
        frames = np.flatnonzero(is_row)
        wanted = sorted({*np.flatnonzero(~labelled | applies_a_model).tolist(), *fillings})
        counts = np.bincount(labels[labels >= 0], minlength=len(classes))
        return Dataset(
            rows=store.rows(frames),
            labels=labels[frames],
            classes=np.array(classes, str),
            split=splits[0][frames],
            fingerprint=digest(store.key, frames),
            groups=store.recording_of(frames),
            follows=store.follows(frames),
            origin=SpeechOrigin(
                store,
                frames,
                wanted,
                self.min_duration,
                self.posteriors,
                fillings,
                style,
                alignments,
                pauses.name,
                further_splits=[split[frames] for split in splits[1:]],
                title=title,
                details={
                    "recordings_found": n_found,
                    "labelled_recordings": int(labelled.sum()),
                    "unlabelled_recordings": int((~labelled).sum()),
                    "repeated_recordings": int(is_copy.sum()),
                    "minutes": minutes,
                    "labelled_minutes": float(counts.sum() * STEP_SECONDS / 60),
                    "frames_by_class": dict(zip(classes, counts.tolist(), strict=True)),
                    "blank_pauses": sum(len(pauses.blank_in(own)) for own in annotated),
                    "pause_class": pauses.name if pauses.name in codes else None,
                    "skipped": [*faults, *store.skipped, *more_faults],
                    "names_fingerprint": digest([recording.name for recording in store.recordings]),
                },
                exports=True,
                preprocessing={"projection": store.projection, "style": asdict(style)},
                text_encoding=style.encoding,
            ),
        )

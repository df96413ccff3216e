"""The encoder that turns a corpus of recordings into a data set of frames."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED, Dataset
from measureprop.core.holdout import AUTO_SHARE
from measureprop.core.labels import check_class_count
from measureprop.features.choice import Features
from measureprop.features.framing import STEP_SECONDS
from measureprop.features.loading import Context, Source
from measureprop.features.whisper import Whisper
from measureprop.runtime.storage import digest
from measureprop.speech.corpus.copies import find_copies
from measureprop.speech.corpus.files import format_file_list, report_faults
from measureprop.speech.corpus.frames import FrameExtractor, Projection
from measureprop.speech.corpus.origin import SpeechOrigin, TextGridStyle, speech_origin
from measureprop.speech.corpus.parsed import (
    ParsedCorpus,
    PartlyLabelledSpeech,
    SpeakerSplit,
    SpeechSource,
)
from measureprop.speech.corpus.pauses import Pauses, find_gaps_to_fill, total_seconds
from measureprop.speech.corpus.transcribed import add_transcripts
from measureprop.speech.corpus.windows import WindowExtractor
from measureprop.speech.formats.segments import Segment, label_frames
from measureprop.speech.formats.words import unify_spellings
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, choose_wording, setting
from measureprop.utils.text import common_encoding, to_nfc, warn_if_only_case_differs

# With under five test recordings, a corpus of up to three minutes is scored on all of its
# labelled recordings, by four further fits. On a longer corpus, those fits would take too long.
MIN_TEST_RECORDINGS = 5
MAX_OUT_OF_FOLD_MINUTES = 3
N_FURTHER_SPLITS = 4
logger = logging.getLogger(__name__)


@dataclass
class SpeechEncoder:
    """Computes the frames of recordings, and learns the conventions of the training corpus."""

    features: Features
    projection: Projection = None
    style: TextGridStyle | None = None  # A benchmark that exports nothing has none.
    # These are learnt only from a corpus with transcripts or a dictionary.
    phones: list[str] | None = None
    pause: str | None = None  # the class of pauses
    is_phonetic: bool = False  # whether the transcripts held phones instead of words
    fills_silence: bool = True  # whether the aligner's MFCCs have noise in place of digital silence

    def fit_transform(self, source: Source | Dataset, context: Context) -> Dataset:
        assert isinstance(source, SpeechSource)  # Only such a source gets the speech workflow.
        if self.features.recipe is None:
            raise InputError(f"This data set is audio, so it needs {setting('features', 'mfcc')}.")
        corpus = source.read(model_tiers=(), expects_phones=False)
        if corpus.training_error:
            raise InputError(corpus.training_error)
        # A fresh encoder does the work, so that nothing carries over from an earlier fit.
        dataset = SpeechEncoder(self.features)._encode(corpus, context, is_training=True)

        origin = speech_origin(dataset)
        lexicon = origin.text.lexicon if origin.text else None
        self.projection = origin.store.projection
        self.style = origin.style if origin.exports else None
        self.phones = lexicon.phones if lexicon else None
        self.pause = origin.pause if lexicon else None
        self.is_phonetic = bool(lexicon and lexicon.is_phonetic)
        return dataset.with_origin(encoder=self)

    def transform(self, source: Source | Dataset, context: Context) -> Dataset:
        if isinstance(source, Dataset) and source.kind == "speech":  # It is already encoded.
            return source.with_origin(encoder=self)
        if not isinstance(source, SpeechSource):
            speech = choose_wording(
                python="read_corpus(FOLDER)", command="dataset=speech dataset.root=DIR"
            )
            raise InputError(f"The model is for speech, but this is not. Apply it to {speech}.")
        corpus = source.read([self.style.tier if self.style else None], self.is_phonetic)
        return self._encode(corpus, context, is_training=False).with_origin(encoder=self)

    def _encode(self, corpus: ParsedCorpus, context: Context, *, is_training: bool) -> Dataset:
        # A symbol and its Praat trigraph become one class, with the model's name if it has one.
        spellings = unify_spellings(corpus.labels | set(self.phones or ()))
        unified = {label: corpus.rename(spelling) for label, spelling in spellings.items()}
        corpus = replace(corpus, label_map=unified | corpus.label_map)

        kind = WindowExtractor if isinstance(self.features.recipe, Whisper) else FrameExtractor
        extractor = kind(self.features, context, self.projection)
        if isinstance(corpus.protocol, SpeakerSplit):
            dataset = _encode_by_speaker(corpus, corpus.protocol, extractor)
        else:
            style = self.style or TextGridStyle()
            dataset = _encode_partly_labelled(
                corpus, corpus.protocol, extractor, style, is_training=is_training
            )
        if corpus.has_transcripts or (corpus.dictionary and is_training):
            store = speech_origin(dataset).store  # The aligner has MFCCs, whatever the method uses.
            store.add_cepstra(context.n_threads, fills_silence=self.fills_silence)
            dataset = add_transcripts(
                dataset, corpus, self.phones, self.pause, is_training=is_training
            )
        details = dataset.origin.details | corpus.details
        return dataset.with_origin(title=corpus.title, caveat=corpus.caveat, details=details)


def _encode_by_speaker(
    corpus: ParsedCorpus, protocol: SpeakerSplit, extractor: FrameExtractor
) -> Dataset:
    """Compute and label the frames of a benchmark whose speakers have fixed roles.

    The test speakers' frames form the data set's `outside`.
    """
    # The test speakers come last, so that principal components are fitted without them.
    recordings = sorted(corpus.recordings, key=lambda r: protocol.roles[r.speaker])
    roles = np.array([protocol.roles[r.speaker] for r in recordings], np.int8)
    classes = np.array(protocol.classes)
    store = extractor.load(recordings, n_classes=len(classes), n_fitted=int(sum(roles != TEST)))

    codes = {name: code for code, name in enumerate(protocol.classes)}
    for recording in store.recordings:
        own = recording.convert_labels(protocol.label_rate)
        renamed = (Segment(start, end, corpus.rename(label)) for start, end, label in own)
        recording.given = [segment for segment in renamed if segment.label in codes]
    labels = np.concatenate([label_frames(r.given, r.centres, codes) for r in store.recordings])
    roles = store.repeat_per_frame(roles)
    inside = np.flatnonzero(((labels >= 0) | protocol.keeps_unlabelled) & (roles != TEST))
    outside = np.flatnonzero((labels >= 0) & (roles == TEST))
    split = np.where(labels < 0, np.int8(UNLABELED), roles)
    return store.make_dataset(
        inside,
        labels,
        split,
        classes=classes,
        fingerprint=digest(store.key, inside, outside),
        outside=store.make_dataset(
            outside, labels, split, classes=classes, fingerprint=digest(store.key, outside)
        ),
        origin=SpeechOrigin(store, inside, [], scored_as=protocol.scored_as),
    )


def _subsample_unlabelled(recordings: list[Recording], fraction: float) -> list[Recording]:
    """Keep a share of the unlabelled recordings, chosen by name so that all seeds agree."""
    unlabelled = sorted((r.name for r in recordings if not r.alignment), key=digest)
    dropped = set(unlabelled[int(np.ceil(fraction * len(unlabelled) - 1e-9)) :])
    return [recording for recording in recordings if recording.name not in dropped]


def _set_segments(recordings: list[Recording], settings: PartlyLabelledSpeech) -> list[str]:
    """Convert each label file to seconds, and return the errors of those that were skipped."""
    faults = []
    for recording in recordings:
        try:
            recording.segments = recording.convert_labels(settings.label_rate)
        except InputError as error:
            faults.append(str(error))
    report_faults(faults, settings.skip_unreadable)
    ending_early = [
        f"{r.alignment.path}: {r.segments[-1].end:.2f} of {r.duration:.2f} s"
        for r in recordings
        if r.alignment and not (r.alignment.rate or settings.label_rate)
        if r.segments and r.segments[-1].end < r.duration / 2
    ]
    if ending_early:
        logger.warning(
            "%d alignment(s) end before the middle of their audio, so a model labels the rest. If "
            "their times are not in samples, set %s:%s",
            len(ending_early),
            setting("dataset.label_rate"),
            format_file_list(ending_early),
        )
    return faults


def _draw_roles(
    is_labelled: np.ndarray, settings: PartlyLabelledSpeech, seed: int, minutes: float
) -> list[np.ndarray]:
    """Return each recording's role (POOL, DEV, TEST or UNLABELED), for each split to score."""
    dev_order, test_order = (
        np.random.default_rng([own, 1]).permutation(np.flatnonzero(is_labelled))
        for own in (seed, seed if settings.test_seed is None else settings.test_seed)
    )
    share = AUTO_SHARE if settings.holdout == "auto" else settings.holdout
    n_labelled = len(dev_order)
    n_test, n_dev = round(share * n_labelled), round(share * n_labelled / 2)
    folds, others = [test_order[:n_test]], test_order[n_test:]
    is_small = 0 < n_test < MIN_TEST_RECORDINGS and minutes <= MAX_OUT_OF_FOLD_MINUTES
    if settings.holdout == "auto" and is_small:
        folds += np.array_split(others, min(N_FURTHER_SPLITS, len(others)))

    splits = [np.where(is_labelled, POOL, UNLABELED).astype(np.int8) for _ in folds]
    for roles, tested in zip(splits, folds, strict=True):
        roles[tested] = TEST
        roles[dev_order[roles[dev_order] != TEST][:n_dev]] = DEV
    return splits


def _choose_style(
    recordings: list[Recording], pauses: Pauses, tier: str | None, default: TextGridStyle
) -> TextGridStyle:
    """Follow the corpus's label files or, if it has none, the `default`."""
    encodings = [recording.alignment.encoding for recording in recordings if recording.alignment]
    if not encodings:
        return replace(default, tier=tier or default.tier)
    return TextGridStyle(tier or "phones", pauses.default_spellings, common_encoding(encodings))


def _encode_partly_labelled(
    corpus: ParsedCorpus,
    settings: PartlyLabelledSpeech,
    extractor: FrameExtractor,
    default_style: TextGridStyle,
    *,
    is_training: bool,
) -> Dataset:
    """Compute and label the frames, hold out recordings, and find what is left to label.

    When a model is applied to new data, every recording is to be labelled. Only training data
    is searched for copies of recordings, and for silences that can serve as examples of pauses.
    """
    context, rename = extractor.context, corpus.rename
    n_classes = len(set(map(rename, corpus.labels)) - {""})
    check_class_count(n_classes, f"The labels of {corpus.title}")
    used = _subsample_unlabelled(corpus.recordings, settings.unlabeled_fraction)
    store = extractor.load(used, n_classes=n_classes, skip=settings.skip_unreadable)
    recordings = store.recordings
    faults = _set_segments(recordings, settings)

    pauses = Pauses(store, rename, to_nfc(settings.empty_label or ""))
    style = _choose_style(recordings, pauses, corpus.tier, default_style)
    for recording in recordings:
        renamed = (s._replace(label=rename(s.label)) for s in recording.labelled)
        recording.given = [s for s in renamed if s.label] + pauses.find_blank_pauses(recording)
        recording.gaps = find_gaps_to_fill(recording, pauses)
        is_partial = recording.gaps and recording.labelled
        recording.spellings = pauses.find_spellings(recording) if is_partial else style.spellings
    silences = {r: pauses.find_silences(r) if is_training else [] for r in recordings}
    classes = sorted({s.label for r in recordings for s in r.given + silences[r]})
    warn_if_only_case_differs(set(classes))

    is_labelled = np.array([bool(recording.given) for recording in recordings])
    seconds = np.array([total_seconds(r.given) if is_training else 0 for r in recordings], float)
    is_copy = find_copies(store, seconds, context.n_threads)
    minutes = float(np.sum([recording.duration for recording in recordings]) / 60)
    # A copy's labels would give away those of a held-out recording, so only the final fit has them.
    draws = _draw_roles(is_labelled & ~is_copy, settings, context.seed, minutes)
    splits = [store.repeat_per_frame(np.where(is_copy, np.int8(SPARE), roles)) for roles in draws]
    if is_training and settings.holdout and is_labelled.any() and TEST not in draws[0]:
        message = "No accuracy is reported: %d labelled recording(s) are too few to hold one out."
        logger.warning(message, np.sum(is_labelled & ~is_copy))

    codes = {name: code for code, name in enumerate(classes)}
    labels = np.empty(len(store.frames), np.int32)
    is_row = np.ones(len(store.frames), bool)  # Excluded spans get no rows in the data set.
    for recording, own_silences in silences.items():
        centres = recording.centres
        labels[recording.frames] = label_frames(recording.given + own_silences, centres, codes)
        if own_silences:  # No person marked these, so they are never scored as truth.
            is_silent = label_frames(own_silences, centres, codes) >= 0
            for split in splits:
                split[recording.frames][is_silent] = POOL
        for span in recording.excluded:
            is_row[recording.frames][recording.frames_in(span)] = False
    for split in splits:
        split[labels < 0] = UNLABELED

    frames = np.flatnonzero(is_row)
    counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    origin = SpeechOrigin(
        store,
        frames,
        wanted=[i for i, r in enumerate(recordings) if r.gaps or not (r.given and is_training)],
        min_duration=settings.min_duration,
        posteriors=settings.posteriors,
        textgrids=settings.textgrids,
        label_map=corpus.label_map,
        style=style,
        pause=pauses.name,
        further_splits=[split[frames] for split in splits[1:]],
        exports=True,
        text_encoding=style.encoding,
        details={
            "recordings_found": len(corpus.recordings),
            "labelled_recordings": int(is_labelled.sum()),
            "unlabelled_recordings": int((~is_labelled).sum()),
            "repeated_recordings": int(is_copy.sum()),
            "minutes": minutes,
            "labelled_minutes": float(counts.sum() * STEP_SECONDS / 60),
            "frames_by_class": dict(zip(classes, counts.tolist(), strict=True)),
            "blank_pauses": sum(len(pauses.find_blank_pauses(r)) for r in recordings),
            "pause_class": pauses.name if pauses.name in codes else None,
            "skipped": [*corpus.skipped, *store.skipped, *faults],
            "names_fingerprint": digest([recording.name for recording in recordings]),
        },
    )
    return store.make_dataset(
        frames,
        labels,
        splits[0],
        classes=np.array(classes, str),
        fingerprint=digest(store.key, frames),
        origin=origin,
    )

"""What a source of speech returns once it has parsed its files, and the base of those sources."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from measureprop.core.holdout import HoldoutShare, check_holdout
from measureprop.features.loading import Source
from measureprop.speech.recording import Recording
from measureprop.utils.checks import check_choice, check_number, check_text, import_extra
from measureprop.utils.text import check_encoding


@dataclass(frozen=True, kw_only=True)
class SpeakerSplit:
    """TIMIT's protocol: each speaker has one role, and the test speakers stay out of the graph."""

    roles: dict[str, int]  # POOL, DEV or TEST, by speaker
    classes: Sequence[str]
    scored_as: np.ndarray | None = None  # each class's name in scoring
    keeps_unlabelled: bool = False  # whether frames without a label are in the graph
    label_rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class ParsedCorpus:
    """A corpus as its files describe it, before any features are computed."""

    recordings: list[Recording]
    protocol: "SpeakerSplit | PartlyLabelledSpeech"  # how it is split for scoring
    title: str
    caveat: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # for result.json
    label_map: dict[str, str] = field(default_factory=dict)  # an empty name drops the label
    tier: str | None = None  # the tier of new TextGrids, unless it is the default
    skipped: list[str] = field(default_factory=list)  # the error of each unusable label file
    training_error: str = ""  # why no model can be fitted on it, though one could be applied

    dictionary: dict[str, list[list[str]]] = field(default_factory=dict)  # pronunciations by word
    is_phonetic: bool = False  # whether the transcripts hold phones instead of words
    is_canonical: bool = False  # whether the aligner must keep the dictionary's own phones
    transcript_errors: dict[str, str] = field(default_factory=dict)  # by recording or file

    @property
    def labels(self) -> set[str]:
        """The text of every segment in the label files, before `label_map` is applied."""
        return {s.label for r in self.recordings if r.alignment for s in r.alignment.segments}

    @property
    def has_transcripts(self) -> bool:
        return bool(self.transcript_errors) or any(r.transcript for r in self.recordings)

    def rename(self, label: str) -> str:
        return self.label_map.get(label, label)


class SpeechSource(Source):
    """The base of the data sets that consist of recordings."""

    kind = "speech"

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        """Find and parse the files.

        The arguments describe the training corpus of a model that is being applied. `model_tiers`
        holds the tier of its labels (None for labels without tiers), and is empty during training.
        `expects_phones` says whether its transcripts held phones.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class PartlyLabelledSpeech(SpeechSource):
    """The settings of sources in which only some recordings have labels. `Corpus` explains each."""

    root: str | None = None
    holdout: HoldoutShare = "auto"
    test_seed: int | None = None
    unlabeled_fraction: float = 1.0
    skip_unreadable: bool = False
    min_duration: float = 0.03
    posteriors: str = "npy"
    textgrids: str = "full"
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
        check_choice("textgrids", self.textgrids, ("full", "plain"))
        check_encoding(self.encoding)
        check_text("empty_label", self.empty_label)
        if self.posteriors == "ark":
            import_extra("kaldiio", extra="kaldi", purpose="Writing Kaldi archives")

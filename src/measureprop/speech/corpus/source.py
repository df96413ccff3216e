"""Reading a user's own tree of audio files, label files and transcripts."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from measureprop.features.loading import existing_folder
from measureprop.speech.corpus.files import (
    find_audio,
    format_file_list,
    list_files,
    report_faults,
    warn_of_unused_media,
)
from measureprop.speech.corpus.label_map import DEFAULT_MAP, read_label_map
from measureprop.speech.corpus.matching import Matches, match_alignments
from measureprop.speech.corpus.parsed import ParsedCorpus, PartlyLabelledSpeech
from measureprop.speech.corpus.transcripts import TranscriptFinder
from measureprop.speech.formats.alignments import find_praat_axis
from measureprop.speech.formats.audio import AUDIO_SUFFIXES, read_header
from measureprop.speech.formats.dictionary import read_dictionary
from measureprop.speech.formats.label_files import ALIGNMENT_SUFFIXES, read_alignments
from measureprop.speech.formats.text_tiers import holds_sentences
from measureprop.speech.formats.textgrid import Tier
from measureprop.speech.recording import Recording
from measureprop.utils.checks import (
    InputError,
    check_choice,
    check_flag,
    check_text,
    choose_wording,
    setting,
)
from measureprop.utils.text import escape_name

EXPECTED = "a folder of audio files, some of them with alignments of the same name"
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Corpus(PartlyLabelledSpeech):
    """A folder of recordings, some of them with time-aligned labels. Make one with `read_corpus`.

    Parameters
    ----------
    root : str or Path
        Any tree of audio files. A label file belongs to the audio of the same name.
    channel : int or "mix", optional
        The channel to read from files that have several.
    tier : str, optional
        The tier that holds the labels. By default the one named like "phones".
    transcripts : {"words", "phones", "none"}
        Whether the transcripts are written in words or in phones, or are to be ignored.
    transcript_tier : str or list of str, optional
        The tier that holds the text, or one for each speaker. A name without its speaker, such as
        "tx" for "tx@A", stands for every speaker's. By default the tiers are recognised by their
        names and their content.
    dictionary : str or Path, optional
        Pronunciations in CMUdict's or the Montreal Forced Aligner's format, or a table from letters
        and digraphs to phones. Without one, they are learnt from the recordings that have both
        labels and a transcript. Without labels too, letters stand for phones.
    canonical_phones : bool
        Whether to write only the dictionary's own phones. By default the aligner learns from the
        labels how speakers replace and drop phones, and writes what it takes them to have said.
    speakers : {"folder", "file"}
        What counts as one speaker when the features are normalised.
    label_map : mapping or path
        New names for labels. `h#` becomes `sil` by default, and an empty name drops a label.
    empty_label : str, optional
        The class of quiet intervals without a label. By default `sil`, unless the corpus has a
        label for pauses.
    label_rate : float, optional
        Ticks per second, for integer times that are neither samples nor HTK's units of 100 ns.
    encoding : str, optional
        The encoding of labels, transcripts and the dictionary. By default UTF-8, UTF-16 or
        Windows-1252.
    accept_exports : bool
        Whether exported labels that lack the tier "label source" count as a person's.
    skip_unreadable : bool
        Whether to skip files that can't be read, instead of stopping.
    holdout : float or "auto"
        The share of the labelled recordings that the model is scored on, before it is fitted on
        all of them. A further share, half as large, tunes the decoder. "auto" holds out a fifth
        or, for a few labelled recordings in a corpus of up to three minutes, each fifth in turn.
    test_seed : int, optional
        Picks the recordings that are scored, so that all seeds share them. By default `seed` does.
    unlabeled_fraction : float
        The share of the unlabelled recordings to use.
    min_duration : float
        The length of the shortest segment, in seconds.
    posteriors : {"npy", "ark", "none"}
        The format in which each frame's probabilities are written.
    textgrids : {"full", "plain"}
        "full" keeps your tiers, and adds confidences and the marks of the model's labels. "plain"
        writes only words and then phones for each speaker, with blank pauses, as MFA does.
    caveat : str
        A sentence that is printed with every result.

    Examples
    --------
    >>> Corpus(root="data/timit-sample", speakers="file").holdout
    'auto'
    """

    channel: int | str | None = None
    tier: str | None = None
    transcripts: str = "words"
    transcript_tier: str | Sequence[str] | None = None
    dictionary: str | Path | None = None
    canonical_phones: bool = False
    speakers: str = "folder"
    label_map: dict[str, str] | str = field(default_factory=DEFAULT_MAP.copy)
    accept_exports: bool = False
    caveat: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("tier", self.tier)
        check_flag("canonical_phones", self.canonical_phones)
        check_choice("speakers", self.speakers, ("folder", "file"))
        check_choice("transcripts", self.transcripts, ("words", "phones", "none"))
        if self.dictionary and self.transcripts != "words":
            raise InputError(f"A dictionary needs {setting('dataset.transcripts', 'words')}.")
        if self._transcript_tiers and self.transcripts == "none":
            key, none = setting("dataset.transcript_tier"), setting("dataset.transcripts", "none")
            raise InputError(f"{key} has no effect with {none}. Leave one of them out.")
        if self.tier in self._transcript_tiers:
            keys = f"{setting('dataset.tier')} and {setting('dataset.transcript_tier')}"
            raise InputError(f"{keys} both name {self.tier!r}, but a tier holds labels or a text.")
        if isinstance(self.channel, str):
            check_choice("channel, unless a number,", self.channel, ("mix",))

    @property
    def _transcript_tiers(self) -> list[str]:
        names = self.transcript_tier
        if isinstance(names, Sequence) and not isinstance(names, str):
            return [str(name) for name in names]
        return [] if names is None else [str(names)]  # Hydra reads a name such as 1 as a number.

    def _refuse_unmarked_exports(self, matches: Matches) -> None:
        if matches.unmarked_exports and not self.accept_exports:
            raise InputError(
                f"{len(matches.unmarked_exports)} alignment(s) hold a model's labels, and don't "
                f"show which a person has checked:{format_file_list(matches.unmarked_exports)}\n"
                "Remove those that nobody has checked. To accept a TextGrid as truth, delete "
                "its tier 'confidence' or, if it is a plain one, add an empty tier 'label source'. "
                f"{setting('dataset.accept_exports', True)} accepts all."
            )

    def _refuse_speakers_on_one_channel(self, matches: Matches, audio: dict[str, Path]) -> None:
        if not isinstance(self.channel, int):
            return
        for name, alignment in matches.alignments.items():
            speakers = [tier for tier in alignment.tier_names if tier != alignment.tier]
            if len(speakers) > 1 and read_header(audio[name]).n_channels > 1:
                likely = speakers[min(self.channel, len(speakers) - 1)]
                raise InputError(
                    f"{alignment.path} has the tiers {speakers}, and its audio has several "
                    "channels. If each speaker has one, name the tier of channel "
                    f"{self.channel}, as in {setting('dataset.tier', likely)}. "
                    f"To use all the speakers, set {setting('dataset.channel', 'mix')}."
                )

    def _warn_of_sentences_as_labels(self, matches: Matches) -> None:
        segments = [s for one in matches.alignments.values() if one.tier for s in one.segments]
        if self.tier and holds_sentences(Tier(self.tier, segments)):
            logger.warning(
                "The tier %r holds sentences, and each becomes a class. To align them, set %s "
                "instead of %s.",
                self.tier,
                setting("dataset.transcript_tier", self.tier),
                setting("dataset.tier"),
            )

    def find_files(self) -> tuple[Path, list[Path]]:
        """Return the folder and the files in it. Raises if none of them is audio."""
        root = existing_folder(self.root, "dataset.root", EXPECTED)
        files = list_files(root)
        if not any(path.suffix.lower() in AUDIO_SUFFIXES for path in files):
            warn_of_unused_media(files, {})
            raise InputError(f"{root} holds no audio that can be read. Expected {EXPECTED}.")
        return root, files

    def _make_recording(self, name: str, path: Path, matches: Matches) -> Recording:
        speaker = PurePosixPath(name).parent.name if self.speakers == "folder" else name
        alignment, template = matches.alignments.get(name), matches.templates.get(name)
        for source in (alignment, template):
            if source and source.grid:
                source.praat_axis = find_praat_axis(path)
        return Recording(name, path, speaker, self.channel, alignment=alignment, template=template)

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        label_map = read_label_map(self.label_map, self.encoding)
        dictionary = {}
        if self.dictionary:
            dictionary = read_dictionary(Path(self.dictionary).expanduser(), self.encoding)
        # "words" is only the default, so a model that was fitted on phones overrides it.
        expects_phones = expects_phones and self.transcripts == "words" and not dictionary
        is_phonetic = self.transcripts == "phones" or expects_phones
        can_align = is_phonetic or bool(dictionary)

        root, files = self.find_files()
        audio = find_audio(files, root)
        unused_media = warn_of_unused_media(files, audio)
        read_file = partial(
            read_alignments,
            tier=self.tier,
            channel=self.channel,
            encoding=self.encoding,
            transcript_tiers=self._transcript_tiers,
        )
        matches = match_alignments(
            files,
            root,
            audio,
            read_file,
            tier_is_given=bool(self.tier),
            model_tiers=set(model_tiers),
            can_align=can_align,
        )
        recordings = {name: self._make_recording(name, audio[name], matches) for name in audio}
        transcript_errors = {}
        if self.transcripts != "none":
            transcript_errors = TranscriptFinder(
                root, recordings, matches, self.tier, self._transcript_tiers, self.encoding
            ).find(files)

        report_faults(matches.faults, self.skip_unreadable)
        self._refuse_unmarked_exports(matches)
        self._refuse_speakers_on_one_channel(matches, audio)
        matches.warn()
        self._warn_of_sentences_as_labels(matches)
        corpus = ParsedCorpus(
            recordings=list(recordings.values()),
            protocol=self,
            title=escape_name(root.name),
            caveat=self.caveat,
            details={
                "tiers": dict(matches.tiers),
                "left_out_media": unused_media,
                "unused_alignments": matches.unused_by_reason,
            },
            label_map=label_map,
            tier=self.tier or matches.custom_tier,
            skipped=matches.faults,
            dictionary=dictionary,
            is_phonetic=is_phonetic,
            is_canonical=self.canonical_phones,
            transcript_errors=transcript_errors,
        )
        labels, renamed = corpus.labels, set(label_map) - set(DEFAULT_MAP)
        if labels and renamed and not renamed & labels and not can_align:
            key = setting("dataset.label_map")
            logger.warning("%s names no label of the alignments, so it has no effect.", key)
        return replace(corpus, training_error=_explain_missing_labels(corpus, root, can_align))


def _explain_missing_labels(corpus: ParsedCorpus, root: Path, can_align: bool) -> str:
    """Return why the corpus has nothing to learn from, or "" if it has."""
    has_text = any(recording.transcript for recording in corpus.recordings)
    if any(recording.alignment for recording in corpus.recordings) or has_text:
        return ""
    if corpus.transcript_errors:
        errors = format_file_list(list(corpus.transcript_errors.values()))
        return f"No recording under {root} has labels or a usable transcript:{errors}"
    advice = "Label a few"
    if can_align:
        advice = "No recording has a transcript either. Add transcripts, label a few"
    return (
        f"None of the {len(corpus.recordings)} recordings under {root} has an alignment "
        f"({', '.join(ALIGNMENT_SUFFIXES)}). {advice}, or apply a saved model with "
        f"{choose_wording(python='Labeller.load', command='load_model=')}."
    )


def read_corpus(root: str | Path, **options: Any) -> Corpus:
    """Open a folder of recordings, for a `Labeller`.

    The `options` are the parameters of `Corpus`, which are also the keys of `dataset=speech`. The
    files are read each time that the corpus is fitted or labelled, so corrections are picked up.

    Examples
    --------
    >>> corpus = read_corpus("data/timit-sample", label_map={"pau": "sil"}, holdout=0.1)
    >>> corpus.holdout
    0.1
    """
    corpus = Corpus(root=str(root), **options)
    return replace(corpus, root=str(corpus.find_files()[0]))

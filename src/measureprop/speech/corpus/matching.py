"""Matching label files to the recordings that they belong to."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from measureprop.speech.corpus.files import format_file_list
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.label_files import (
    ALIGNMENT_SUFFIXES,
    UntimedTranscript,
    is_audacity_export,
)
from measureprop.speech.formats.label_tiers import NoLabelTier
from measureprop.speech.formats.text_tiers import holds_sentences, holds_text, is_phone_tier_name
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import escape_name, to_nfc

# This matches the names of tiers whose units are longer than phones.
LONGER_UNITS = re.compile(r"word|wort|^mots?$|^ort|syll|sentence|utter|text|transcr", re.IGNORECASE)
logger = logging.getLogger(__name__)


def _fold_case(name: str | PurePosixPath) -> PurePosixPath:
    return PurePosixPath(to_nfc(str(name)).casefold())


def to_kaldi_key(name: str) -> str:
    """Spell a recording's name without spaces or slashes, for a CTM or a Kaldi archive."""
    return "_".join(escape_name(name).replace("/", " ").split())


class RecordingIndex:
    """Finds the recording that a label file, an MLF entry or a CTM id refers to."""

    def __init__(self, root: Path, names: Collection[str], label_files: Iterable[Path]) -> None:
        self.root = root
        self.folder_of = {name: _fold_case(name).parent for name in names}
        # A part is the name of one folder in a path. A key is a name as our CTM files spell it.
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        self.by_stem_and_part: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.by_key: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for part in set(self.folder_of[name].parts):
                self.by_stem_and_part[_fold_case(name).name, part].append(name)
            self.by_stem[_fold_case(name).name].append(name)
            quoted = quote(os.fsencode(name), safe="")
            for key in {to_kaldi_key(name), to_kaldi_key(PurePosixPath(name).name), quoted}:
                self.by_key[str(_fold_case(key))].append(name)
        audio_folders = set(self.folder_of.values())
        self.audio_parts = {part for folder in audio_folders for part in folder.parts}
        # A mirror is a folder such as lab/, whose subfolders (lab/anna) repeat those of wav/.
        folders = {_fold_case(self.relative(path)).parent for path in label_files} - audio_folders
        self.mirrors = {folder.parent for folder in folders if folder.name in self.audio_parts}

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _contradicts(self, folder: PurePosixPath, name: str) -> bool:
        """Return whether a label file's folder belongs to recordings other than `name`."""
        foreign = set(folder.parts) - set(self.folder_of[name].parts)
        names_a_speaker = folder.parent in self.mirrors and folder.name in foreign
        return names_a_speaker or bool(foreign & self.audio_parts)

    def _find_by_stem(self, stem: str, folder: PurePosixPath) -> list[str]:
        """List the recordings with this stem. Many speakers may share it, so narrow by folder."""
        narrowed = (self.by_stem_and_part.get((stem, part)) for part in folder.parts)
        return min(filter(None, narrowed), key=len, default=self.by_stem.get(stem, []))

    def find(self, path: Path, entry: str | None = None) -> str | None:
        """Return the name of the recording that a file, or a named `entry` in it, is for."""
        file = PurePosixPath(self.relative(path))
        exact = file.parent / entry if entry else file
        wanted = _fold_case(exact)
        stem = wanted.name
        while stem not in self.by_stem and stem not in self.by_key and "." in stem:
            stem = stem.rsplit(".", 1)[0]
        candidates = self._find_by_stem(stem, wanted.parent) or self.by_key.get(stem, [])
        if entry is None:
            candidates = [name for name in candidates if not self._contradicts(wanted.parent, name)]
        if not candidates:
            return None

        def rank(name: str) -> tuple[bool, int, bool]:
            folder = self.folder_of[name]
            n_shared = len(set(folder.parts) & set(wanted.parent.parts))
            return folder == wanted.parent, n_shared, str(exact).startswith(name)

        best, *others = sorted(candidates, key=rank, reverse=True)
        if others and rank(others[0]) == rank(best):
            raise InputError(
                f"{path}: its labels for {stem!r} could belong to {best} or to {others[0]}."
            )
        return best


@dataclass
class Matches:
    """Each labelled recording's alignment, and what became of the other label files."""

    alignments: dict[str, Alignment] = field(default_factory=dict)
    templates: dict[str, Alignment] = field(default_factory=dict)  # TextGrids without labels
    unmarked_exports: list[str] = field(default_factory=list)  # alignments that a model wrote
    faults: list[str] = field(default_factory=list)
    untimed: list[Path] = field(default_factory=list)  # .lab files that hold transcripts
    # Each file's unused alignments, as pairs of a reason and a name to show. A file is removed from
    # here if it turns out to hold a transcript.
    unused: dict[Path, list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def unused_by_reason(self) -> dict[str, list[str]]:
        by_reason: dict[str, list[str]] = {}
        for reason, shown in chain.from_iterable(self.unused.values()):
            by_reason.setdefault(reason, []).append(shown)
        return by_reason

    @property
    def tiers(self) -> Counter[str]:
        """The number of alignments that were read from each tier."""
        return Counter(one.tier for one in self.alignments.values() if one.tier is not None)

    @property
    def custom_tier(self) -> str | None:
        """The commonest tier of labels, unless its name says that it holds phones."""
        commonest = next((tier for tier, _ in self.tiers.most_common(1)), None)
        return None if commonest is None or is_phone_tier_name(commonest) else commonest

    def warn(self) -> None:
        for reason, files in self.unused_by_reason.items():
            shown = format_file_list(files)
            logger.warning("%d label file(s) are ignored, as they %s:%s", len(files), reason, shown)
        if untimed := [str(one.path) for one in self.alignments.values() if one.n_untimed]:
            logger.warning(
                "%d ELAN file(s) have labels without times, whose spans count as unlabelled:%s",
                len(untimed),
                format_file_list(untimed),
            )


def _is_label_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return is_audacity_export(path) if suffix == ".txt" else suffix in ALIGNMENT_SUFFIXES


class _TierClassifier:
    """Tells tiers of phones from tiers of words and the like, by the corpus as a whole.

    A TextGrid's only tier is taken for its phones, unless the other files show that it isn't.
    """

    def __init__(
        self, alignments: list[Alignment], model_tiers: set[str | None], can_align: bool
    ) -> None:
        # `other_tiers` are the names of tiers that don't hold phones. If any tier is named like
        # phones, they are all the other names. Otherwise they are the names of longer units, unless
        # that would leave no tier for the phones. Tiers of sentences are always among them.
        tiers = {alignment.tier for alignment in alignments} | model_tiers
        self.other_tiers = {tier for tier in tiers if tier and not is_phone_tier_name(tier)}
        if not any(tier and is_phone_tier_name(tier) for tier in tiers):
            longer = set(filter(LONGER_UNITS.search, self.other_tiers))
            self.other_tiers = longer if longer != tiers else set()
        for name in filter(None, tiers):
            own = [Tier(name, one.segments) for one in alignments if one.tier == name]
            pooled = Tier(name, [segment for tier in own for segment in tier.segments])
            is_prose = name not in model_tiers and holds_sentences(pooled)
            if is_prose or (can_align and any(map(holds_text, own))):
                self.other_tiers.add(name)
        self.phone_tiers = tiers - self.other_tiers
        of_phones = (one for one in alignments if one.tier not in self.other_tiers)
        self.phones = {label for one in of_phones for label in one.labels}

    def holds_phones(self, tier: str, labels: list[str]) -> bool:
        """Return whether most of a tier's labels are the corpus's phones, despite its name."""
        n_phones = sum(label in self.phones for label in labels)
        return 2 * n_phones > len(labels) and not LONGER_UNITS.search(tier)

    def is_other_tier(self, alignment: Alignment) -> bool:
        """Return whether the alignment was read from a tier that holds something besides phones."""
        tier = alignment.tier or ""
        if tier and not alignment.labels:  # An empty tier of words must not get phones.
            return tier not in self.phone_tiers and not is_phone_tier_name(tier)
        return tier in self.other_tiers and not self.holds_phones(tier, alignment.labels)

    def may_hold_labels(self, template: Alignment) -> bool:
        """Return whether any tier of a TextGrid without a clear label tier seems to hold phones."""
        return any(
            self.holds_phones(tier.name, [segment.label for segment in tier.labelled])
            for tier in (template.grid.tiers if template.grid else [])
        )


def match_alignments(
    files: list[Path],
    root: Path,
    names: Collection[str],
    read: Callable[[Path], list[Alignment]],
    *,
    tier_is_given: bool,
    model_tiers: set[str | None],
    can_align: bool,
) -> Matches:
    """Give each recording its alignment. Of several, the first in `ALIGNMENT_SUFFIXES` wins.

    `model_tiers` holds the tier that a saved model was fitted on, if one is being applied.
    With `can_align`, the aligner supplies phones, so a tier of words is never read as labels.
    """
    paths = list(filter(_is_label_file, files))
    paths.sort(key=lambda path: ALIGNMENT_SUFFIXES.index(path.suffix.lower()))
    index = RecordingIndex(root, names, paths)
    matches = Matches()
    found = []
    tier_errors: dict[Path, NoLabelTier] = {}  # why no tier of a file was chosen
    for path in paths:
        try:
            try:
                alignments = read(path)
            except NoLabelTier as error:
                alignments, tier_errors[path] = [error.template], error
            found += [(index.find(path, one.name), one) for one in alignments]
        except UntimedTranscript:
            matches.untimed.append(path)
            matches.unused[path].append(("are transcripts without times", index.relative(path)))
        except InputError as error:
            matches.faults.append(str(error))

    classifier = _TierClassifier(
        [one for name, one in found if name and one.labels], model_tiers, can_align
    )
    has_labels = bool(classifier.phones or model_tiers or can_align)
    for name, alignment in found:
        where = index.relative(alignment.path) + (f" ({alignment.name})" if alignment.name else "")
        tier_error, unused = tier_errors.get(alignment.path), matches.unused[alignment.path]
        if name is None:
            unused.append(("match no audio", where))
            continue
        # A file without a clear tier of labels is an error if the corpus has no other labels, or if
        # one of its tiers seems to hold phones. Otherwise it is only a template or a transcript.
        if tier_error:
            is_needed = not has_labels and (tier_is_given or not tier_error.only_text)
            if is_needed or (not tier_is_given and classifier.may_hold_labels(alignment)):
                matches.faults.append(str(tier_error))
                continue
        if tier_error or (not tier_is_given and classifier.is_other_tier(alignment)):
            source = tier_error or alignment.grid
            tiers = source.tiers if source else []
            shown = ", ".join(repr(tier.name) for tier in tiers) or "other tiers"
            keys = f"{setting('dataset.tier')} and {setting('dataset.transcript_tier')}"
            reason = f"lack the tier of phones, and supply no transcript either (see {keys})"
            unused.append((reason, f"{where} has only {shown}"))
            alignment = replace(alignment, segments=[], tier=None, tier_names=[], speakers={})

        if not alignment.labels:
            if alignment.grid:
                matches.templates.setdefault(name, alignment)
            elif not tier_error:
                reason = "hold no labels with times" if alignment.n_untimed else "hold no labels"
                unused.append((reason, where))
        elif name in matches.alignments:
            unused.append(("duplicate another label file", where))
        elif alignment.is_unmarked_export and name in matches.templates:
            unused.append(("repeat a model's labels in a TextGrid", where))
        else:
            matches.alignments[name] = alignment
            if alignment.is_unmarked_export:
                matches.unmarked_exports.append(where)
    return matches

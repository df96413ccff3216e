"""Matching alignments to the recordings that they belong to."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from measureprop.speech.corpus.recordings import indented_lines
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
from measureprop.utils.text import composed, printable

ABOVE_PHONES = re.compile(r"word|wort|^mots?$|^ort|syll|sentence|utter|text|transcr", re.IGNORECASE)
logger = logging.getLogger(__name__)


def _folded(name: str | PurePosixPath) -> PurePosixPath:
    return PurePosixPath(composed(str(name)).casefold())


def plain_key(name: str) -> str:
    """Spell a recording's name so that a CTM or an archive can hold it."""
    return "_".join(printable(name).replace("/", " ").split())


class Directory:
    """Finds the recording that a label file, an MLF entry or a CTM id means."""

    def __init__(self, names: list[str], label_files: Iterable[PurePosixPath]) -> None:
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        self.by_key: dict[str, list[str]] = defaultdict(list)
        self.folder_of = {name: _folded(name).parent for name in names}
        self.by_stem_and_part: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in names:
            for part in set(self.folder_of[name].parts):
                self.by_stem_and_part[_folded(name).name, part].append(name)
            self.by_stem[_folded(name).name].append(name)
            quoted = quote(os.fsencode(name), safe="")
            for key in {plain_key(name), plain_key(PurePosixPath(name).name), quoted}:
                self.by_key[str(_folded(key))].append(name)
        audio_folders = set(self.folder_of.values())
        self.audio_parts = {part for folder in audio_folders for part in folder.parts}
        # Such as lab/, where lab/anna stands beside wav/anna: its subfolders name speakers.
        label_folders = {_folded(path).parent for path in label_files} - audio_folders
        self.mirrors = {f.parent for f in label_folders if f.name in self.audio_parts}

    def _contradicts(self, folder: PurePosixPath, name: str) -> bool:
        """Whether a label file's folder belongs to other audio than this."""
        foreign = set(folder.parts) - set(self.folder_of[name].parts)
        names_a_speaker = folder.parent in self.mirrors and folder.name in foreign
        return names_a_speaker or bool(foreign & self.audio_parts)

    def _with_stem(self, stem: str, folder: PurePosixPath) -> list[str]:
        """List the recordings with this stem, narrowed by folder, as every speaker may have one."""
        narrowed = (self.by_stem_and_part.get((stem, part)) for part in folder.parts)
        return min(filter(None, narrowed), key=len, default=self.by_stem.get(stem, []))

    def find(self, file: PurePosixPath, entry: str | None, source: Path) -> str | None:
        exact = file.parent / entry if entry else file
        wanted = _folded(exact)
        stem = wanted.name
        while stem not in self.by_stem and stem not in self.by_key and "." in stem:
            stem = stem.rsplit(".", 1)[0]
        candidates = self._with_stem(stem, wanted.parent) or self.by_key.get(stem, [])
        if entry is None:
            candidates = [name for name in candidates if not self._contradicts(wanted.parent, name)]
        if not candidates:
            return None

        def closeness(name: str) -> tuple[bool, int, bool]:
            folder = self.folder_of[name]
            n_shared = len(set(folder.parts) & set(wanted.parent.parts))
            return folder == wanted.parent, n_shared, str(exact).startswith(name)

        best, *others = sorted(candidates, key=closeness, reverse=True)
        if others and closeness(others[0]) == closeness(best):
            raise InputError(
                f"{source}: its labels for {stem!r} could belong to {best} or to {others[0]}."
            )
        return best


@dataclass
class Matches:
    """Each labelled recording's alignment, and what became of the other label files."""

    alignments: dict[str, Alignment] = field(default_factory=dict)
    templates: dict[str, Alignment] = field(default_factory=dict)  # TextGrids without labels
    unmarked_exports: list[str] = field(default_factory=list)  # among the alignments
    faults: list[str] = field(default_factory=list)
    untimed: list[Path] = field(default_factory=list)  # .lab files that hold transcripts
    _unused: list[tuple[Path, str, str]] = field(default_factory=list)  # with the reason, as shown
    _transcripts: set[Path] = field(default_factory=set)

    def mark_as_unused(self, path: Path, reason: str, shown: str) -> None:
        self._unused.append((path, reason, shown))

    def mark_as_used(self, path: Path) -> None:
        """Record that a file without labels has a use after all, as a transcript."""
        self._transcripts.add(path)

    @property
    def unused(self) -> dict[str, list[str]]:
        """The label files that have no use, by reason."""
        by_reason = defaultdict(list)
        for path, reason, shown in self._unused:
            if path not in self._transcripts:
                by_reason[reason].append(shown)
        return by_reason

    @property
    def tiers(self) -> Counter[str]:
        return Counter(one.tier for one in self.alignments.values() if one.tier is not None)

    def warn(self) -> None:
        for reason, files in self.unused.items():
            shown = indented_lines(files) if "tier" in reason else f" such as {files[0]}."
            logger.warning("%d alignment(s) are unused, as they %s:%s", len(files), reason, shown)
        if untimed := [str(one.path) for one in self.alignments.values() if one.n_untimed]:
            logger.warning(
                "%d ELAN file(s) have labels without times, whose spans count as unlabelled:%s",
                len(untimed),
                indented_lines(untimed),
            )


def _is_label_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return is_audacity_export(path) if suffix == ".txt" else suffix in ALIGNMENT_SUFFIXES


class _Level:
    """Tells tiers of phones from tiers of words and the like, by the corpus as a whole.

    A TextGrid's only tier is taken for its phones, unless the other files show that it isn't.
    """

    def __init__(
        self, alignments: list[Alignment], models_tiers: set[str | None], aligns: bool
    ) -> None:
        tiers = {alignment.tier for alignment in alignments} | models_tiers
        self.other_tiers = {tier for tier in tiers if tier and not is_phone_tier_name(tier)}
        if not any(tier and is_phone_tier_name(tier) for tier in tiers):
            above = set(filter(ABOVE_PHONES.search, self.other_tiers))
            self.other_tiers = above if above != tiers else set()
        for name in filter(None, tiers):
            own = [Tier(name, one.segments) for one in alignments if one.tier == name]
            pooled = Tier(name, [segment for tier in own for segment in tier.segments])
            is_prose = name not in models_tiers and holds_sentences(pooled)
            if is_prose or (aligns and any(map(holds_text, own))):
                self.other_tiers.add(name)
        self.own_tiers = tiers - self.other_tiers
        of_phones = (one for one in alignments if one.tier not in self.other_tiers)
        self.phones = {label for one in of_phones for label in one.labels}

    def holds_phones(self, tier: str, labels: list[str]) -> bool:
        """Whether a tier that is not named like the others has their labels all the same."""
        n_phones = sum(label in self.phones for label in labels)
        return 2 * n_phones > len(labels) and not ABOVE_PHONES.search(tier)

    def is_another(self, alignment: Alignment) -> bool:
        tier = alignment.tier or ""
        if tier and not alignment.labels:  # An empty tier of words must not get phones.
            return tier not in self.own_tiers and not is_phone_tier_name(tier)
        return tier in self.other_tiers and not self.holds_phones(tier, alignment.labels)

    def may_hold_labels(self, template: Alignment) -> bool:
        return any(
            self.holds_phones(tier.name, [segment.label for segment in tier.labelled])
            for tier in (template.grid.tiers if template.grid else [])
        )


def match_alignments(
    files: list[Path],
    root: Path,
    names: list[str],
    read: Callable[[Path], list[Alignment]],
    *,
    tier_is_given: bool,
    models_tiers: set[str | None],
    aligns: bool = False,
) -> Matches:
    """Give each recording its alignment: of several, the first by the precedence of suffixes.

    `models_tiers` holds the tier that a saved model was fitted on, if one is being applied.
    With `aligns`, texts alone can give phones, so a tier of words is never taken for the labels.
    """
    paths = filter(_is_label_file, files)
    relative = {
        path: PurePosixPath(path.relative_to(root).as_posix())
        for path in sorted(paths, key=lambda path: ALIGNMENT_SUFFIXES.index(path.suffix.lower()))
    }
    directory = Directory(names, relative.values())
    matches = Matches()
    found = []
    doubts: dict[Path, NoLabelTier] = {}  # why no tier of a file was chosen
    for path, file in relative.items():
        try:
            try:
                alignments = read(path)
            except NoLabelTier as error:
                alignments, doubts[path] = [error.template], error
            found += [(directory.find(file, one.name, path), one) for one in alignments]
        except UntimedTranscript:
            matches.untimed.append(path)
            matches.mark_as_unused(path, "are transcripts without times", str(file))
        except InputError as error:
            matches.faults.append(str(error))

    level = _Level([one for name, one in found if name and one.labels], models_tiers, aligns)
    has_labels = bool(level.phones or models_tiers or aligns)
    for name, alignment in found:
        where = str(relative[alignment.path]) + (f" ({alignment.name})" if alignment.name else "")
        doubt = doubts.get(alignment.path)
        if name is None:
            matches.mark_as_unused(alignment.path, "match no audio", where)
            continue
        if doubt:
            is_needed = not has_labels and (tier_is_given or not doubt.only_text)
            if is_needed or (not tier_is_given and level.may_hold_labels(alignment)):
                matches.faults.append(str(doubt))
                continue
        if doubt or (not tier_is_given and level.is_another(alignment)):
            tiers = doubt.tiers if doubt else alignment.grid.tiers if alignment.grid else []
            shown = ", ".join(repr(tier.name) for tier in tiers) or "other tiers"
            keys = f"{setting('dataset.tier')} and {setting('dataset.transcript_tier')}"
            reason = f"lack the tier of phones, and supply no transcript either (see {keys})"
            matches.mark_as_unused(alignment.path, reason, f"{where} has only {shown}")
            alignment = replace(alignment, segments=[], tier=None, tier_names=[])

        if not alignment.labels:
            if alignment.grid:
                matches.templates.setdefault(name, alignment)
            elif not doubt:
                matches.mark_as_unused(
                    alignment.path,
                    "hold no labels with times" if alignment.n_untimed else "hold no labels",
                    where,
                )
        elif name in matches.alignments:
            matches.mark_as_unused(alignment.path, "are a recording's second", where)
        elif alignment.is_unmarked_export and name in matches.templates:
            matches.mark_as_unused(alignment.path, "repeat a model's labels in a TextGrid", where)
        else:
            matches.alignments[name] = alignment
            if alignment.is_unmarked_export:
                matches.unmarked_exports.append(where)
    return matches

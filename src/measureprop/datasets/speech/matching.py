"""Which alignment belongs to which recording."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from measureprop._checks import InputError
from measureprop._text import composed, printable
from measureprop.datasets.speech.recordings import listed
from measureprop.speech.alignments import (
    ALIGNMENT_SUFFIXES,
    Alignment,
    Untimed,
    is_audacity_export,
)
from measureprop.speech.segments import UNREACHED
from measureprop.speech.textgrid import names_phones

ABOVE_PHONES = re.compile(r"word|wort|^mots?$|^ort|syll|sentence|utter|text|transcr", re.IGNORECASE)
logger = logging.getLogger(__name__)


def _folded(name: str | PurePosixPath) -> PurePosixPath:
    return PurePosixPath(composed(str(name)).casefold())


def plain_key(name: str) -> str:
    """A recording's name as a CTM or an archive can hold it."""
    return "_".join(printable(name).replace("/", " ").split())


class _Directory:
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
            for key in {
                plain_key(name),
                plain_key(PurePosixPath(name).name),
                quote(os.fsencode(name), safe=""),
            }:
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
        """Every speaker may have this stem, so only those in the most telling folder are tried."""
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
    faults: list[str] = field(default_factory=list)
    unused: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason

    def warn(self) -> None:
        for reason, files in self.unused.items():
            shown = listed(files) if "tier" in reason else f" such as {files[0]}."
            logger.warning("%d alignment(s) are unused, as they %s:%s", len(files), reason, shown)


def _is_label_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return is_audacity_export(path) if suffix == ".txt" else suffix in ALIGNMENT_SUFFIXES


def _of_another_level(alignments: list[Alignment]) -> Callable[[Alignment], bool]:
    """A TextGrid's only tier is taken for its phones, unless the other files show that it isn't."""
    tiers = {alignment.tier for alignment in alignments}
    if any(tier and names_phones(tier) for tier in tiers):
        return lambda alignment: alignment.tier is not None and not names_phones(alignment.tier)
    above = {tier for tier in tiers if tier and ABOVE_PHONES.search(tier)}
    return lambda alignment: alignment.tier in above and above != tiers


def match_alignments(
    files: list[Path],
    root: Path,
    names: list[str],
    read: Callable[[Path], list[Alignment]],
    *,
    tier_is_given: bool,
) -> Matches:
    """Of several for one recording, the first by the precedence of their suffixes is used."""
    paths = filter(_is_label_file, files)
    relative = {
        path: PurePosixPath(path.relative_to(root).as_posix())
        for path in sorted(paths, key=lambda path: ALIGNMENT_SUFFIXES.index(path.suffix.lower()))
    }
    directory = _Directory(names, relative.values())
    matches = Matches()
    found = []
    for path, file in relative.items():
        try:
            found += [(directory.find(file, one.name, path), one) for one in read(path)]
        except Untimed:
            matches.unused["are transcripts without times"].append(str(file))
        except InputError as error:
            matches.faults.append(str(error))

    is_of_another_level = _of_another_level([one for name, one in found if name is not None])
    for name, alignment in found:
        where = str(relative[alignment.path]) + (f" ({alignment.name})" if alignment.name else "")
        if name is None:
            matches.unused["match no audio"].append(where)
        elif not tier_is_given and is_of_another_level(alignment):
            reason = "lack the tier of phones that others have (see dataset.tier)"
            matches.unused[reason].append(f"{where} has only {alignment.tier!r}")
        elif name in matches.alignments:
            matches.unused["are a recording's second"].append(where)
        elif all(segment.label in ("", UNREACHED) for segment in alignment.segments):
            matches.unused["hold no labels"].append(where)
        else:
            matches.alignments[name] = alignment
    return matches

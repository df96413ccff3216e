"""Finding audio files, and the alignments that belong to them."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from measureprop._checks import InputError
from measureprop.speech.alignments import ALIGNMENT_SUFFIXES, Alignment, read_alignments
from measureprop.speech.audio import AUDIO_SUFFIXES

logger = logging.getLogger(__name__)


@dataclass
class Recording:
    name: str  # unique in its corpus, and a relative path for output
    path: Path
    speaker: str
    channel: int | str | None = None
    span: tuple[float, float] | None = None  # seconds
    alignment: Alignment | None = None


def files_under(root: Path, ignored: Path | None = None) -> list[Path]:
    """Follows links to folders, and leaves out hidden files such as macOS's ._name.wav."""
    files, seen = (
        [],
        {ignored.resolve()} if ignored and not root.is_relative_to(ignored.resolve()) else set(),
    )
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(files)


def audio_by_name(files: Iterable[Path], root: Path) -> dict[str, Path]:
    """Files that differ only in audio suffixes (a.wav, a.sph, a.WAV.wav) are one recording."""
    found: dict[str, Path] = {}
    for path in files:
        if path.suffix.lower() in AUDIO_SUFFIXES:
            name = path.relative_to(root)
            while name.suffix.lower() in AUDIO_SUFFIXES:
                name = name.with_suffix("")
            found.setdefault(name.as_posix(), path)
    return found


def report_faults(faults: list[str], skip: bool) -> None:
    listed = "".join(f"\n  {fault}" for fault in faults[:10]) + (
        "\n  ..." if len(faults) > 10 else ""
    )
    if faults and not skip:
        raise InputError(
            f"{len(faults)} unusable file(s):{listed}\n"
            "Mend them, or set dataset.skip_unreadable=true. Features already computed are kept."
        )
    if faults:
        logger.warning("Skipped %d unusable file(s):%s", len(faults), listed)


class _Directory:
    """Finds the recording that a label file, an MLF entry or a CTM id means."""

    def __init__(self, names: Iterable[str]) -> None:
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        self.by_id = {name.replace("/", "_").casefold(): name for name in names}
        for name in names:
            self.by_stem[PurePosixPath(name).name.casefold()].append(name)

    def find(self, wanted: PurePosixPath, source: Path) -> str | None:
        stem = wanted.name.casefold()
        while stem not in self.by_stem and stem not in self.by_id and "." in stem:
            stem = stem.rsplit(".", 1)[0]
        if stem not in self.by_stem:
            return self.by_id.get(stem)

        def closeness(name: str) -> tuple[bool, int]:
            folder = PurePosixPath(name).parent
            return folder == wanted.parent, len(set(folder.parts) & set(wanted.parent.parts))

        best, *others = sorted(self.by_stem[stem], key=closeness, reverse=True)
        if others and closeness(others[0]) == closeness(best):
            raise InputError(
                f"{source}: its labels for {stem!r} could belong to {best} or to {others[0]}."
            )
        return best


def match_alignments(
    files: Iterable[Path], root: Path, names: Iterable[str], tier: str | None, skip: bool
) -> tuple[dict[str, Alignment], list[str]]:
    """The alignment of each recording that has one, and the faults of the label files skipped."""
    directory = _Directory(list(names))
    paths = [path for path in files if path.suffix.lower() in ALIGNMENT_SUFFIXES]
    matched: dict[str, Alignment] = {}
    faults, orphans, surplus = [], [], []
    for path in sorted(paths, key=lambda path: ALIGNMENT_SUFFIXES.index(path.suffix.lower())):
        relative = PurePosixPath(path.relative_to(root).as_posix())
        try:
            for alignment in read_alignments(path, tier):
                name = directory.find(
                    relative.parent / alignment.name if alignment.name else relative, path
                )
                if name is None:
                    orphans.append(alignment.name or str(relative))
                elif name in matched:
                    surplus.append(f"{path}, as {matched[name].path.name} is used")
                elif any(segment.label for segment in alignment.segments):
                    matched[name] = alignment
                else:
                    logger.warning(
                        "%s holds no labels for %s, which counts as unlabelled.", path, name
                    )
        except InputError as error:
            faults.append(str(error))
    report_faults(faults, skip)
    if orphans:
        logger.warning(
            "%d alignment(s) match no audio and are unused, such as %s.", len(orphans), orphans[0]
        )
    if surplus:
        logger.warning(
            "%d second alignment(s) of a recording are unused, such as %s.",
            len(surplus),
            surplus[0],
        )
    return matched, faults

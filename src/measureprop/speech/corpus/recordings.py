"""Finding the audio files of a tree."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from measureprop.speech.formats.audio import (
    AUDIO_SUFFIXES,
    PREFERRED_SUFFIXES,
    read_audio,
    read_duration,
)
from measureprop.utils.checks import InputError, setting

UNREAD_MEDIA = frozenset(
    """.3gp .aac .ac3 .amr .ape .avi .gsm .m4a .m4b .mka .mkv .mov .mp2 .mp4 .mpeg .mpg .nist .pcm
    .raw .shn .snd .spx .voc .webm .wma .wmv .wv .wv1 .wv2""".split()  # noqa: SIM905
)
MAX_LISTED = 10
COPY_TOLERANCE = 0.25  # seconds; lossy encoders pad the sound
logger = logging.getLogger(__name__)


def _our_output(subfolders: list[str], names: list[str]) -> set[str]:
    """Recognise the subfolders that a run wrote, by what lies beside them."""
    if "mlflow.db" in names:
        return {"artifacts", "cache", "scratch", "predictions"}
    if ".hydra" in subfolders or "result.json" in names:
        return {name for name in subfolders if name.partition("-")[0] == "predictions"}
    return set()


def files_under(root: Path) -> list[Path]:
    """List a tree's files, following links. Our own output and hidden files are left out."""
    files = []
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        ours = _our_output(subfolders, names)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in ours)
        files += [Path(folder, name) for name in names if name[0] != "."]
    return sorted(files)


def _refuse_unless_copies(first: Path, second: Path) -> None:
    """Only one of the two is labelled, so they must be one recording."""
    if abs(read_duration(first) - read_duration(second)) <= COPY_TOLERANCE:
        return
    seconds = []
    for path in (first, second):  # an MP3's header may only estimate its length
        with suppress(InputError):
            samples, rate = read_audio(path, 0)
            seconds.append(len(samples) / rate)
    if len(seconds) == 2 and abs(seconds[0] - seconds[1]) > COPY_TOLERANCE:
        raise InputError(
            f"{first} lasts {seconds[0]:.2f} s and {second} {seconds[1]:.2f} s, but labels for "
            "both would have the same name. Rename one."
        )


def audio_by_name(files: Iterable[Path], root: Path) -> dict[str, Path]:
    """Name the recordings. Files that differ only in audio suffixes (a.wav, a.mp3) are one."""

    def rank(path: Path) -> int:
        suffix = path.suffix.lower()
        return 0 if suffix in PREFERRED_SUFFIXES else AUDIO_SUFFIXES.index(suffix)

    found: dict[str, Path] = {}
    for path in files:
        if path.suffix.lower() not in AUDIO_SUFFIXES:
            continue
        name = path.relative_to(root)
        while name.suffix.lower() in AUDIO_SUFFIXES:
            name = name.with_suffix("")
        other = found.setdefault(name.as_posix(), path)
        if other != path:
            _refuse_unless_copies(other, path)
            found[name.as_posix()] = min(other, path, key=rank)
    return found


def left_out_media(files: list[Path], audio: dict[str, Path]) -> list[str]:
    """Warn of the sound files that no recording stands for, and return them."""
    used = set(audio.values())
    copies = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES and path not in used]
    if copies:
        logger.warning(
            "%d audio file(s) differ from another only in their suffix, and are taken for copies, "
            "such as %s.",
            len(copies),
            copies[0],
        )
    unread = [path for path in files if path.suffix.lower() in UNREAD_MEDIA]
    if unread:
        logger.warning(
            "%d media file(s) are in formats that aren't read, and are left out, such as %s. "
            "Convert them to WAV or FLAC.",
            len(unread),
            unread[0],
        )
    return [str(path) for path in (*copies, *unread)]


def indented_lines(lines: list[str]) -> str:
    """Format the first few for a message, each on an indented line."""
    shown = [*lines[:MAX_LISTED], "..."] if len(lines) > MAX_LISTED else lines
    return "".join(f"\n  {line}" for line in shown)


def report_faults(faults: list[str], skip: bool) -> None:
    """Stop at unusable files or, with `skip`, warn of them."""
    if faults and not skip:
        raise InputError(
            f"{len(faults)} unusable file(s):{indented_lines(faults)}\n"
            f"Mend them, or set {setting('dataset.skip_unreadable', True)}. "
            "Features that are already in the cache are kept."
        )
    if faults:
        logger.warning("Skipped %d unusable file(s):%s", len(faults), indented_lines(faults))

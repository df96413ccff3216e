"""Finding the audio files in a tree of folders, and reporting the files that can't be used."""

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
MAX_LISTED_FILES = 10  # in one message
# Two encodings of one recording differ in length by at most this, as lossy encoders pad the sound.
MAX_PADDING_SECONDS = 0.25
logger = logging.getLogger(__name__)


def list_files(root: Path) -> list[Path]:
    """List a tree's files, following links. Our own output and hidden files are left out."""
    files = []
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        ours = set()  # The folders that a run wrote are recognised by the files beside them.
        if "mlflow.db" in names:
            ours = {"artifacts", "cache", "scratch", "predictions"}
        elif ".hydra" in subfolders or "result.json" in names:
            ours = {name for name in subfolders if name.partition("-")[0] == "predictions"}
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in ours)
        files += [Path(folder, name) for name in names if name[0] != "."]
    return sorted(files)


def _check_same_length(first: Path, second: Path) -> None:
    """Raise unless two files with the same name could be encodings of the same recording."""
    if abs(read_duration(first) - read_duration(second)) <= MAX_PADDING_SECONDS:
        return
    seconds = []
    for path in (first, second):  # An MP3's header may only estimate its length, so decode it.
        with suppress(InputError):
            samples, rate = read_audio(path, 0)
            seconds.append(len(samples) / rate)
    if len(seconds) == 2 and abs(seconds[0] - seconds[1]) > MAX_PADDING_SECONDS:
        raise InputError(
            f"{first} lasts {seconds[0]:.2f} s and {second} {seconds[1]:.2f} s, but labels for "
            "both would have the same name. Rename one."
        )


def find_audio(files: Iterable[Path], root: Path) -> dict[str, Path]:
    """Return each recording's file by name. Files such as a.wav and a.mp3 count as one."""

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
            _check_same_length(other, path)
            found[name.as_posix()] = min(other, path, key=rank)
    return found


def warn_of_unused_media(files: list[Path], audio: dict[str, Path]) -> list[str]:
    """Warn of the media files that are not among `audio`, and return their paths."""
    used = set(audio.values())
    copies = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES and path not in used]
    unread = [path for path in files if path.suffix.lower() in UNREAD_MEDIA]
    if copies:
        message = "%d audio file(s) are ignored as copies with another suffix, such as %s."
        logger.warning(message, len(copies), copies[0])
    if unread:
        message = "%d media file(s), such as %s, can't be read. Convert them to WAV or FLAC."
        logger.warning(message, len(unread), unread[0])
    return [str(path) for path in (*copies, *unread)]


def format_file_list(lines: list[str]) -> str:
    """Format the first lines for a message, each indented on a line of its own."""
    shown = [*lines[:MAX_LISTED_FILES], "..."] if len(lines) > MAX_LISTED_FILES else lines
    return "".join(f"\n  {line}" for line in shown)


def report_faults(faults: list[str], skip: bool) -> None:
    """Raise an error that lists the unusable files or, with `skip`, only warn of them."""
    if faults and not skip:
        raise InputError(
            f"{len(faults)} unusable file(s):{format_file_list(faults)}\n"
            f"Fix them, or set {setting('dataset.skip_unreadable', True)}. "
            "Features that are already in the cache are kept."
        )
    if faults:
        logger.warning("Skipped %d unusable file(s):%s", len(faults), format_file_list(faults))

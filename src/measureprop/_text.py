"""Reading text files, and the text in them."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from measureprop._checks import InputError

MOST_BYTES = 10**9
MOST_LISTED = 12
logger = logging.getLogger(__name__)


def check_encoding(encoding: str | None) -> None:
    """Refuse a name that Python doesn't know."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(
            f"encoding={encoding} is unknown; examples are cp1251 and shift_jis."
        ) from None


def _decoded(content: bytes, path: Path, encoding: str | None) -> str:
    if encoding:
        try:
            return content.decode(encoding)
        except UnicodeError as error:
            raise InputError(f"{path} is not in dataset.encoding={encoding}: {error}.") from error
    from bs4.dammit import UnicodeDammit  # slow to import

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if decoded.original_encoding and not decoded.original_encoding.startswith("utf"):
        logger.warning(
            "%s is not UTF-8, and was read as %s. If its letters come out wrong, set "
            "dataset.encoding, such as cp1251.",
            path,
            decoded.original_encoding,
        )
    return decoded.unicode_markup or ""


def read_text(path: Path, encoding: str | None = None) -> str:
    """By default UTF-8, UTF-16 with a byte-order mark, or Windows-1252. Lines end in \\n."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{path} is beyond the limit of {MOST_BYTES / 1e9:g} GB for a text file. "
                "Parquet and dataset=arrays take more."
            )
        text = _decoded(path.read_bytes(), path, encoding)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(
            f"{path} is not text, or is UTF-16 without a byte-order mark. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def composed(text: str) -> str:
    """One form for letters that look the same: macOS writes é as e and an accent."""
    return unicodedata.normalize("NFC", text)


def printable(name: str) -> str:
    """A file's name as text, with any bytes that aren't UTF-8 spelled out."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def listed(names: Sequence[str]) -> str:
    """For a message: the first few, and a count of the rest."""
    shown = ", ".join(names[:MOST_LISTED])
    return f"{shown} and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else shown


def warn_of_letter_case(labels: set[str]) -> None:
    """They stay apart, as the difference can be meant, as in SAMPA."""
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(label.casefold(), []).append(label)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    if alike:
        logger.warning(
            "Some labels differ only in letter case, and are kept apart: %s.", "; ".join(alike[:10])
        )

"""Reading and writing files of text, and formatting names for messages."""

import codecs
import logging
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from measureprop.utils.checks import InputError, setting

MAX_BYTES = 10**9  # the maximum size of a text file
MAX_LISTED = 12  # the maximum number of names in a message
_NAME = r"""\s*('[^']*'|"[^"]*"|[^,]*?)\s*"""
_PAIR = re.compile(rf"{_NAME}:(?!:){_NAME}(?:,|$)")
logger = logging.getLogger(__name__)


def check_encoding(encoding: str | None) -> None:
    """Refuse an encoding that Python doesn't know."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(
            f"encoding={encoding} is unknown; examples are cp1251 and shift_jis."
        ) from None


class Text(NamedTuple):
    """The content of a text file, and the encoding that it was read in."""

    content: str
    encoding: str  # "ascii" if the file has no other characters, and "utf-8" for any Unicode form


def _decode(content: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    if encoding:
        try:
            return content.decode(encoding), encoding
        except UnicodeError as error:
            raise InputError(
                f"{path} is not in {setting('dataset.encoding', encoding)}: {error}."
            ) from error
    if content.isascii():
        return content.decode(), "ascii"
    from bs4.dammit import UnicodeDammit  # slow to import

    # Latin-1 accepts every byte, so nothing is guessed, and writing gives the same bytes back.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return decoded.unicode_markup or "", decoded.original_encoding or "ascii"


def read_text(path: Path, encoding: str | None = None) -> Text:
    """Read UTF-8, UTF-16 with a byte-order mark, or Windows-1252, unless `encoding` is given."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is beyond the limit of {MAX_BYTES / 1e9:g} GB for a text file. "
                "Parquet and .npy files may be larger."
            )
        text, encoding = _decode(path.read_bytes(), path, encoding)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(
            f"{path} is not text, or is UTF-16 without a byte-order mark. Save it as UTF-8."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
    if codecs.lookup(encoding).name.startswith("utf"):
        encoding = "utf-8"
    return Text(text, "ascii" if text.isascii() else encoding)


def common_encoding(encodings: Iterable[str]) -> str:
    """Return the encoding that several inputs share, or UTF-8 if they differ."""
    used = set(encodings) - {"ascii"} or {"ascii"}
    return used.pop() if len(used) == 1 else "utf-8"


def choose_encoding(text: str, preferred: str) -> str:
    """Return the preferred encoding, or UTF-8 if that lacks one of the text's characters."""
    try:
        text.encode(preferred)
    except UnicodeEncodeError:
        return "utf-8"
    return preferred


def write_text(path: Path, text: str, encoding: str = "utf-8") -> Path:
    """Write the file atomically, in UTF-8 if `encoding` lacks one of its characters."""
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode(choose_encoding(text, encoding)))
    return path


def parse_mapping(text: str, setting: str, example: str) -> dict[str, str]:
    """Parse "{a:b,c:d}", whose names may hold any character, unlike those in Hydra's grammar."""

    def unquote(name: str) -> str:
        is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "'\""
        return name[1:-1] if is_quoted else name

    body = text[1:-1].strip()
    if _PAIR.sub("", body) or not text.endswith("}"):
        raise InputError(f"{setting}={text} must look like {example}.")
    return {unquote(key): unquote(value) for key, value in _PAIR.findall(body)}


def to_nfc(text: str) -> str:
    """Normalise to Unicode NFC. macOS, for example, writes é as an e and a combining accent."""
    return unicodedata.normalize("NFC", text)


def escape_name(name: str) -> str:
    """Return a file's name as text, with backslash escapes for bytes that aren't UTF-8."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def join_names(names: Sequence[str]) -> str:
    """Join the first few names for a message, and count the rest."""
    shown = ", ".join(names[:MAX_LISTED])
    return f"{shown} and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else shown


def warn_if_only_case_differs(labels: set[str]) -> None:
    """Warn of labels that differ only in case. They stay distinct, as SAMPA requires."""
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(label.casefold(), []).append(label)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    if alike:
        logger.warning(
            "Some labels differ only in letter case, and are kept apart: %s.", "; ".join(alike[:10])
        )


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` if all goes well."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


def rename_if_exists(path: Path) -> None:
    """If `path` exists, rename it with the first unused number, as in predictions-1.csv."""
    if not path.exists():
        return
    stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
    names = (path.with_name(f"{stem}-{number}{suffix}") for number in count(1))
    renamed = path.rename(next(name for name in names if not name.exists()))
    logger.warning("%s already existed, and was renamed to %s.", path, renamed.name)

"""Reading text files however they were saved."""

from __future__ import annotations

from pathlib import Path

from measureprop._checks import InputError


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252; any line ends become \\n."""
    from bs4.dammit import UnicodeDammit  # slow to import

    try:
        text = (
            UnicodeDammit(
                path.read_bytes(), user_encodings=["utf-8", "windows-1252"]
            ).unicode_markup
            or ""
        )
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(
            f"{path} is not text, or is UTF-16 without a byte-order mark. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")

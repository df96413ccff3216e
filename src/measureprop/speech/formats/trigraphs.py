r"""Praat's backslash trigraphs, such as \sh, each of which Praat shows as one character."""

import re
from functools import cache
from importlib.resources import files

from measureprop.utils.text import composed


@cache
def _read_table() -> dict[str, str]:
    lines = files(__package__).joinpath("trigraphs.txt").read_text("utf-8").splitlines()
    return dict(line.split() for line in lines if line.startswith("\\"))


def decode_trigraphs(text: str) -> str:
    """Return the text as Praat shows it."""
    return re.sub(r"\\[^\\\s]{2}", lambda match: _read_table().get(match[0], match[0]), text)


def unify_spellings(labels: set[str]) -> dict[str, str]:
    """Map labels that look the same in Praat to one spelling, preferably one without trigraphs."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        shown = composed(decode_trigraphs(label))
        if shown != label:
            spellings[label] = spellings.setdefault(shown, shown if shown in labels else label)
    return spellings

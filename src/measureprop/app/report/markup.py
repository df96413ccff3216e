"""Escaping users' text, so that Markdown, LaTeX and Matplotlib show it as it is."""

import re
import unicodedata

import pandas as pd

# At the start of a table's row, [ and * would be read as options of the preceding line break.
LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\to$",
    "\N{SCRIPT SMALL L}": r"$\ell$",
}
GREEK = re.compile(
    r"GREEK (SMALL) LETTER (?!OMICRON)(\w+)$"
    r"|GREEK CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA)$"
)
# pdfLaTeX can set these without a package: ASCII, most accented letters, and some punctuation.
PLAIN_LATEX = re.compile(
    r"(?![ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[ -~À-ž§©®°²³µ·\u2013\u2014\u2018\u2019“”…†€]"
)


def _escape_character(character: str) -> str:
    if character in LATEX or PLAIN_LATEX.match(character):
        return LATEX.get(character, character)
    if greek := GREEK.match(unicodedata.name(character, "")):
        name = greek[2].lower() if greek[1] else greek[3].title()
        return f"$\\{name.replace('amda', 'ambda')}$"
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop, so it prints the code instead.
    code = f"[U+{ord(character):04X}]"
    shown = character if character.isprintable() else code
    return rf"{{\ifdefined\Umathcode {shown}\else{code}\fi}}"


def escape_latex(text: str) -> str:
    """Escape text for LaTeX, on one line."""
    characters = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, characters)))


def escape_markdown(text: str) -> str:
    """Escape text for Markdown, on one line. An underscore within a word needs no escape."""
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]"
    escaped = re.sub(special, r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def format_markdown_table(table: pd.DataFrame) -> str:
    """Lay out a table of plain text in Markdown."""
    escaped = table.astype(str).map(escape_markdown).rename(columns=escape_markdown)
    return str(escaped.to_markdown(index=False, disable_numparse=True))


def escape_math(text: object) -> str:
    """Escape dollar signs, between which Matplotlib would read mathematics."""
    return str(text).replace("$", r"\$")

"""Reading the spoken text of SubRip and WebVTT subtitles.

pysubs2 is not used, because it takes WebVTT's cue names and comments for text.
"""

import html
import re
from pathlib import Path

from measureprop.speech.formats.label_lines import Line
from measureprop.speech.formats.segments import Segment
from measureprop.utils.checks import InputError

SUBTITLE_SUFFIXES = (".srt", ".vtt")
EXAMPLE_TIMING = "00:00:01,000 --> 00:00:02,500"
_TIME = r"((?:\d+:)?\d+:\d\d(?:[.,]\d+)?)"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_TIMING_LIKE = re.compile(r"\S*\d:\d.*(-->|[-\u2013\u2014]>|\u2192).*|.*-->\s*\d+:\d.*")
_NON_CUE_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s.*)?")
_WORD_TIME = rf"<{_TIME}>"
# Other text in angle brackets, such as <laughs>, is kept as a transcriber's note.
_MARKUP = re.compile(
    rf"<rt\b.*?(</rt>|(?=</ruby>))|</?([biusvc]|font|lang|ruby|span)([.\s][^<>]*)?>|{_WORD_TIME}"
    r"|\{\\[^{}]*\}|\{/?[biu]\}|[\u200e\u200f\u202a-\u202e]",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"\[?([^\W\d_][\w .'-]{1,40})\]?:\s+")


def has_cues(content: str) -> bool:
    """Return whether a text holds subtitles, whatever its file is called."""
    return "-->" in content and any(_TIMING.fullmatch(line.strip()) for line in content.split("\n"))


def _parse_time(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return round(sum(float(part) * 60**power for power, part in enumerate(parts)), 6)


def _extract_cue_text(lines: list[str], is_webvtt: bool, is_last: bool) -> list[str]:
    """Return the text between two timing lines, without markup or the next cue's identifier."""
    if is_webvtt:
        blocks = "\n".join(lines).split("\n\n")
        if not is_last and (len(blocks) > 1 or lines[:1] == [""]) and lines[-1]:
            blocks.pop()
        kept = (block.strip().split("\n") for block in blocks)
        lines = [line for block in kept if not _NON_CUE_BLOCK.fullmatch(block[0]) for line in block]
    else:
        written = [number for number, line in enumerate(lines) if line]
        # A number that stands right below the timing, and above a blank line, is the cue's text.
        is_numbered = written and lines[written[-1]].isdecimal() and (len(written) > 1 or lines[-1])
        if is_numbered and not is_last:
            lines = lines[: written[-1]]
    cleaned = (re.sub(r"<br ?/?>|\\[Nnh]", " ", _MARKUP.sub("", line)) for line in lines)
    return [text for line in cleaned if (text := " ".join(html.unescape(line).split()))]


def _strip_speakers(cues: list[Segment]) -> list[Segment]:
    """Drop the "Name: " that meeting software and diarisers put before every cue."""
    matches = [match for cue in cues if (match := _SPEAKER.match(cue.label))]
    if len(cues) < 2 or len(matches) < len(cues) or not all(m[1][0].isupper() for m in matches):
        return cues
    return [cue._replace(label=cue.label[m.end() :]) for cue, m in zip(cues, matches, strict=True)]


def read_subtitles(content: str, path: Path) -> list[Segment]:
    """Parse the cues that hold text, without their markup. `path` is for messages."""
    lines = [line.strip() for line in content.split("\n")]
    if not any(lines[1::2]):  # Scripts on Windows often end lines with CR CR LF.
        lines = lines[::2]
    is_webvtt = content.lstrip().startswith("WEBVTT") or path.suffix.lower() == ".vtt"
    starts = [number for number, line in enumerate(lines) if _TIMING_LIKE.fullmatch(line)]
    # YouTube's automatic captions time each word, and repeat each line while it scrolls up.
    scrolls = "<c>" in content and bool(re.search(_WORD_TIME, content))
    cues, previous = [], None
    for first, stop in zip(starts, [*starts[1:], len(lines)], strict=False):
        timing = _TIMING.fullmatch(lines[first])
        if not timing or _parse_time(timing[1]) > _parse_time(timing[2]):
            raise Line(first + 1, lines[first]).error(path, "'start --> end' with times in order")
        texts = _extract_cue_text(lines[first + 1 : stop], is_webvtt, stop == len(lines))
        new = texts[1:] if scrolls and texts[:1] == [previous] else texts
        previous = texts[-1] if texts else None
        if new:
            cues.append(Segment(_parse_time(timing[1]), _parse_time(timing[2]), " ".join(new)))
    if not cues:
        raise InputError(f"{path} holds no cue with text and times, such as '{EXAMPLE_TIMING}'.")
    return _strip_speakers(cues)

"""Reading transcripts from plain text, tiers, subtitles and Kaldi's tables.

Subtitles are SubRip or WebVTT. pysubs2 is not used, because it takes WebVTT's cue names and
comments for text. Kaldi's `text` and LibriSpeech's `.trans.txt` cover many recordings each.
"""

import html
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats.audio import AUDIO_SUFFIXES, read_header
from measureprop.speech.formats.segment_arrays import Segments
from measureprop.speech.formats.segments import OPEN_END, Segment, Span
from measureprop.speech.formats.text_tiers import (
    Role,
    choose_text_tiers,
    drop_pauses,
    infer_role,
    measure_overlaps,
)
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError
from measureprop.utils.text import read_text

TIMIT_RATE = 16_000
# A passage isn't aligned if other passages of the same speaker overlap more than half of it.
MAX_OVERLAP_SHARE = 0.5
# Recognisers leave ANSI colour codes in their output, and concatenation leaves byte-order marks.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[mK]|\ufeff")
_TWO_NUMBERS = re.compile(r"\s*([0-9]{1,12})\s+([0-9]{1,12})(\s+|$)")

SUBTITLE_SUFFIXES = (".srt", ".vtt")
_CUE_TIME = r"((?:\d+:)?\d+:\d\d(?:[.,]\d+)?)"
_TIMING = re.compile(rf"{_CUE_TIME}\s*-->\s*{_CUE_TIME}(\s.*)?")
_TIMING_LIKE = re.compile(r"\S*\d:\d.*(-->|[-\u2013\u2014]>|\u2192).*|.*-->\s*\d+:\d.*")
_NON_CUE_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s.*)?")
_WORD_TIME = rf"<{_CUE_TIME}>"
# Other text in angle brackets, such as <laughs>, is kept as a transcriber's note.
_MARKUP = re.compile(
    rf"<rt\b.*?(</rt>|(?=</ruby>))|</?([biusvc]|font|lang|ruby|span)([.\s][^<>]*)?>|{_WORD_TIME}"
    r"|\{\\[^{}]*\}|\{/?[biu]\}|[\u200e\u200f\u202a-\u202e]",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"\[?([^\W\d_][\w .'-]{1,40})\]?:\s+")
_VOICE = re.compile(r"<v(?:\.\S+)?\s([^<>]+)>")  # WebVTT's tag for a speaker

_KALDI_FILE_NAME = re.compile(r"text(\.txt)?|.*\.trans\.txt|transcript(ion)?s?\.txt", re.IGNORECASE)
_AUDIO_SUFFIX = f"(?i:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})"


class Passage(NamedTuple):
    """A part of a recording's text. Without a span, it is the text of the whole recording."""

    text: str
    span: Span | None = None
    is_word: bool = False  # whether it is from a word tier, whose times are exact
    speaker: str = ""  # empty if the transcript names none


def read_transcript(path: Path, encoding: str | None) -> str:
    """Read a text file, without colour codes and byte-order marks."""
    return _INVISIBLE.sub("", read_text(path, encoding).content)


def _are_sample_numbers(spans: list[tuple[int, int]], audio: Path) -> bool:
    """Return whether the pairs span 70% to 110% of the audio, at its sample rate or TIMIT's."""
    if not spans or any(start > end for start, end in spans):
        return False
    first, last, header = spans[0][0], spans[-1][1], read_header(audio)
    lengths = (header.seconds * rate for rate in (header.sample_rate, TIMIT_RATE))
    return any(last - first >= 0.7 * length and last <= 1.1 * length for length in lengths)


def parse_plain_transcript(content: str, audio: Path) -> Passage:
    """Join a text's lines, without the two sample numbers that TIMIT puts before each."""
    lines = [line for line in content.split("\n") if line.strip()]
    matches = [match for line in lines if (match := _TWO_NUMBERS.match(line))]
    spans = [(int(match[1]), int(match[2])) for match in matches]
    if len(matches) == len(lines) and _are_sample_numbers(spans, audio):
        lines = [line[match.end() :] for line, match in zip(lines, matches, strict=True)]
    return Passage("\n".join(lines))


def extract_passages(tiers: list[Tier], wanted: Sequence[str] = ()) -> list[Passage]:
    """Read every speaker's tier of words or utterances, or the tiers that are `wanted`."""
    passages = []
    for tier in choose_text_tiers(tiers, wanted):
        is_word = infer_role(tier) == Role.TIMED_WORDS
        passages += [Passage(s.label, s[:2], is_word, tier.participant) for s in drop_pauses(tier)]
    return sorted(passages, key=lambda passage: (passage.span, passage))


def find_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in which two or more of these overlap."""
    ordered = Segments.from_rows(sorted(spans))
    earlier_ends = np.maximum.accumulate(ordered.ends)[:-1]
    shared = Segments.from_times(ordered.starts[1:], np.minimum(ordered.ends[1:], earlier_ends))
    merged = shared.drop_shorter(0).merge()
    return list(zip(merged.starts.tolist(), merged.ends.tolist(), strict=True))


def separate_overlaps(passages: list[Passage]) -> tuple[list[Passage], list[Passage]]:
    """Split passages into those to align, and those that mostly overlap their own speaker's.

    One tier can't hold two passages at once. So where two of one speaker, or of unnamed speakers,
    overlap at their ends, both are trimmed to exclude the overlap.
    """
    kept, overlapped = [passage for passage in passages if not passage.span], []
    by_speaker = defaultdict(list)
    for span, passage in sorted((p.span, p) for p in passages if p.span):
        by_speaker[passage.speaker].append((span, passage))
    for timed in by_speaker.values():
        shared = [Segment(*span, "") for span in find_overlaps(span for span, _ in timed)]
        seconds = measure_overlaps([Segment(*span, "") for span, _ in timed], shared)
        alignable = []
        for ((start, end), passage), overlap in zip(timed, seconds, strict=True):
            if end > start and overlap <= MAX_OVERLAP_SHARE * (end - start):
                alignable.append((start, end, passage))
            else:
                overlapped.append(passage)
        for number, (start, end, passage) in enumerate(alignable):
            start = max(start, alignable[number - 1][1]) if number else start
            end = min(end, alignable[number + 1][0]) if number + 1 < len(alignable) else end
            kept.append(passage._replace(span=(start, end)))
    return sorted(kept, key=lambda passage: passage.span or (0, 0)), overlapped


def has_cues(content: str) -> bool:
    """Return whether a text holds subtitles, whatever its file is called."""
    return "-->" in content and any(_TIMING.fullmatch(line.strip()) for line in content.split("\n"))


def _parse_cue_time(time: str) -> float:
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


def _extract_speakers(cues: list[Passage]) -> list[Passage]:
    """Take the speakers from the "Name: " that meeting software puts before every cue."""
    matches = [match for cue in cues if (match := _SPEAKER.match(cue.text))]
    if len(cues) < 2 or len(matches) < len(cues) or not all(m[1][0].isupper() for m in matches):
        return cues
    pairs = zip(cues, matches, strict=True)
    return [cue._replace(text=cue.text[m.end() :], speaker=m[1].strip()) for cue, m in pairs]


def read_subtitles(content: str, path: Path) -> list[Passage]:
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
        if not timing or _parse_cue_time(timing[1]) > _parse_cue_time(timing[2]):
            raise InputError(
                f"{path}, line {first + 1}: expected 'start --> end' with times in order; "
                f"got {lines[first][:60]!r}."
            )
        texts = _extract_cue_text(lines[first + 1 : stop], is_webvtt, stop == len(lines))
        new = texts[1:] if scrolls and texts[:1] == [previous] else texts
        previous = texts[-1] if texts else None
        if new:
            span = _parse_cue_time(timing[1]), _parse_cue_time(timing[2])
            voices = set(_VOICE.findall("\n".join(lines[first + 1 : stop])))
            speaker = html.unescape(voices.pop()).strip() if len(voices) == 1 else ""
            cues.append(Passage(" ".join(new), span, speaker=speaker))
    if not cues:
        example = "00:00:01,000 --> 00:00:02,500"
        raise InputError(f"{path} holds no cue with text and times, such as '{example}'.")
    return _extract_speakers(cues)


def is_kaldi_text(path: Path) -> bool:
    return bool(_KALDI_FILE_NAME.fullmatch(path.name))


def read_table(path: Path, encoding: str | None) -> dict[str, str]:
    """Read a Kaldi table, which has an id and its value on each line."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_transcript(path, encoding).split("\n"), start=1):
        if fields := line.split(None, 1):
            value = "".join(fields[1:]).strip()
            if table.setdefault(fields[0], value) != value:
                raise InputError(f"{path}, line {number}: the id {fields[0]!r} is listed twice.")
    return table


def read_audio_paths(text_path: Path, encoding: str | None) -> dict[str, str]:
    """Return the audio file of each recording in the `wav.scp` beside a text, if there is one.

    An entry may be a command that writes the audio. It is never run, only searched for a file.
    """
    path = text_path.with_name("wav.scp")
    paths = {}
    for recording, source in (read_table(path, encoding) if path.is_file() else {}).items():
        pattern = rf""""(.+?{_AUDIO_SUFFIX})"|'(.+?{_AUDIO_SUFFIX})'|(\S+{_AUDIO_SUFFIX})(?!\S)"""
        match = re.search(pattern, source) if source.endswith("|") else None
        paths[recording] = (match[match.lastindex or 0] if match else source).replace("\\", "/")
    return paths


def _parse_kaldi_segment(path: Path, utterance: str, value: str) -> tuple[str, Span]:
    try:
        recording, *times = value.split()[:3]
        start, end = map(float, times)
    except ValueError:
        start = end = math.nan
    end = OPEN_END if end == -1 else end  # Kaldi's mark for the end of the recording
    if not 0 <= start < end:
        raise InputError(
            f"{path}: expected 'utterance recording start end' with times in order; "
            f"got {f'{utterance} {value}'[:60]!r}."
        )
    return recording, (start, end)


def read_kaldi_text(path: Path, encoding: str | None) -> dict[str, list[Passage]]:
    """Read each recording's passages, with times from `segments` and speakers from `utt2spk`."""
    segments_path, speakers_path = path.with_name("segments"), path.with_name("utt2spk")
    speakers = read_table(speakers_path, encoding) if speakers_path.is_file() else {}
    segments = read_table(segments_path, encoding) if segments_path.is_file() else {}
    passages = defaultdict(list)
    for utterance, text in read_table(path, encoding).items():
        recording, span = utterance, None
        if utterance in segments:
            recording, span = _parse_kaldi_segment(segments_path, utterance, segments[utterance])
        speaker = speakers.get(utterance, "")
        if speaker == utterance:  # By Kaldi's convention, that means that the speaker is unknown.
            speaker = ""
        passages[recording].append(Passage(text, span, speaker=speaker))
    if not passages:
        raise InputError(f"{path} is empty.")
    return passages

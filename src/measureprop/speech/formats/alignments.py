"""Time-aligned labels, whose format is told by content, and how they fit their audio."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from measureprop.speech.formats import label_lines, textgrid
from measureprop.speech.formats.elan import read_elan_texts
from measureprop.speech.formats.label_lines import Line
from measureprop.speech.formats.model_tiers import Provenance
from measureprop.speech.formats.praat_times import PraatAxis
from measureprop.speech.formats.segments import OUR_CTM_LINE, UNREACHED, Segment
from measureprop.speech.formats.text_tiers import Role, holds_text, is_named, role_of, split_name
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import Text, composed, read_text

# Where a recording has several label files, the first of these suffixes wins.
ALIGNMENT_SUFFIXES: tuple[str, ...] = (".textgrid", ".eaf", ".phn", ".lab", ".xlabel", ".rec")
ALIGNMENT_SUFFIXES += (".ctm", ".mlf", ".phones", ".txt")
HTK_RATE = 10_000_000  # steps of time in a second
OTHER_RATES = (1, 100, 1000, 8000, 10_000, 11_025, 16_000, 20_000, 22_050, 32_000, 44_100, 48_000)
OVERRUN_SECONDS = 0.25  # aligners pad their last frames
OVERLAP_SECONDS = 0.011  # a CTM's rounding can overlap by a frame
SHORTEST_TYPICAL_SECONDS = 0.005
# If a file's only line starts with two integers that differ by less, they are words and not times.
MIN_SOLE_LABEL_STEPS = 1000


class Untimed(InputError):
    """A transcript without times, as forced aligners take them."""


class NoTierOfLabels(InputError):
    """A TextGrid or an ELAN file in which no tier is plainly the labels'.

    `template` holds a TextGrid's tiers. `only_text` says that none of the tiers could be labels.
    """

    def __init__(
        self, message: str, template: Alignment, tiers: list[Tier], only_text: bool
    ) -> None:
        super().__init__(message)
        self.template = template
        self.tiers = tiers
        self.only_text = only_text


@dataclass
class Alignment:
    """The labels of one recording, as their file gives them."""

    path: Path
    segments: list[Segment]
    rate: float | None  # steps of time in a second; None for whole numbers, which don't say
    name: str | None = None  # the recording, in a file that holds several
    tier: str | None = None  # without any speaker's name
    grid: textgrid.TextGrid | None = None  # the user's, without what a model wrote into it
    tier_names: list[str] = field(default_factory=list)  # of the labels: one for each speaker
    is_unmarked_export: bool = False  # a model's labels, of which a person may have changed some
    encoding: str = "ascii"
    praat_axis: PraatAxis | None = None  # set only for the TextGrid of an MP3 file
    n_untimed: int = 0  # ELAN annotations that are left out, because they have no times

    def __post_init__(self) -> None:
        self.segments = [Segment(start, end, _plain(label)) for start, end, label in self.segments]

    @property
    def labels(self) -> list[str]:
        """The text of every segment that a person has labelled."""
        return [segment.label for segment in self.segments if segment.label not in ("", UNREACHED)]

    def is_on_praat_axis(self, duration: float) -> bool:
        """Return whether this TextGrid was made on Praat's decoding of an MP3."""
        axis = self.praat_axis
        return bool(self.grid and axis and axis.matches(self.grid.span, duration))

    def start_time(self, duration: float) -> float:
        """Return the file's time at the audio's first sample.

        A piece that Praat extracts with "preserve times" keeps them in its TextGrid, but not in its
        WAV. Its TextGrid is then as long as the audio, but ends elsewhere.
        """
        if self.praat_axis and self.is_on_praat_axis(duration):
            return self.praat_axis.offset
        start, end = self.grid.span if self.grid else (0, 0)
        misfit = abs(end - start - duration)
        return start if misfit < min(abs(end - duration), OVERRUN_SECONDS) else 0.0

    def _where(self) -> str:
        return f"{self.path} ({self.name})" if self.name else str(self.path)

    def _rate_of_whole_numbers(self, last: float, duration: float, sample_rate: float) -> float:
        """Take times as samples, unless only HTK's steps fit. Raises if another rate fits best."""
        typical = np.median([segment.end - segment.start for segment in self.segments])
        overruns = last / sample_rate > duration + OVERRUN_SECONDS
        if overruns and typical / HTK_RATE >= SHORTEST_TYPICAL_SECONDS:
            return HTK_RATE
        if not overruns and last / sample_rate >= 0.9 * duration:
            return sample_rate
        fitting = min(OTHER_RATES, key=lambda rate: abs(last / rate - duration))
        slack = 1 if fitting == 1 else min(OVERRUN_SECONDS, 0.1 * duration)
        fits = fitting != sample_rate and abs(last / fitting - duration) <= slack
        if fits or typical / sample_rate < SHORTEST_TYPICAL_SECONDS:
            guess = f"They fit at {fitting:,} a second. " if fits else ""
            raise InputError(
                f"{self._where()}: as samples, its times end at {last / sample_rate:.3g} s, but "
                f"its audio ends at {duration:.2f} s. {guess}Set {setting('dataset.label_rate')} "
                f"to the steps in a second: {sample_rate:g} for its samples, or 1 for seconds."
            )
        return sample_rate

    def in_seconds(
        self, duration: float, sample_rate: float, label_rate: float | None = None
    ) -> list[Segment]:
        """Return the sorted segments, checked against their audio. `label_rate` is for integers."""
        if not self.segments:
            return []
        shift = self.start_time(duration)
        last = max(segment.end for segment in self.segments) - shift
        rate = self.rate or label_rate or self._rate_of_whole_numbers(last, duration, sample_rate)
        unit = 1 / rate
        if last * unit > duration + OVERRUN_SECONDS:
            raise InputError(
                f"{self._where()} has labels up to {last * unit:.2f} s, but its audio ends at "
                f"{duration:.2f} s. Was it made for another file or sample rate?"
            )
        segments = sorted(
            Segment((start - shift) * unit, (end - shift) * unit, label)
            for start, end, label in self.segments
        )
        if self.grid and self.is_on_praat_axis(duration):
            segments = _fit_to_audio(segments, -shift, self.grid.span[1] - shift, duration)
        for earlier, later in pairwise(s for s in segments if s.end > s.start):
            if later.start < earlier.end - OVERLAP_SECONDS:
                raise InputError(
                    f"{self.path}: {earlier.label!r} and {later.label!r} overlap "
                    f"at {later.start:.2f} s."
                )
        return segments


def _fit_to_audio(
    segments: list[Segment], first: float, last: float, duration: float
) -> list[Segment]:
    """Clip or extend segments from Praat's span of an MP3, `first` to `last`, to our audio's."""

    def fit(time: float) -> float:
        return 0.0 if time <= max(first, 0) else duration if time >= min(last, duration) else time

    fitted = (Segment(fit(start), fit(end), label) for start, end, label in segments)
    return [segment for segment in fitted if segment.end > segment.start]


def _plain(label: str) -> str:
    """Put a label on one line and in one Unicode form, without Kaldi's word-position mark."""
    return re.sub(r"(?<=.)_[BIES]$", "", composed(" ".join(label.split())))


def _of_all_speakers(speakers: list[list[Segment]]) -> list[Segment]:
    """Merge the speakers' segments. Where several speak at once, there is no label."""
    if len(speakers) == 1:
        return speakers[0]
    spoken = [segment for segments in speakers for segment in segments if segment.label.strip()]
    times = np.unique([time for segment in spoken for time in segment[:2]])
    heard: list[list[str]] = [[] for _ in times[1:]]
    for start, end, label in spoken:
        for position in range(*np.searchsorted(times, [start, end])):
            heard[position].append(label)
    return [
        Segment(float(start), float(end), labels[0] if len(set(labels)) == 1 else UNREACHED)
        for (start, end), labels in zip(pairwise(times), heard, strict=True)
        if labels
    ]


def _of_channel(
    channels: dict[str, list[Segment]], wanted: int | str | None, where: str
) -> list[Segment]:
    """Select a CTM's channel. They are A, B, ... or count from 1, or from 0 if there is a 0."""
    names = sorted(channels)
    is_lettered = all(re.fullmatch("[A-Ha-h]", name) for name in names)
    if wanted == "mix" or (len(names) == 1 and (wanted is None or not is_lettered)):
        return _of_all_speakers(list(channels.values()))
    if not isinstance(wanted, int) or not (is_lettered or all(map(str.isdecimal, names))):
        raise InputError(
            f"{where} has the channels {', '.join(names)}. Choose one with "
            f"{setting('dataset.channel')}: 0 for A or 1, 1 for B or 2, or mix."
        )
    name = chr(ord("a") + wanted) if is_lettered else str(wanted if "0" in names else wanted + 1)
    return [segment for own in names if own.lower() == name for segment in channels[own]]


def _of_tiers(path: Path, chosen: list[Tier]) -> Alignment:
    segments, names = _of_all_speakers([t.segments for t in chosen]), [t.name for t in chosen]
    return Alignment(path, segments, 1, tier=names[0].rpartition(" - ")[2], tier_names=names)


def _label_candidates(tiers: list[Tier], wanted: str | None, of_text: Sequence[str]) -> list[Tier]:
    """Return the tiers that could hold labels, leaving out the transcript tiers `of_text`.

    In a file with such a transcript tier, only a tier that is `wanted` or named like "phones" can.
    """
    others = [tier for tier in tiers if not is_named(tier, of_text)]
    if wanted or len(others) == len(tiers):
        return others
    return [tier for tier in others if textgrid.names_phones(tier.name)]


def _has_only_text(tiers: list[Tier], of_text: Sequence[str]) -> bool:
    """Return whether there is a tier of text, and no other that could hold labels."""
    if any(is_named(tier, of_text) for tier in tiers):
        return True
    tiers = [tier for tier in tiers if tier.labelled]
    is_unclear = any(role_of(tier) == Role.UNKNOWN and not tier.is_reference for tier in tiers)
    return any(map(holds_text, tiers)) and not is_unclear


def _of_textgrid(
    text: Text, path: Path, wanted: str | None, transcript_tiers: Sequence[str]
) -> Alignment:
    grid = textgrid.read_textgrid(text.content, path)
    provenance = Provenance(grid)
    candidates = _label_candidates(provenance.users_tiers(), wanted, transcript_tiers)
    try:
        chosen = textgrid.chosen_tiers(candidates, wanted, path)
    except textgrid.NoSuchTier as error:
        tiers = provenance.tiers_to_keep([])
        template = Alignment(path, [], 1, grid=grid._replace(tiers=tiers), encoding=text.encoding)
        only_text = _has_only_text(tiers, transcript_tiers)
        raise NoTierOfLabels(str(error), template, tiers, only_text) from None
    given = [provenance.without_model_labels(tier) for tier in chosen]
    tiers = provenance.tiers_to_keep(chosen)
    kept = [given[chosen.index(tier)] if tier in chosen else tier for tier in tiers]
    alignment = replace(_of_tiers(path, given), grid=grid._replace(tiers=kept))
    return replace(alignment, is_unmarked_export=provenance.is_unmarked_export)


def _of_elan(path: Path, wanted: str | None, transcript_tiers: Sequence[str]) -> Alignment:
    """Read the tier of phones. Even a sole tier needs that name, as most ELAN files hold text."""
    tiers = read_elan_texts(path)
    named, n_untimed = [], 0
    for tier in _label_candidates(tiers, wanted, transcript_tiers):
        is_phones = textgrid.names_phones(tier.name) and not tier.is_reference
        if tier.segments and (is_named(tier, [wanted]) if wanted else is_phones):
            speaker, kind = split_name(tier.name, tier.participant)
            is_exact_name = tier.name.casefold() == (wanted or "").casefold()
            name = f"{speaker} - {kind}" if speaker and not is_exact_name else tier.name
            named.append(Tier(name, [s for s in tier.segments if s not in tier.inexact]))
            n_untimed += len(tier.inexact)
    try:
        chosen = textgrid.chosen_tiers(named, wanted, path)
    except textgrid.NoSuchTier:
        message = (
            f"{path} has no tier of {wanted or 'phones'} among {[tier.name for tier in tiers]}. "
            f"Name a tier of phones with {setting('dataset.tier')}, or a tier of text with "
            f"{setting('dataset.transcript_tier')}."
        )
        only_text = _has_only_text(tiers, transcript_tiers)
        raise NoTierOfLabels(message, Alignment(path, [], 1), tiers, only_text) from None
    return replace(_of_tiers(path, chosen), encoding="utf-8", n_untimed=n_untimed)


def _refuse_binary(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise InputError(f"{path} is a binary TextGrid. In Praat, save it as a text file.")


def is_audacity_export(path: Path) -> bool:
    """Tell Audacity's labels from the transcripts and notes that most .txt files are."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(200).replace(b"\0", b"")
        return bool(re.match(rb"\W*\d+[.,]\d+\t\d+[.,]\d+(\t|\s*$)", start))
    return False


def _is_transcript(lines: list[Line]) -> bool:
    """Tell a .lab file of words, which may start with two numbers, from one of labels."""
    if len(lines) == 1 and (
        numbers := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})(\s.*)?", lines[0].text)
    ):
        start, end, rest = int(numbers[1]), int(numbers[2]), (numbers[3] or "").split()
        n_words = len(list(takewhile(lambda word: not re.match(r"[\d-]", word), rest)))
        is_one_label = start == 0 and n_words == len(rest) == 1
        return n_words > 1 or not (is_one_label or end - start >= MIN_SOLE_LABEL_STEPS)
    n_timed = sum(bool(re.match(r"-?\d\S*\s+-?\d", line.text)) for line in lines)
    is_ctm = all(
        label_lines.looks_like_ctm(line) and re.search(r"\d\.\d", line.text) for line in lines
    )
    return not (2 * n_timed >= len(lines) or is_ctm)


def _of_text(
    text: Text,
    path: Path,
    tier: str | None,
    transcript_tiers: Sequence[str],
    channel: int | str | None,
) -> list[Alignment]:
    numbered = enumerate(text.content.split("\n"), start=1)
    lines = [Line(number, line.strip()) for number, line in numbered]
    lines = [line for line in lines if line.text and not line.text.startswith(";;")]
    texts = [line.text for line in lines]
    suffix = path.suffix.lower()
    if not lines:
        return [Alignment(path, [], 1)]
    if textgrid.is_textgrid(texts[0]):
        return [_of_textgrid(text, path, tier, transcript_tiers)]
    if texts[0] == "#!MLF!#":
        entries = label_lines.mlf_entries(path, lines[1:])
        return [Alignment(path, segments, HTK_RATE, name) for name, segments in entries.items()]
    if suffix == ".lab" and "#" not in texts and _is_transcript(lines):
        raise Untimed(f"{path} has no times: expected 'start end label' on line {lines[0].number}.")
    if "#" in texts:
        return [Alignment(path, label_lines.xlabel_segments(path, lines[texts.index("#") :]), 1)]
    # A CTM's id and channel can be numbers, and so can an HTK label and its score.
    could_be_htk = suffix != ".ctm" and all(map(label_lines.starts_with_times, lines))
    if label_lines.looks_like_ctm(lines[0]) and not could_be_htk:
        is_ours = path.name == "phones.ctm" and all(map(OUR_CTM_LINE.fullmatch, texts))
        entries = {
            name: _of_channel(channels, channel, f"{path} ({name})")
            for name, channels in label_lines.ctm_entries(path, lines).items()
        }
        return [
            Alignment(path, s, 1, name, is_unmarked_export=is_ours) for name, s in entries.items()
        ]
    rate = 1 if label_lines.has_decimal_times(lines) else None
    return [Alignment(path, label_lines.start_end_segments(path, lines), rate)]


def read_alignments(
    path: Path,
    tier: str | None = None,
    *,
    channel: int | str | None = None,
    encoding: str | None = None,
    transcript_tiers: Sequence[str] = (),
) -> list[Alignment]:
    """Read a label file's alignment or, from an MLF or a CTM, one for each recording.

    The `transcript_tiers` are never taken for the labels.
    """
    if path.suffix.lower() == ".eaf":
        return [_of_elan(path, tier, transcript_tiers)]
    _refuse_binary(path)
    text = read_text(path, encoding)
    alignments = _of_text(text, path, tier, transcript_tiers, channel)
    for alignment in alignments:
        alignment.encoding = text.encoding
    return alignments


def frame_labels(
    segments: Iterable[Segment], centres: np.ndarray, codes: dict[str, int]
) -> np.ndarray:
    """Return the class code of the label at each frame's centre, or -1."""
    labels = np.full(len(centres), -1, np.int32)
    centres = centres + 1e-5  # a boundary on a centre falls one way, however its format rounds it
    for start, end, label in segments:
        first, stop = centres.searchsorted((start, end))
        labels[first:stop] = codes.get(label, -1)
    return labels

"""Choosing the tiers that hold a transcript, in a TextGrid or an ELAN file."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import to_nfc

MIN_OVERLAP_SECONDS = 0.05  # Words cover an utterance only if they overlap it by 50 ms or more.
_WORDS = re.compile(r"word|w[oö]rt|^mots?$|^ort|palabra|parole", re.IGNORECASE)
_UTTERANCES = re.compile(r"sentence|utter|text|tran?s[ck]r|phrase|\btxt?\b", re.IGNORECASE)
# A tier with exactly one of these names is preferred to one such as "word stress".
_USUAL_NAME = re.compile(
    r"(word|mot|ort|sentence|utterance|text|transcript(ion)?|phrase|tx)(s|-txt)?", re.IGNORECASE
)
# Names of tiers that don't transcribe the speech, including the abbreviations of Toolbox and FLEx.
_NOT_SPEECH = re.compile(
    r"transl|tradu[cz]|übersetz|перевод|gloss|note|comment|context|source|syll|morph|lemma|segnum"
    r"|gesture|noise|interlinear|part.of.speech|^te$"
    r"|(?<![^\W_])(fte?|fn|ge|mb|ps|gls|lit|pos|punct|ref|id)(?![^\W_])",
    re.IGNORECASE,
)
_NAMES_WITH_SPEAKER = (
    r"(?P<speaker>.+) - (?P<kind>.+)",
    r"(?P<kind>.+)@(?P<speaker>.+)",
    r"(?P<speaker>.+)_(?P<kind>(phrase|word|morph)-.+)",
    r"(?P<speaker>[A-Z]|[A-Za-z]+\d+)[_-](?P<kind>.+)",
    r"(?P<speaker>(?i:speaker|spk)[ _-]?(\d+|[A-Z]))(?P<kind>)",
)
_SEGMENT_NUMBER = re.compile(r"(\S*[._-])?\d+")  # such as 12 or story.012


class Role(IntEnum):
    """What a tier seems to hold. Of two tiers for the same speech, the lower role is preferred."""

    TIMED_WORDS = 0
    UTTERANCES = 1
    UNTIMED_WORDS = 2
    PHRASES = 3  # The name is no clue, but the labels have several words or the ELAN type is text.
    NUMBERS = 4  # The name suggests text, but the labels are only segment numbers.
    UNKNOWN = 5
    NOT_SPEECH = 6


def is_phone_tier_name(tier_name: str) -> bool:
    return "phon" in tier_name.casefold()


def split_name(name: str, participant: str = "") -> tuple[str, str]:
    """Split a tier's name, such as "A - words" or "tx@A", into its speaker, if any, and kind."""
    patterns = list(_NAMES_WITH_SPEAKER)
    if participant:
        speaker = f"(?P<speaker>{re.escape(participant)})"
        patterns[2:2] = [rf"{speaker}[\W_]+(?P<kind>.+)", rf"(?P<kind>.+?)[\W_]+{speaker}"]
    for pattern in patterns:
        if match := re.fullmatch(pattern, name):
            return match["speaker"].strip(), match["kind"].strip()
    return "", name.strip()


def _base_name(tier: Tier) -> str:
    """Return a tier's name without its speaker, and without the language code that FLEx adds."""
    return re.sub(r"(?<=-txt)-.*", "", split_name(tier.name, tier.participant)[1])


def is_named(tier: Tier, names: Sequence[str]) -> bool:
    """Return whether one of the names is the tier's, with or without its speaker."""
    forms = (tier.name, split_name(tier.name, tier.participant)[1], _base_name(tier))
    return any(to_nfc(a).casefold() == to_nfc(b).casefold() for a in forms for b in names)


def drop_pauses(tier: Tier) -> list[Segment]:
    """Return a tier's labelled segments, except for pauses and those of zero length."""
    labelled = (segment for segment in tier.labelled if segment.end > segment.start)
    return [segment for segment in labelled if not PAUSE_NAME.fullmatch(segment.label)]


def _has_phrases(tier: Tier, min_words: int = 2) -> bool:
    """Return whether most of a tier's labels have at least `min_words` words."""
    lengths = [len(segment.label.split()) for segment in drop_pauses(tier)]
    return 2 * sum(length >= min_words for length in lengths) > len(lengths)


def infer_role(tier: Tier) -> Role:
    """Infer what a tier holds from its name or, failing that, from its ELAN type and labels."""
    kind = _base_name(tier)
    is_usual = bool(_USUAL_NAME.fullmatch(kind))
    if tier.has_points or is_phone_tier_name(kind) or _NOT_SPEECH.search(kind):
        return Role.NOT_SPEECH
    if not is_usual and _NOT_SPEECH.search(tier.type_name):
        return Role.NOT_SPEECH
    are_numbers = all(_SEGMENT_NUMBER.fullmatch(s.label.strip()) for s in tier.labelled)
    if _WORDS.search(kind):
        if _has_phrases(tier) and not (is_usual or tier.inexact):  # such as an "orthography" tier
            return Role.UTTERANCES
        return Role.UNTIMED_WORDS if tier.is_reference or tier.inexact else Role.TIMED_WORDS
    if _UTTERANCES.search(kind):
        return Role.NUMBERS if are_numbers else Role.UTTERANCES
    if are_numbers or is_phone_tier_name(tier.type_name):
        return Role.NOT_SPEECH
    is_text = _has_phrases(tier) or _UTTERANCES.search(tier.type_name)
    return Role.PHRASES if is_text else Role.UNKNOWN


def holds_text(tier: Tier) -> bool:
    """Return whether a tier is one of words or utterances."""
    return infer_role(tier) < Role.UNKNOWN


def holds_sentences(tier: Tier) -> bool:
    """Return whether a tier's labels are running text, and so can't be the names of classes."""
    if infer_role(tier) == Role.UTTERANCES:
        return _has_phrases(tier)
    labels = [segment.label for segment in drop_pauses(tier)]
    return _has_phrases(tier, 3) and 2 * len(set(labels)) > len(labels)  # Class names repeat.


def measure_overlaps(segments: list[Segment], others: list[Segment]) -> np.ndarray:
    """Return the number of seconds of each segment that the `others` cover."""
    times, covered = [0.0], [0.0]  # how many seconds the others cover up to each time
    for start, end, _ in sorted(others):
        start = max(start, times[-1])
        if end > start:
            times += [start, end]
            covered += [covered[-1], covered[-1] + end - start]
    bounds = np.reshape([segment[:2] for segment in segments], (-1, 2))
    return np.diff(np.interp(bounds, times, covered)).ravel()


def _is_same_speaker(first: Tier, second: Tier) -> bool | None:
    """Compare the speakers that two tiers state. Return None if they don't both state one."""
    in_names = [split_name(tier.name, tier.participant)[0] for tier in (first, second)]
    stated = [a == b for a, b in (in_names, (first.participant, second.participant)) if a and b]
    return all(stated) if stated else None


def _cover_same_speech(first: Tier, second: Tier) -> bool:
    """Return whether two tiers overlap too much to be two speakers, who mostly take turns."""
    own, others = drop_pauses(first), drop_pauses(second)
    shorter, longer = sorted(sum(s.end - s.start for s in tier) for tier in (own, others))
    shared = float(measure_overlaps(own, others).sum())
    # If the tiers name different speakers, one must be nearly a copy of the other.
    return shared > (0.9 * longer if _is_same_speaker(first, second) is False else shorter / 2)


def _could_be_a_speaker(tier: Tier, parent: Tier | None, chosen: list[Tier]) -> bool:
    """Return whether a tier whose name doesn't suggest text could be another speaker's text."""
    if parent and parent.labelled and infer_role(parent) not in (Role.NUMBERS, Role.NOT_SPEECH):
        return False
    if any(_is_same_speaker(tier, other) and infer_role(other) < Role.PHRASES for other in chosen):
        return False
    if infer_role(tier) == Role.PHRASES:
        return True
    has_speaker = bool(tier.participant or split_name(tier.name)[0])
    has_a_phrase = any(len(segment.label.split()) > 1 for segment in tier.labelled)
    return bool(chosen) and not parent and (has_speaker or has_a_phrase)


def _list_words(tier: Tier) -> list[str]:
    return re.findall(r"\w+", " ".join(s.label for s in drop_pauses(tier)).casefold())


def _name_speakers(tiers: list[Tier]) -> list[Tier]:
    """Set each tier's `participant` to its speaker, if its name or its ELAN attributes give one.

    Otherwise the tier's own name stands for the speaker, unless there is only one speaker.
    """
    words = [tier for tier in tiers if infer_role(tier) == Role.TIMED_WORDS]

    def find_owner(tier: Tier) -> Tier:
        """Return the word tier that covers the same speech as a tier of utterances, or `tier`."""
        candidates = (t for t in words if _is_same_speaker(tier, t) is not False)
        owners = (t for t in candidates if tier not in words and _cover_same_speech(tier, t))
        return next(owners, tier)

    owners = list(map(find_owner, tiers))
    has_several = len({owner.name for owner in owners}) > 1
    stated = (split_name(t.name, t.participant)[0] or t.participant for t in owners)
    return [
        tier._replace(participant=name or (owner.name if has_several else ""))
        for tier, owner, name in zip(tiers, owners, stated, strict=True)
    ]


def choose_text_tiers(tiers: list[Tier], wanted: Sequence[str] = ()) -> list[Tier]:
    """Choose the `wanted` tiers, or the best tier of each speaker. Raises if two are tied.

    Where only some utterances are divided into words, the others are kept beside the words.
    Each tier is returned with the name of its speaker as its `participant`.
    """
    by_name = {tier.name: tier for tier in tiers}
    tiers = [tier for tier in tiers if drop_pauses(tier)]
    if wanted:
        exact = {tier.name for tier in tiers} & set(wanted)
        loose = [name for name in wanted if name not in exact]
        return _name_speakers([t for t in tiers if t.name in exact or is_named(t, loose)])

    word_roles = (Role.TIMED_WORDS, Role.UNTIMED_WORDS)
    parents_of_words = {tier.parent for tier in tiers if infer_role(tier) in word_roles}

    def rank(tier: Tier) -> tuple[Role, bool, bool, bool]:
        role = infer_role(tier)
        if role == Role.PHRASES and tier.name in parents_of_words:
            role = Role.UTTERANCES
        is_unusual = not _USUAL_NAME.fullmatch(_base_name(tier).rstrip("'"))
        return role, is_unusual, role == Role.TIMED_WORDS and _has_phrases(tier), bool(tier.parent)

    chosen: list[Tier] = []
    for tier in sorted((t for t in tiers if infer_role(t) != Role.NOT_SPEECH), key=rank):
        role = rank(tier)[0]
        parent = by_name.get(tier.parent or "")
        if role in (Role.PHRASES, Role.UNKNOWN) and not _could_be_a_speaker(tier, parent, chosen):
            continue
        competitors = [other for other in chosen if _cover_same_speech(tier, other)]
        for competitor in competitors:
            is_tied = rank(competitor) == rank(tier) and role != Role.UNKNOWN
            if is_tied and _list_words(competitor) != _list_words(tier):
                raise InputError(
                    f"Both {competitor.name!r} and {tier.name!r} could be the transcript. Name the "
                    f"tier, or a list with each speaker's, in {setting('dataset.transcript_tier')}."
                )
        adds_to_words = role == Role.UTTERANCES and all(rank(t)[0] < role for t in competitors)
        if not competitors or adds_to_words:
            chosen.append(tier)
    chosen = _name_speakers(chosen)
    words = [tier for tier in chosen if infer_role(tier) == Role.TIMED_WORDS]
    return [tier if tier in words else _drop_covered_utterances(tier, words) for tier in chosen]


def _drop_covered_utterances(utterances: Tier, word_tiers: list[Tier]) -> Tier:
    """Leave out the utterances that a tier of words already covers."""
    covering = (tier for tier in word_tiers if _cover_same_speech(utterances, tier))
    words = [word for tier in covering for word in drop_pauses(tier)]
    pairs = zip(utterances.segments, measure_overlaps(utterances.segments, words), strict=True)
    return utterances._replace(segments=[s for s, shared in pairs if shared < MIN_OVERLAP_SECONDS])

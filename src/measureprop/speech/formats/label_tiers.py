"""Choosing the tier that holds the labels, in a TextGrid or an ELAN file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.elan import read_elan_tiers
from measureprop.speech.formats.model_tiers import Provenance
from measureprop.speech.formats.segments import merge_speakers
from measureprop.speech.formats.text_tiers import (
    Role,
    holds_text,
    infer_role,
    is_named,
    is_phone_tier_name,
    split_name,
)
from measureprop.speech.formats.textgrid import Tier, read_textgrid
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import Text


class NoLabelTier(InputError):
    """No tier of a TextGrid or an ELAN file is clearly the one that holds the labels.

    `template` keeps a TextGrid's tiers, so that predictions can be added to them. `only_text` is
    true if the file has a transcript, and no other tier that could hold labels.
    """

    def __init__(
        self, message: str, template: Alignment, tiers: list[Tier], only_text: bool
    ) -> None:
        super().__init__(message)
        self.template = template
        self.tiers = tiers
        self.only_text = only_text


def _format_tier_question(tiers: list[Tier], path: Path) -> str:
    names = [tier.name for tier in tiers if not tier.has_points]
    key = setting("dataset.tier")
    return f"{path} has the interval tiers {names}; name the one to use with {key}."


def _choose_tiers(tiers: list[Tier], wanted: str | None, path: Path) -> list[Tier]:
    """Choose the label tier, or one for each speaker if they are named "<speaker> - <tier>".

    The result is empty if no tier is clearly the right one.
    """

    def strip_speaker(tier: Tier) -> str:
        return tier.name_without_speaker.strip().casefold()

    tiers = [tier for tier in tiers if not tier.has_points]
    if wanted:
        chosen = [tier for tier in tiers if tier.name.casefold() == wanted.casefold()]
        chosen = chosen or [tier for tier in tiers if strip_speaker(tier) == wanted.casefold()]
    else:
        chosen = [tier for tier in tiers if is_phone_tier_name(strip_speaker(tier))]
        chosen = chosen or [tier for tier in tiers if is_phone_tier_name(tier.name)] or tiers
    names = [tier.name for tier in chosen]
    has_one_kind = len(set(map(strip_speaker, chosen))) == 1
    if has_one_kind and len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise InputError(f"{path} has several tiers named {duplicate!r}. Rename all but one.")
    if not has_one_kind and any(map(is_phone_tier_name, names)):
        raise InputError(_format_tier_question(tiers, path))
    return chosen if has_one_kind else []


def _merge_tiers(path: Path, chosen: list[Tier], **fields: Any) -> Alignment:
    """Merge the speakers' label tiers into one alignment, which also gets the given `fields`."""
    segments, names = merge_speakers([t.segments for t in chosen]), [t.name for t in chosen]
    tier = chosen[0].name_without_speaker
    speakers = {one.speaker_in_name: one.segments for one in chosen}
    return Alignment(path, segments, 1, tier=tier, tier_names=names, speakers=speakers, **fields)


def _label_candidates(
    tiers: list[Tier], wanted: str | None, text_tiers: Sequence[str]
) -> list[Tier]:
    """Return the tiers that could hold labels, leaving out the transcript's `text_tiers`.

    If the file has one of those, a candidate must also be `wanted` or be named like "phones".
    """
    others = [tier for tier in tiers if not is_named(tier, text_tiers)]
    if wanted or len(others) == len(tiers):
        return others
    return [tier for tier in others if is_phone_tier_name(tier.name)]


def _has_only_text(tiers: list[Tier], text_tiers: Sequence[str]) -> bool:
    """Return whether there is a tier of text, and no other that could hold labels."""
    if any(is_named(tier, text_tiers) for tier in tiers):
        return True
    tiers = [tier for tier in tiers if tier.labelled]
    is_unclear = any(infer_role(tier) == Role.UNKNOWN and not tier.is_reference for tier in tiers)
    return any(map(holds_text, tiers)) and not is_unclear


def read_textgrid_labels(
    text: Text, path: Path, wanted: str | None, text_tiers: Sequence[str]
) -> Alignment:
    """Read a TextGrid's labels, without those that an earlier export wrote into it."""
    grid = read_textgrid(text.content, path)
    provenance = Provenance(grid)
    candidates = _label_candidates(provenance.user_tiers(), wanted, text_tiers)
    chosen = _choose_tiers(candidates, wanted, path)
    tiers = provenance.tiers_to_keep(chosen)
    if not chosen:
        template = Alignment(path, [], 1, grid=grid._replace(tiers=tiers), encoding=text.encoding)
        only_text = _has_only_text(tiers, text_tiers)
        raise NoLabelTier(_format_tier_question(candidates, path), template, tiers, only_text)
    given = [provenance.remove_model_labels(tier) for tier in chosen]
    kept = [given[chosen.index(tier)] if tier in chosen else tier for tier in tiers]
    grid, is_export = grid._replace(tiers=kept), provenance.is_unmarked_export(chosen)
    return _merge_tiers(
        path,
        given,
        grid=grid,
        encoding=text.encoding,
        is_unmarked_export=is_export,
        model_seconds=provenance.measure_model_labels(chosen),
    )


def read_elan_labels(path: Path, wanted: str | None, text_tiers: Sequence[str]) -> Alignment:
    """Read the `wanted` tier, or else one named like "phones". Most other ELAN tiers hold text."""
    tiers = read_elan_tiers(path)
    named, n_untimed = [], 0
    for tier in _label_candidates(tiers, wanted, text_tiers):
        is_phones = is_phone_tier_name(tier.name) and not tier.is_reference
        if tier.segments and (is_named(tier, [wanted]) if wanted else is_phones):
            speaker, kind = split_name(tier.name, tier.participant)
            is_exact_name = tier.name.casefold() == (wanted or "").casefold()
            name = f"{speaker} - {kind}" if speaker and not is_exact_name else tier.name
            named.append(Tier(name, [s for s in tier.segments if s not in tier.inexact]))
            n_untimed += len(tier.inexact)
    chosen = _choose_tiers(named, wanted, path)
    if not chosen:
        message = (
            f"{path} has no tier of {wanted or 'phones'} among {[tier.name for tier in tiers]}. "
            f"Name a tier of phones with {setting('dataset.tier')}, or a tier of text with "
            f"{setting('dataset.transcript_tier')}."
        )
        only_text = _has_only_text(tiers, text_tiers)
        raise NoLabelTier(message, Alignment(path, [], 1), tiers, only_text)
    return _merge_tiers(path, chosen, encoding="utf-8", n_untimed=n_untimed)

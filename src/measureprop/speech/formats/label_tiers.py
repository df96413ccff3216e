"""Choosing the tier that holds the labels, in a TextGrid or an ELAN file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from measureprop.speech.formats import textgrid
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.elan import read_elan_tiers
from measureprop.speech.formats.model_tiers import Provenance
from measureprop.speech.formats.segments import merge_speakers
from measureprop.speech.formats.text_tiers import (
    Role,
    holds_text,
    is_named,
    is_phone_tier_name,
    role_of,
    split_name,
)
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import Text


class NoSuchTier(InputError):
    """No tier is plainly the one that holds the labels."""


class NoLabelTier(InputError):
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


def chosen_tiers(tiers: list[Tier], wanted: str | None, path: Path) -> list[Tier]:
    """Choose the wanted tier, or one for each speaker if they are named "<speaker> - <tier>"."""

    def kind_of(tier: Tier) -> str:
        return tier.name.rpartition(" - ")[2].strip().casefold()

    tiers = [tier for tier in tiers if not tier.has_points]
    if wanted:
        chosen = [tier for tier in tiers if tier.name.casefold() == wanted.casefold()]
        chosen = chosen or [tier for tier in tiers if kind_of(tier) == wanted.casefold()]
    else:
        chosen = [tier for tier in tiers if is_phone_tier_name(kind_of(tier))]
        chosen = chosen or [tier for tier in tiers if is_phone_tier_name(tier.name)] or tiers
    names = [tier.name for tier in chosen]
    has_one_kind = len(set(map(kind_of, chosen))) == 1
    if has_one_kind and len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise InputError(f"{path} has several tiers named {twice!r}. Rename all but one.")
    if not has_one_kind:
        is_ambiguous = any(map(is_phone_tier_name, names))
        raise (InputError if is_ambiguous else NoSuchTier)(
            f"{path} has the interval tiers {[tier.name for tier in tiers]}; "
            f"name the one to use with {setting('dataset.tier')}."
        )
    return chosen


def _of_tiers(path: Path, chosen: list[Tier]) -> Alignment:
    segments, names = merge_speakers([t.segments for t in chosen]), [t.name for t in chosen]
    return Alignment(path, segments, 1, tier=names[0].rpartition(" - ")[2], tier_names=names)


def _label_candidates(tiers: list[Tier], wanted: str | None, of_text: Sequence[str]) -> list[Tier]:
    """Return the tiers that could hold labels, leaving out the transcript tiers `of_text`.

    In a file with such a transcript tier, only a tier that is `wanted` or named like "phones" can.
    """
    others = [tier for tier in tiers if not is_named(tier, of_text)]
    if wanted or len(others) == len(tiers):
        return others
    return [tier for tier in others if is_phone_tier_name(tier.name)]


def _has_only_text(tiers: list[Tier], of_text: Sequence[str]) -> bool:
    """Return whether there is a tier of text, and no other that could hold labels."""
    if any(is_named(tier, of_text) for tier in tiers):
        return True
    tiers = [tier for tier in tiers if tier.labelled]
    is_unclear = any(role_of(tier) == Role.UNKNOWN and not tier.is_reference for tier in tiers)
    return any(map(holds_text, tiers)) and not is_unclear


def read_textgrid_labels(
    text: Text, path: Path, wanted: str | None, transcript_tiers: Sequence[str]
) -> Alignment:
    grid = textgrid.read_textgrid(text.content, path)
    provenance = Provenance(grid)
    candidates = _label_candidates(provenance.users_tiers(), wanted, transcript_tiers)
    try:
        chosen = chosen_tiers(candidates, wanted, path)
    except NoSuchTier as error:
        tiers = provenance.tiers_to_keep([])
        template = Alignment(path, [], 1, grid=grid._replace(tiers=tiers), encoding=text.encoding)
        only_text = _has_only_text(tiers, transcript_tiers)
        raise NoLabelTier(str(error), template, tiers, only_text) from None
    given = [provenance.without_model_labels(tier) for tier in chosen]
    tiers = provenance.tiers_to_keep(chosen)
    kept = [given[chosen.index(tier)] if tier in chosen else tier for tier in tiers]
    alignment = replace(_of_tiers(path, given), grid=grid._replace(tiers=kept))
    return replace(alignment, is_unmarked_export=provenance.is_unmarked_export)


def read_elan_labels(path: Path, wanted: str | None, transcript_tiers: Sequence[str]) -> Alignment:
    """Read the tier of phones. Even a sole tier needs that name, as most ELAN files hold text."""
    tiers = read_elan_tiers(path)
    named, n_untimed = [], 0
    for tier in _label_candidates(tiers, wanted, transcript_tiers):
        is_phones = is_phone_tier_name(tier.name) and not tier.is_reference
        if tier.segments and (is_named(tier, [wanted]) if wanted else is_phones):
            speaker, kind = split_name(tier.name, tier.participant)
            is_exact_name = tier.name.casefold() == (wanted or "").casefold()
            name = f"{speaker} - {kind}" if speaker and not is_exact_name else tier.name
            named.append(Tier(name, [s for s in tier.segments if s not in tier.inexact]))
            n_untimed += len(tier.inexact)
    try:
        chosen = chosen_tiers(named, wanted, path)
    except NoSuchTier:
        message = (
            f"{path} has no tier of {wanted or 'phones'} among {[tier.name for tier in tiers]}. "
            f"Name a tier of phones with {setting('dataset.tier')}, or a tier of text with "
            f"{setting('dataset.transcript_tier')}."
        )
        only_text = _has_only_text(tiers, transcript_tiers)
        raise NoLabelTier(message, Alignment(path, [], 1), tiers, only_text) from None
    return replace(_of_tiers(path, chosen), encoding="utf-8", n_untimed=n_untimed)

"""Reading the tiers of an ELAN file."""

from collections.abc import Callable
from pathlib import Path

from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import Tier, names_phones
from measureprop.speech.formats.transcripts import UTTERANCE_TIER
from measureprop.utils.checks import InputError


def _named_as_in_praat(name: str) -> str:
    """Rename a speaker's tier from ELAN's "phones@A" to the "A - phones" of Praat users."""
    kind, _, speaker = name.partition("@")
    return f"{speaker} - {kind}" if speaker else name


def read_elan_tiers(path: Path, wanted: str | None) -> list[Tier]:
    """Read the tiers that are named like `wanted` or like "phones", and have times of their own.

    An ELAN file usually holds utterances and glosses, so its only tier is not taken for phones.
    """

    def is_wanted(name: str, has_times: bool) -> bool:
        return has_times and (
            wanted.casefold() in name.casefold() if wanted else names_phones(name)
        )

    return _read_tiers(path, is_wanted, wanted)


def read_elan_texts(path: Path) -> list[Tier]:
    """Read the tiers that could hold a transcript. Utterances may have their parent's times."""

    def is_wanted(name: str, has_times: bool) -> bool:
        return has_times or bool(UTTERANCE_TIER.search(name.partition("@")[0]))

    return _read_tiers(path, is_wanted, None)


def _read_tiers(
    path: Path, is_wanted: Callable[[str, bool], bool], exact: str | None
) -> list[Tier]:
    from pympi import Eaf

    try:
        document = Eaf(str(path), suppress_version_warning=True)
        annotations = {
            name: [row[:3] for row in document.get_annotation_data_for_tier(name)]
            for name in document.get_tier_names()
            if is_wanted(name, bool(document.tiers[name][0]))
        }
    except Exception as error:  # pympi raises a bare Exception for XML that it can't parse
        raise InputError(f"Can't read {path} as an ELAN file: {error}") from error
    tiers = []
    for name, rows in annotations.items():
        if any(None in row[:2] or row[0] > row[1] for row in rows):
            raise InputError(f"{path}: the tier {name!r} has annotations without valid times.")
        segments = [Segment(start / 1000, end / 1000, label or "") for start, end, label in rows]
        tiers.append(Tier(name if name == exact else _named_as_in_praat(name), sorted(segments)))
    return tiers

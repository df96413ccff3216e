"""Reading the tiers of an ELAN file, by the EAF schema.

pympi is not used, because it fails on valid files: on time slots without a time, on references to
a dependent tier, and where optional attributes are missing.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from measureprop.speech.formats.segments import OPEN_END, Segment
from measureprop.speech.formats.textgrid import Tier
from measureprop.utils.checks import InputError
from measureprop.utils.text import to_nfc

MILLISECONDS_PER_UNIT = {"milliseconds": 1.0, "PAL-frames": 40.0, "NTSC-frames": 1001 / 30}


class _Run(NamedTuple):
    """Consecutive annotations whose inner boundaries have no times."""

    start: float
    end: float
    ids: list[str]
    is_exact: bool  # whether it is a single annotation with a time at both ends


def _read_value(annotation: Element) -> str:
    return annotation.findtext("{*}ANNOTATION_VALUE") or ""


def _follow_links(annotations: list[Element], before: str, after: str) -> Iterator[Element]:
    """Order a linked list: an annotation follows the one whose `after` equals its `before`."""
    following = {element.get(before): element for element in annotations}
    ends = {element.get(after) for element in annotations}
    seen = set()
    for first in sorted(annotations, key=lambda element: element.get(before) in ends):
        current: Element | None = first
        while current is not None and current not in seen:
            seen.add(current)
            yield current
            current = following.get(current.get(after))


def _read_time_origin(root: Element, path: Path) -> float:
    """Return the audio's TIME_ORIGIN. Prefer media named like this file, and then audio."""
    origins = defaultdict(set)
    for medium in root.iterfind("{*}HEADER/{*}MEDIA_DESCRIPTOR"):
        stem = PureWindowsPath(unquote(medium.get("MEDIA_URL", ""))).stem
        has_same_name = to_nfc(stem).casefold() == to_nfc(path.stem).casefold()
        is_audio = medium.get("MIME_TYPE", "").startswith("audio")
        origins[has_same_name, is_audio].add(float(medium.get("TIME_ORIGIN") or 0))
    likeliest = origins[max(origins)] if origins else {0.0}
    if len(likeliest) > 1:
        raise ValueError("its media have different offsets. Unlink those that are not its audio")
    return likeliest.pop()


class _Document:
    def __init__(self, path: Path) -> None:
        root = ElementTree.parse(path).getroot()
        if not re.fullmatch(r"(\{.*\})?ANNOTATION_DOCUMENT", root.tag):
            raise ValueError(f"its root element is {root.tag}")
        header = root.find("{*}HEADER[@TIME_UNITS]")
        unit = 1.0 if header is None else MILLISECONDS_PER_UNIT[header.attrib["TIME_UNITS"]]
        origin = _read_time_origin(root, path)
        self.times: dict[str | None, float | None] = {}
        for slot in root.iterfind("{*}TIME_ORDER/{*}TIME_SLOT"):
            value = slot.get("TIME_VALUE")
            time = (float(value) + origin) * unit / 1000 if value else None
            self.times[slot.get("TIME_SLOT_ID")] = time
        self.tiers = root.findall("{*}TIER")
        self.runs = {tier: self._find_runs(tier) for tier in self.tiers}
        # An annotation's place is its run, and its position at each level below that run.
        self.places: dict[str | None, tuple[_Run, list[int]]] = {}
        self.references: dict[str | None, tuple[str | None, int]] = {}  # parent and position
        for tier, runs in self.runs.items():
            self.places |= {key: (run, [i]) for run in runs for i, key in enumerate(run.ids)}
            references = tier.findall("{*}ANNOTATION/{*}REF_ANNOTATION")
            ordered = _follow_links(references, "PREVIOUS_ANNOTATION", "ANNOTATION_ID")
            for position, element in enumerate(ordered):
                parent = element.get("ANNOTATION_REF")
                self.references[element.get("ANNOTATION_ID")] = parent, position

    def _find_runs(self, tier: Element) -> list[_Run]:
        """Group a tier's alignable annotations into runs. Neighbours supply any missing times."""
        annotations = tier.findall("{*}ANNOTATION/{*}ALIGNABLE_ANNOTATION")
        runs: list[_Run] = []
        for element in _follow_links(annotations, "TIME_SLOT_REF1", "TIME_SLOT_REF2"):
            start, end = (self.times[element.get(f"TIME_SLOT_REF{n}")] for n in (1, 2))
            ids, is_exact = [element.attrib["ANNOTATION_ID"]], None not in (start, end)
            if runs and runs[-1].end == OPEN_END:
                if start is None:
                    start, _, earlier, _ = runs.pop()
                    ids = earlier + ids
                elif start >= runs[-1].start:
                    runs[-1] = runs[-1]._replace(end=start)
            end = OPEN_END if end is None else end
            if start is None:
                start = runs[-1].end if runs and runs[-1].end < end else 0.0
            if not start <= end:
                raise ValueError(f"the annotation {_read_value(element)!r} ends before it starts")
            runs.append(_Run(start, end, ids, is_exact))
        return runs

    def _find_place(self, annotation_id: str | None) -> tuple[_Run, list[int]]:
        if annotation_id in self.places:
            return self.places[annotation_id]
        parent, position = self.references[annotation_id]
        run, positions = self._find_place(parent)
        return run, [*positions, position]

    def read_tier(self, tier: Element) -> Tier:
        """Make one segment for each run, whose label joins the texts of the annotations in it."""
        annotations = tier.findall("{*}ANNOTATION/*")
        placed = [(*self._find_place(a.get("ANNOTATION_ID")), a) for a in annotations]
        texts, exact = defaultdict(list), {}
        for run, _, annotation in sorted(placed, key=lambda item: item[1]):
            key = run.start, run.end, run.ids[0]
            texts[key].append(_read_value(annotation))
            exact[key] = run.is_exact and len(texts[key]) == 1
        segments = {key: Segment(*key[:2], " ".join(parts)) for key, parts in texts.items()}
        return Tier(
            tier.attrib["TIER_ID"],
            sorted(segments.values()),
            participant=tier.get("PARTICIPANT", "").strip("* "),  # FLEx writes *** for none.
            type_name=tier.get("LINGUISTIC_TYPE_REF", ""),
            parent=tier.get("PARENT_REF"),
            is_reference=not self.runs[tier] and bool(annotations),
            inexact=frozenset(segment for key, segment in segments.items() if not exact[key]),
        )


def read_elan_tiers(path: Path) -> list[Tier]:
    """Read every tier, with times in the audio's seconds.

    Annotations without times of their own are joined into one segment, between the nearest times.
    """
    try:
        document = _Document(path)
        return [document.read_tier(tier) for tier in document.tiers]
    except KeyError as error:
        cause = f"{error} is missing or undefined"
    except RecursionError:
        cause = "its annotations refer to one another in a circle"
    except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
        cause = str(error)
    raise InputError(f"Can't read {path} as an ELAN file: {cause}.")

"""Finding each recording's transcript, in a tier or in a text file."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from measureprop.speech.corpus.matching import Directory, Matches
from measureprop.speech.formats.alignments import is_audacity_export
from measureprop.speech.formats.elan import read_elan_texts
from measureprop.speech.formats.textgrid import Tier
from measureprop.speech.formats.transcripts import Passage, plain_passage, timed_passages
from measureprop.utils.checks import InputError
from measureprop.utils.text import read_text


@dataclass
class Transcripts:
    """The transcripts of a corpus, by the names of their recordings."""

    passages: dict[str, list[Passage]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # why a transcript could not be read
    in_textgrid: set[str] = field(default_factory=set)  # Their times are those of the TextGrid.


def _of_speaker(tiers: list[Tier], label_tier: str | None) -> list[Tier]:
    """If the tier of labels is named "<speaker> - phones", keep only that speaker's tiers."""
    speaker = (label_tier or "").rpartition(" - ")[0]
    return [tier for tier in tiers if tier.name.partition(" - ")[0] == speaker or not speaker]


def read_passages(path: Path, encoding: str | None) -> dict[str | None, Passage]:
    """Read a text file. One of LibriSpeech's has a line for each of several recordings."""
    content = read_text(path, encoding).content
    if not path.name.lower().endswith(".trans.txt"):
        return {None: plain_passage(content)}
    lines = ([*line.split(None, 1), ""] for line in content.split("\n") if line.strip())
    return {name: Passage(text) for name, text, *_ in lines}


def find_transcripts(
    files: list[Path],
    root: Path,
    names: list[str],
    matches: Matches,
    *,
    tier: str | None,
    encoding: str | None,
) -> Transcripts:
    """Give each recording its transcript. One with times is preferred to one without."""
    found = Transcripts()
    for name, alignment in (*matches.alignments.items(), *matches.templates.items()):
        tiers = alignment.grid.tiers if alignment.grid else []
        tiers = [one for one in tiers if one.name not in alignment.tier_names]
        if name not in found.passages and (passages := timed_passages(_of_speaker(tiers, tier))):
            found.passages[name] = passages
            found.in_textgrid.add(name)
            matches.mark_as_used(alignment.path)

    texts = [p for p in files if p.suffix.lower() == ".txt" and not is_audacity_export(p)]
    texts = sorted([*matches.untimed, *texts], key=lambda path: len(path.name))
    paths = [*(path for path in files if path.suffix.lower() == ".eaf"), *texts]
    relative = {path: PurePosixPath(path.relative_to(root).as_posix()) for path in paths}
    directory = Directory(names, relative.values())
    for path, file in relative.items():
        own = None
        with suppress(InputError):  # It could be either of two recordings', so it is neither's.
            own = directory.find(file, None, path)
        if own in found.passages or not (own or path.name.lower().endswith(".trans.txt")):
            continue
        try:
            if path.suffix.lower() == ".eaf":
                tiers = [one for one in read_elan_texts(path) if one.name != tier]
                by_name = {own: timed_passages(_of_speaker(tiers, tier))}
            else:
                entries = read_passages(path, encoding).items()
                by_name = {directory.find(file, entry, path): [text] for entry, text in entries}
        except InputError as error:
            found.faults[own or str(file)] = str(error)
            continue
        for recording, passages in by_name.items():
            if recording and passages:
                found.passages.setdefault(recording, passages)
                matches.mark_as_used(path)
    return found

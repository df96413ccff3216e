"""Writing the utterances of `dataset=librispeech` as a user's folder, for `dataset=speech`."""

import shutil
from pathlib import Path

import pandas as pd

from measureprop.datasets.librispeech.download import URL
from measureprop.datasets.librispeech.source import find_recordings
from measureprop.speech.formats.transcripts import read_table

# The utterances of librispeech-mini, and which of them keep their alignments.
SUBSET = Path(__file__).with_name("librispeech-mini.tsv")


def write_librispeech(root: Path, *, whole: bool) -> None:
    """Write librispeech-mini and, if `whole`, the corpus's other utterances without labels."""
    parts = pd.read_csv(SUBSET, sep="\t", index_col="utterance").part
    for recording in find_recordings(None, URL):
        if not whole and recording.name not in parts:
            continue
        part = parts.get(recording.name, "unlabelled")
        audio = root / part / recording.speaker / recording.path.name
        audio.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(recording.path, audio)
        (of_chapter,) = recording.path.parent.glob("*.trans.txt")
        text = read_table(of_chapter, None)[recording.name]
        audio.with_suffix(".txt").write_text(f"{text}\n", "utf-8")
        if recording.alignment and part == "labelled":
            lines = (f"{s.start} {s.end} {s.label}\n" for s in recording.alignment.segments)
            audio.with_suffix(".phn").write_text("".join(lines), "utf-8")

"""python data/align_librispeech.py ROOT OUT.tsv.gz

Makes the forced alignments that ship with measureprop, from Mini LibriSpeech's audio and
transcripts under ROOT. It needs `pip install pocketsphinx==5.1.1`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import soundfile
from pocketsphinx import Decoder

FRAME_STEP = 160  # samples
BOUNDARY_OFFSET = 125  # halfway between the centres of two of the aligner's frames


def transcripts(root: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(root.rglob("*.trans.txt")):
        for line in path.read_text("utf-8").splitlines():
            name, _, words = line.partition(" ")
            yield path.with_name(f"{name}.flac"), words.lower()


def decode(decoder: Decoder, audio: bytes) -> None:
    decoder.start_utt()
    decoder.process_raw(audio, full_utt=True)
    decoder.end_utt()


def phone_starts(decoder: Decoder, audio: bytes, words: str) -> list[tuple[int, str]]:
    """A pass for the words, and then one for their phones."""
    decoder.set_align_text(words)
    decode(decoder, audio)
    decoder.set_alignment()
    decode(decoder, audio)
    starts: list[tuple[int, str]] = []
    for phone in decoder.get_alignment().phones():
        name = "sil" if phone.name.startswith("+") else phone.name.lower()  # +NSN+ is a noise
        if not starts:
            starts.append((0, name))
        elif not name == starts[-1][1] == "sil":
            starts.append((FRAME_STEP * phone.start + BOUNDARY_OFFSET, name))
    return starts


def main(root: str, destination: str) -> None:
    decoder = Decoder(bestpath=False, lm=None, loglevel="ERROR")
    rows = []
    for path, words in transcripts(Path(root)):
        if not all(map(decoder.lookup_word, words.split())):
            continue
        samples, _ = soundfile.read(path, dtype="int16")
        starts = phone_starts(decoder, samples.tobytes(), words)
        ends = [*(start for start, _ in starts[1:]), len(samples)]
        for (start, phone), end in zip(starts, ends, strict=True):
            rows.append((path.stem, start, end, phone))
    table = pd.DataFrame(rows, columns=["utterance", "start_sample", "end_sample", "phone"])
    table.to_csv(destination, sep="\t", index=False)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""Aligning word lists in five languages from their transcripts alone, with no labels. Each language
has under 70 s of speech in files of one word, and is fitted by itself. The data is VoxAngeles
(Chodroff, Pažon, Baker and Moran, 2024, CC BY-NC 4.0), whose authors corrected the phone boundaries
by hand in recordings of the UCLA Phonetics Lab Archive (Ladefoged et al., 2009). `VOXANGELES_ROOT`
names a clone of github.com/pacscilab/voxangeles. The languages are Bengali, Columbia-Wenatchi,
Adamawa Fulfulde, Kabuverdianu and Koonzime. They were fixed by a rule, and the settings of the
start and of the boundaries were chosen on others. Two of them, `col` and `ozm`, were among the 18
that set the thresholds for doubting a text. The words are spelled in IPA, which is more regular
than most orthographies. The long recordings are the files joined end to end. Scores are as in
`alignment`, but no phones are folded.
"""

import os
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
import soundfile

from benchmarks.aligned_speech import COLUMNS, exported_phones, merge_repeats, score_alignments
from benchmarks.harness import Bench, Row, numbers_row
from measureprop import InputError, Labeller, Runtime
from measureprop.speech import read_corpus
from measureprop.speech.formats.audio import read_audio, resample
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import read_textgrid
from measureprop.utils.text import read_text

LANGUAGES = ("ben", "col", "fub", "kea", "ozm")  # ISO 639-3
SAMPLE_RATE = 16_000


class Item(NamedTuple):
    """A recording with its true phones, and its text in words and in phones."""

    samples: np.ndarray
    phones: list[Segment]
    texts: dict[str, str]  # by the value of `transcripts`


def read_language(archive: Path) -> list[Item]:
    items = []
    with tempfile.TemporaryDirectory() as folder, ZipFile(archive) as files:
        files.extractall(folder)
        for path in sorted(Path(folder, archive.stem).glob("*.TextGrid")):
            words, phones = (t.segments for t in read_textgrid(read_text(path).content, path).tiers)
            tiers = {"words": words, "phones": phones}
            texts = {name: " ".join(s.label for s in own).strip() for name, own in tiers.items()}
            samples = resample(*read_audio(path.with_suffix(".wav"), None), SAMPLE_RATE)
            items.append(Item(samples, phones, texts))
    return items


def join_items(items: list[Item], separator: str) -> Item:
    starts = np.cumsum([0, *(len(item.samples) for item in items[:-1])]) / SAMPLE_RATE
    phones = [
        Segment(phone.start + start, phone.end + start, phone.label)
        for item, start in zip(items, starts, strict=True)
        for phone in item.phones
    ]
    texts = {name: separator.join(item.texts[name] for item in items) for name in items[0].texts}
    return Item(np.concatenate([item.samples for item in items]), phones, texts)


def align(bench: Bench, items: list[Item], transcripts: str, features: str = "mfcc") -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "words")
        root.mkdir()
        for number, item in enumerate(items):
            soundfile.write(root / f"{number}.wav", item.samples, SAMPLE_RATE)
            (root / f"{number}.txt").write_text(item.texts[transcripts], "utf-8")
        labeller = Labeller(features=features, runtime=Runtime(cache_dir=bench.folder / "cache"))
        labeller.fit(read_corpus(root, transcripts=transcripts)).predict().write(name)
        found = (exported_phones(Path(name, f"{number}.TextGrid")) for number in range(len(items)))
        truths = (merge_repeats(item.phones) for item in items)
        return score_alignments(zip(truths, found, strict=True), fold=merge_repeats)


def measure(bench: Bench) -> Iterator[Row]:
    folder = Path(os.environ.get("VOXANGELES_ROOT", ""), "data", "audited_aligned")
    archives = [folder / f"{code}.zip" for code in LANGUAGES[: 1 if bench.quick else None]]
    if not all(archive.is_file() for archive in archives):
        raise InputError("Set VOXANGELES_ROOT to a clone of github.com/pacscilab/voxangeles.")
    corpora = list(map(read_language, archives))

    def mean_row(what: str, corpora: list[list[Item]], *settings: str) -> Row:
        scores = [align(bench, items, *settings) for items in corpora]
        return numbers_row(f"mean: {what}", COLUMNS, np.mean(scores, axis=0))

    scores = [align(bench, items, "phones") for items in corpora]
    for archive, own in zip(archives, scores, strict=True):
        yield numbers_row(f"`{archive.stem}`: phone strings", COLUMNS, own)
    yield numbers_row("mean: phone strings", COLUMNS, np.mean(scores, axis=0))
    if find_spec("transformers"):
        yield mean_row("phone strings, `features=whisper`", corpora, "phones", "whisper")
    yield mean_row("letters as phones", corpora, "words")
    in_lines, in_one = ([[join_items(items, gap)] for items in corpora] for gap in ("\n", " "))
    yield mean_row("one recording, letters as phones", in_lines, "words")
    yield mean_row("one recording, a word's phones on each line", in_lines, "phones")
    yield mean_row("one recording, all phones on one line", in_one, "phones")

"""Aligning the TIMIT sample, which is not the corpus, to its transcripts. The scores are those of
the exported TextGrids against its human labels, on the 48 utterances of six test speakers. Their
audio and words take part in training, as a user's would. Labels come from six other speakers, as a
mean over three draws of two minutes, and settings were chosen on four dev speakers. Phones are
folded to 39, with closures merged into their stops, so these are not the figures of
`dataset=timit`. A boundary is the onset of a phone, after pairing the phones by edit distance. The
dictionary is CMUdict. PocketSphinx uses its pretrained model; `mfa train`, the Montreal Forced
Aligner's, runs if it is on the PATH, and learns from the same files as we do. Processor time is
that of the whole command, from an empty cache."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import aligned_speech
from benchmarks.aligned_speech import COLUMNS, Utterance, cmudict, write_tree
from benchmarks.harness import (
    Bench,
    Row,
    format_duration,
    measure_cpu_seconds,
    numbers_row,
    run_command,
)
from benchmarks.pauses import TIMIT_SAMPLE
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.words import normalise_word, split_words
from measureprop.utils.checks import import_extra

DEV_SPEAKERS = ("marc0", "ftlg0", "madd0", "fapb0")
TEST_SPEAKERS = ("fvmh0", "maeb0", "fblv0", "mbma1", "fbcg1", "mbcg0")
LABEL_MAP = "dataset.label_map={ao:aa,zh:sh}"  # The folded labels lack these two of CMUdict's.

SIGNAL_TO_NOISE_DB = 10


def select_speakers(utterances: list[Utterance], speakers: tuple[str, ...]) -> list[Utterance]:
    return [utterance for utterance in utterances if utterance.audio.parent.name.endswith(speakers)]


def align_with_measureprop(
    bench: Bench, corpus: list[Utterance], labelled: list[Utterance], *overrides: str
) -> list[float]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        data = ["dataset=speech", f"dataset.root={write_tree(folder / 'tree', corpus, labelled)}"]
        seconds = measure_cpu_seconds(lambda: run_command(folder / "results", *data, *overrides))
        tested = select_speakers(corpus, TEST_SPEAKERS)
        return [
            *aligned_speech.score_exports(tested, folder / "results/run/predictions"),
            seconds,
        ]


def copy_with_noise(utterance: Utterance, folder: Path, seed: int) -> Utterance:
    """Return the utterance with pink noise, as a new file under `folder`."""
    copy = folder / f"{utterance.name}.flac"
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(utterance.audio, copy)
    aligned_speech.add_pink_noise(copy, SIGNAL_TO_NOISE_DB, seed)
    return utterance._replace(audio=copy)


def align_with_pocketsphinx(utterance: Utterance) -> list[Segment]:
    """Align the words, and then their phones. Words that its dictionary lacks are left out."""
    sphinx = import_extra("pocketsphinx", extra="benchmarks", purpose="This benchmark")
    decoder = sphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL")
    words = map(normalise_word, split_words(utterance.text.replace("-", " ")))
    decoder.set_align_text(" ".join(filter(decoder.lookup_word, words)))
    sound = soundfile.read(utterance.audio, dtype="int16")[0].tobytes()
    for is_second_pass in (False, True):
        if is_second_pass:
            decoder.set_alignment()
        decoder.start_utt()
        decoder.process_raw(sound, full_utt=True)
        decoder.end_utt()
    phones = [(phone.start, phone.name) for word in decoder.get_alignment() for phone in word]
    # Its frame k is centred on sample 160 k + 205, and starts 80 samples before that.
    times = [0, *((160 * start + 125) / 16000 for start, _ in phones[1:]), utterance.phones[-1].end]
    return [Segment(times[i], times[i + 1], name) for i, (_, name) in enumerate(phones)]


def align_with_mfa(bench: Bench, corpus: list[Utterance]) -> list[float]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        tree = write_tree(folder / "tree", corpus, [])
        line = ["mfa", "train", tree, shutil.copy(cmudict(), folder), folder / "model.zip"]
        line += ["--output_directory", folder / "aligned", "--num_jobs", "2", "--quiet"]
        environment = os.environ | {"MFA_ROOT_DIR": str(folder / "work")}
        seconds = measure_cpu_seconds(
            lambda: subprocess.run(
                list(map(str, line)), env=environment, check=True, capture_output=True
            )
        )
        tested = select_speakers(corpus, TEST_SPEAKERS)
        return [*aligned_speech.score_exports(tested, folder / "aligned"), seconds]


def _row(what: str, values: list[float]) -> Row:
    row = numbers_row(what, COLUMNS, values[: len(COLUMNS)])
    row.cells["processor time"] = format_duration(values[-1]) if len(values) > len(COLUMNS) else ""
    return row


def measure(bench: Bench) -> Iterator[Row]:
    corpus = aligned_speech.read_utterances(TIMIT_SAMPLE)
    held_out = select_speakers(corpus, DEV_SPEAKERS + TEST_SPEAKERS)
    pool = [utterance for utterance in corpus if utterance not in held_out]
    draws = [aligned_speech.draw_two_minutes(pool, seed) for seed in range(1 if bench.quick else 3)]
    phonetic = [u._replace(text=" ".join(s.label for s in u.phones)) for u in corpus]
    dictionary = f"dataset.dictionary={cmudict()}"

    def labelled(utterances: list[Utterance], *overrides: str) -> list[float]:
        return np.mean(
            [align_with_measureprop(bench, utterances, draw, *overrides) for draw in draws], 0
        ).tolist()

    noisy_folder = bench.folder / "cache" / "noisy"
    noisy = [copy_with_noise(u, noisy_folder, seed) for seed, u in enumerate(corpus)]
    no_text = "dataset.transcripts=none"
    cases = {
        "words and dictionary, two minutes": (corpus, [dictionary, LABEL_MAP]),
        "phone strings, two minutes": (phonetic, ["dataset.transcripts=phones"]),
        "words without a dictionary, two minutes": (corpus, []),
        "no transcripts, two minutes": (corpus, [no_text]),
        f"the same with pink noise at {SIGNAL_TO_NOISE_DB} dB": (noisy, [no_text]),
    }
    for title, features in (("MFCCs", "features=mfcc"), ("Whisper", "features=whisper")):
        unlabelled = align_with_measureprop(bench, corpus, [], dictionary, features)
        yield _row(f"{title}: words and dictionary, no labels", unlabelled)
        for what, (utterances, overrides) in cases.items():
            yield _row(f"{title}: {what}", labelled(utterances, features, *overrides))
    pairs = ((u.phones, align_with_pocketsphinx(u)) for u in select_speakers(corpus, TEST_SPEAKERS))
    yield _row("PocketSphinx: words and dictionary", aligned_speech.score_alignments(pairs))
    if shutil.which("mfa"):
        yield _row("`mfa train`: words and dictionary, no labels", align_with_mfa(bench, corpus))

"""Aligning all the transcripts of a corpus."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd

from measureprop.speech.alignment.aligner import AlignedSpeech, Aligner
from measureprop.speech.alignment.doubts import DOUBTED, REJECTIONS, UNCHECKED, Doubt
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.mismatch import Mismatch, measure_mismatch
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.recording import Recording

DOUBT_COLUMNS = ["recording", "start", "end", "text", "problem", "doubt"]  # of transcripts.csv


@dataclass(frozen=True)
class AlignedCorpus:
    """The aligned recordings by index, and the doubts about their transcripts."""

    recordings: dict[int, AlignedSpeech]
    doubts: list[Doubt]

    def counts(self) -> dict[str, int]:
        """Count the transcripts by outcome, and the doubtful places within them.

        The count "aligned" includes the "doubted" and the "unchecked" transcripts.
        """
        problems = Counter(doubt.problem for doubt in self.doubts)
        whole = {
            "not_used": sum(problems[problem] for problem in REJECTIONS),
            "doubted": problems[DOUBTED],
            "unchecked": problems[UNCHECKED],
        }
        n_aligned = sum(bool(one.phones) for one in self.recordings.values())
        n_places = len(self.doubts) - sum(whole.values())
        return {"aligned": n_aligned, **whole, "doubtful_places": n_places}

    def doubts_frame(self) -> pd.DataFrame:
        """Return the columns of transcripts.csv, with the most doubtful row first."""
        ranked = sorted(self.doubts, key=lambda doubt: -doubt.doubt)
        frame = pd.DataFrame(ranked, columns=DOUBT_COLUMNS)
        return frame.astype(dict.fromkeys(("start", "end", "doubt"), float)).round(3)


class CorpusText(NamedTuple):
    """All recordings in order, with or without a transcript, and the lexicon for their texts."""

    recordings: list[Recording]
    lexicon: Lexicon
    doubts: list[Doubt]  # the problems found while reading the transcripts

    def retokenise(self, vocabulary: Vocabulary) -> Self:
        """Split the texts into words again, according to the entries of another dictionary."""

        def split(recording: Recording) -> Recording:
            pieces = [
                p._replace(words=vocabulary.split_words(p.text) or p.words)
                for p in recording.pieces
            ]
            return replace(recording, pieces=pieces)

        return self._replace(recordings=list(map(split, self.recordings)))

    def limit_timing(self, held_out: Collection[int], exported: Collection[int]) -> Self:
        """Remove times from held-out transcripts, so that they are no better timed than the others.

        Aligning is easier where a person has timed the words or utterances, so a score on such
        recordings would overstate the accuracy of the exported ones. If those are a mix of timed
        and untimed transcripts, the held-out ones are limited in the same proportions.
        """
        timings = sorted(self.recordings[i].timing for i in exported if self.recordings[i].pieces)
        transcribed = [index for index in sorted(held_out) if self.recordings[index].pieces]
        recordings = list(self.recordings)
        for rank, index in enumerate(transcribed if timings else []):
            allowed = timings[int((rank + 0.5) / len(transcribed) * len(timings))]
            if recordings[index].timing > allowed:
                recordings[index] = recordings[index].without_times()
        return self._replace(recordings=recordings)

    def align(
        self,
        aligner: Aligner,
        wanted: Collection[int],
        *,
        roughly: Collection[int] = (),
        mismatches: Mapping[str, Mismatch] | None = None,
        min_duration: float,
        n_threads: int,
    ) -> AlignedCorpus:
        """Align the `wanted` recordings. Those only in `roughly` skip the boundary detector.

        `mismatches` are those that training measured, by name. For new recordings, leave them out:
        they are then measured here, and may loosen the aligner's thresholds.
        """
        indices = [index for index in sorted({*wanted, *roughly}) if self.recordings[index].pieces]
        words = {w for index in indices for p in self.recordings[index].pieces for w in p.words}
        aligner = extended = replace(aligner, lexicon=aligner.lexicon.add_missing_phones(words))
        if mismatches is None:
            texts = [self.recordings[index] for index in indices]
            measured = map_in_parallel(
                lambda one: measure_mismatch(extended.build_search(one)), texts, n_threads
            )
            mismatches = {
                recording.name: one for recording, one in zip(texts, measured, strict=True)
            }
            aligner = extended.adapt_thresholds(measured)
        rough = replace(aligner, detector=None)

        def align(index: int) -> AlignedSpeech:
            chosen, recording = aligner if index in wanted else rough, self.recordings[index]
            return chosen.align(recording, min_duration, mismatches.get(recording.name))

        aligned = dict(zip(indices, map_in_parallel(align, indices, n_threads), strict=True))
        doubts = [doubt for one in aligned.values() for doubt in one.doubts]
        return AlignedCorpus(aligned, [*self.doubts, *doubts])

"""A whole corpus's texts, and their alignment."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from measureprop.speech.alignment.aligner import AlignedSpeech, Aligner
from measureprop.speech.alignment.doubts import WHOLE, Doubt
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.pieces import Speech
from measureprop.speech.alignment.training import in_parallel


@dataclass(frozen=True)
class AlignedCorpus:
    """The aligned recordings by their index, and all that is doubtful in their transcripts."""

    recordings: dict[int, AlignedSpeech]
    doubts: list[Doubt]

    def counts(self) -> dict[str, int]:
        return {
            "aligned": sum(bool(one.phones) for one in self.recordings.values()),
            "not_used": sum(doubt.problem in WHOLE for doubt in self.doubts),
            "doubtful_places": sum(doubt.problem not in WHOLE for doubt in self.doubts),
        }

    def doubts_frame(self) -> pd.DataFrame:
        """Return the columns of transcripts.csv, with the most doubtful row first."""
        ranked = sorted(self.doubts, key=lambda doubt: -doubt.doubt)
        frame = pd.DataFrame(ranked, columns=list(Doubt._fields))
        return frame.astype(dict.fromkeys(("start", "end", "doubt"), float)).round(3)


class CorpusText(NamedTuple):
    """All recordings in their order, with a transcript or without, and how text becomes phones."""

    recordings: list[Speech]
    lexicon: Lexicon
    doubts: list[Doubt]  # that showed on reading

    def aligned_by(
        self,
        aligner: Aligner,
        wanted: Collection[int],
        *,
        roughly: Collection[int] = (),
        min_duration: float,
        n_threads: int,
    ) -> AlignedCorpus:
        """Align the `wanted` recordings, and without the boundary detector those in `roughly`."""
        rough = replace(aligner, detector=None)

        def align(index: int) -> AlignedSpeech:
            chosen = aligner if index in wanted else rough
            return chosen.align(self.recordings[index], min_duration)

        indices = [index for index in sorted({*wanted, *roughly}) if self.recordings[index].pieces]
        aligned = dict(zip(indices, in_parallel(align, indices, n_threads), strict=True))
        doubts = [doubt for one in aligned.values() for doubt in one.doubts]
        return AlignedCorpus(aligned, [*self.doubts, *doubts])

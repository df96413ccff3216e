"""The trained forced aligner, which finds the words and phones in a recording or in a corpus."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from measureprop.core.sequences import find_boundaries
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.boundaries import BoundaryModel, BoundaryPlacer
from measureprop.speech.alignment.doubts import FAILING_RATIO, Baseline, Doubt, Mismatch, Verdict
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import RecordingSearch
from measureprop.speech.alignment.second_search import Phones, SecondSearch
from measureprop.speech.alignment.spelling import explain_letters
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.formats.segments import ScoredSegment, Segment
from measureprop.speech.recording import Piece, Recording
from measureprop.utils.checks import setting

MIN_FRAMES_TO_NORMALISE = 100  # Renormalising a recording needs 1 s of speech.
MIN_TEXTS_TO_COMPARE = 8  # A smaller batch of new recordings never loosens the thresholds.
UNCHECKED_FACTOR = 0.5  # All confidences are halved if the texts don't fit the corpus.
# A phone's log odds of being right are linear in its misfit. For each source of the phones, these
# are the default (slope, intercept) without a probe, and then with one. They were fitted on the
# TIMIT sample's dev speakers.
CONFIDENCE_WEIGHTS = {
    "phones": ((-0.2, 2.3), (-0.1, 2.6)),
    "dictionary": ((-0.7, 2.1), (-0.25, 2.5)),
    "departures": ((-0.35, 2.3), (-0.22, 2.9)),
    "g2p": ((-0.6, 1.6), (-0.23, 2.4)),
}


@dataclass
class AlignedSpeech:
    """A recording's aligned phones and words. Untranscribed speech is left uncovered."""

    phones: list[ScoredSegment] = field(default_factory=list)
    words: list[Segment] = field(default_factory=list)
    # These name the speaker of each phone and word. Two speakers' segments may overlap.
    phone_speakers: list[str] = field(default_factory=list)
    word_speakers: list[str] = field(default_factory=list)
    misfits: list[float] = field(default_factory=list)  # each phone's; see `MISFIT_WEIGHTS`
    doubts: list[Doubt] = field(default_factory=list)
    verdict: Verdict = Verdict.REJECTED


@dataclass(frozen=True, kw_only=True)
class Aligner:
    """A GMM-HMM of the phones, which a `Labeller` trains if a corpus has transcripts."""

    lexicon: Lexicon
    gaussians: Gaussians
    self_loop: np.ndarray  # each state's self-loop probability
    second_search: SecondSearch = field(default_factory=SecondSearch)
    boundaries: BoundaryModel
    confidence_weights: np.ndarray  # as in `CONFIDENCE_WEIGHTS`, or as calibrated on the corpus
    typical_ratio: float  # These two are the fields of `Baseline`, which texts are judged against.
    typical_deficit: float

    def build_search(self, recording: Recording) -> RecordingSearch:
        scores = self.gaussians.log_likelihoods(recording.cepstra)
        return RecordingSearch(recording, self.lexicon, scores, self.self_loop)

    def with_second_search(self, second: SecondSearch) -> Self:
        """Return an aligner with this second search, and with its default confidences."""
        is_spelled = self.lexicon.g2p or self.lexicon.table
        source = "g2p" if is_spelled else "departures" if second.departures else "dictionary"
        by_probe = CONFIDENCE_WEIGHTS["phones" if self.lexicon.is_phonetic else source]
        weights = np.array(by_probe[second.probe is not None])
        return replace(self, second_search=second, confidence_weights=weights)

    def without_folds(self) -> Self:
        """Return the aligner for recordings that it was not trained on."""
        return replace(self, second_search=self.second_search.without_folds())

    def explain_phones(self) -> list[str]:
        """Return a note for the summary if the phones may not be the ones that the user expects."""
        if self.second_search.departures and not self.lexicon.is_phonetic:
            return [
                "The aligned phones depart from the dictionary where the sound and the labels "
                "suggest it. For the dictionary's own phones, set "
                f"{setting('dataset.canonical_phones', True)}."
            ]
        return [explain_letters()] if self.lexicon.letters_are_phones else []

    def measure_mismatch(self, recording: Recording) -> Mismatch:
        return doubts.measure_mismatch(self.build_search(recording))

    def adapt_thresholds(self, mismatches: Collection[Mismatch]) -> Self:
        """Return an aligner with looser thresholds, if a batch of new recordings matches worse.

        With other noise or other speakers, even right texts match worse than they did in training.
        The typical values are then taken from the better half of the batch, unless that half is
        so poor that its texts must be wrong too.
        """
        if len(mismatches) < MIN_TEXTS_TO_COMPARE:
            return self
        better = sorted(mismatches, key=lambda mismatch: mismatch.ratio)[: len(mismatches) // 2]
        baseline = Baseline.estimate(better, has_labels=False)
        if not self.typical_ratio < baseline.ratio <= FAILING_RATIO:
            return self
        deficit = max(self.typical_deficit, baseline.deficit)
        return replace(self, typical_ratio=baseline.ratio, typical_deficit=deficit)

    def align(
        self, recording: Recording, min_duration: float, mismatch: Mismatch | None = None
    ) -> AlignedSpeech:
        """Align a recording's transcript. A rejected transcript yields a doubt and no phones.

        For a recording of the training corpus, pass the `mismatch` that training measured.
        """
        if doubts.is_too_long(recording, self.lexicon):
            too_long = doubts.flag_transcript(recording, doubts.TOO_LONG, doubts.MAX_DOUBT)
            return AlignedSpeech(doubts=[too_long])
        search = self.build_search(recording)
        baseline = Baseline(self.typical_ratio, self.typical_deficit)
        measured = mismatch or doubts.measure_mismatch(search)
        verdict = baseline.judge(measured)
        if verdict is Verdict.REJECTED and search.is_speech.sum() >= MIN_FRAMES_TO_NORMALISE:
            # Noise or long pauses skew a speaker's normalisation, and then no text matches. So
            # renormalise the features, and give the text a second chance before it is dropped.
            pause = self.lexicon.pause
            features = self.gaussians.renormalise(recording.cepstra, search.is_speech, pause)
            renormalised = self.build_search(replace(recording, cepstra=features))
            if doubts.measure_mismatch(renormalised).ratio <= FAILING_RATIO:
                search, verdict = renormalised, Verdict.DOUBTED
        aligned = AlignedSpeech(verdict=verdict)
        aligned.doubts += doubts.flag_verdict(recording, verdict, baseline.suspicion(measured))
        if verdict is Verdict.REJECTED:
            return aligned
        placer = BoundaryPlacer(self.boundaries, recording, min_duration)
        for path in search.paths:
            piece = path.piece
            if len(path.states) or (piece.words and not piece.is_exact):
                aligned.doubts += doubts.flag_alignment(path, recording, self.lexicon)
                if not len(path.states):
                    continue
            refined = self.second_search.refine(search, path)
            phones = refined.locate_phones()
            scores = refined.emissions, search.self_loop, refined.probe_scores
            times = placer.place(piece, phones.codes, phones.onsets, *scores)
            self._append_piece(aligned, phones, times, piece)
        n_modelled = len(self.gaussians.means) // N_STATES
        aligned.doubts += doubts.flag_pronunciations(
            aligned.words, recording, self.lexicon, n_modelled
        )
        if self.lexicon.is_phonetic:
            aligned.words, aligned.word_speakers = [], []
        return aligned

    def _append_piece(
        self, aligned: AlignedSpeech, phones: Phones, times: list[float], piece: Piece
    ) -> None:
        factor = UNCHECKED_FACTOR if aligned.verdict is Verdict.UNCHECKED else 1.0
        confidences = (factor * expit(np.polyval(self.confidence_weights, phones.misfits))).tolist()
        for i, (start, end) in enumerate(pairwise(times)):
            if phones.codes[i] != self.lexicon.filler:
                label = self.lexicon.phones[phones.codes[i]]
                aligned.phones.append(ScoredSegment(start, end, label, confidences[i]))
                aligned.phone_speakers.append(piece.speaker)
                aligned.misfits.append(float(phones.misfits[i]))
        edges = [0, *find_boundaries(phones.words), len(phones.words)]
        for first, stop in pairwise(edges):
            if (word := phones.words[first]) >= 0:
                aligned.words.append(Segment(times[first], times[stop], piece.words[word]))
                aligned.word_speakers.append(piece.speaker)


@dataclass(frozen=True)
class AlignedCorpus:
    """The aligned recordings by index, and the doubts about their transcripts."""

    recordings: dict[int, AlignedSpeech]
    doubts: list[Doubt]
    notes: list[str] = field(default_factory=list)  # from `Aligner.explain_phones`
    is_training: bool = True  # False for new recordings, which a fitted model has aligned

    def summarise(self) -> list[str]:
        """Return the notes for the summary."""
        return self.notes + doubts.summarise_doubts(self.doubts, is_training=self.is_training)

    def counts(self) -> dict[str, int]:
        """Count the transcripts by outcome, and the doubtful places within them.

        The count "aligned" includes the "doubted" and the "unchecked" transcripts.
        """
        problems = Counter(doubt.problem for doubt in self.doubts)
        whole = {
            "not_used": sum(problems[problem] for problem in doubts.REJECTIONS),
            "doubted": problems[Verdict.DOUBTED.value],
            "unchecked": problems[Verdict.UNCHECKED.value],
        }
        n_aligned = sum(bool(one.phones) for one in self.recordings.values())
        n_places = len(self.doubts) - sum(whole.values())
        return {"aligned": n_aligned, **whole, "doubtful_places": n_places}

    def doubts_frame(self) -> pd.DataFrame:
        """Return the columns of transcripts.csv, with the most doubtful row first."""
        ranked = sorted(self.doubts, key=lambda doubt: -doubt.doubt)
        frame = pd.DataFrame(ranked, columns=list(Doubt._fields))
        return frame.astype(dict.fromkeys(("start", "end", "doubt"), float)).round(3)


class CorpusText(NamedTuple):
    """All recordings in order, with or without a transcript, and the lexicon for their texts."""

    recordings: list[Recording]
    lexicon: Lexicon
    doubts: list[Doubt]  # the problems found while reading the transcripts
    is_canonical: bool = False  # whether the phones must be the dictionary's own

    def retokenise(self, vocabulary: Vocabulary) -> Self:
        """Split the texts into words again, according to the entries of another dictionary."""

        def split(recording: Recording) -> Recording:
            words = (vocabulary.split_words(p.text) or p.words for p in recording.pieces)
            pieces = [p._replace(words=w) for p, w in zip(recording.pieces, words, strict=True)]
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
        aligner = replace(aligner, lexicon=aligner.lexicon.add_missing_phones(words))
        if mismatches is None:
            texts = [self.recordings[index] for index in indices]
            measured = map_in_parallel(aligner.measure_mismatch, texts, n_threads)
            mismatches = dict(zip((text.name for text in texts), measured, strict=True))
            aligner = aligner.adapt_thresholds(measured)
        rough = replace(aligner, boundaries=aligner.boundaries.without_refinement())

        def align(index: int) -> AlignedSpeech:
            chosen, recording = aligner if index in wanted else rough, self.recordings[index]
            return chosen.align(recording, min_duration, mismatches.get(recording.name))

        aligned = dict(zip(indices, map_in_parallel(align, indices, n_threads), strict=True))
        found = [doubt for speech in aligned.values() for doubt in speech.doubts]
        return AlignedCorpus(aligned, [*self.doubts, *found], aligner.explain_phones())

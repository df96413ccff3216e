"""The trained forced aligner, which finds the words and phones in a recording or in a corpus."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from measureprop.estimators.network import Network
from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment import boundaries
from measureprop.speech.alignment.doubts import (
    DOUBTED,
    FAILING_RATIO,
    MAX_DOUBT,
    REJECTIONS,
    TOO_LONG,
    UNCHECKED,
    Doubt,
    Mismatch,
    Typical,
    Verdict,
    flag_alignment,
    flag_pronunciations,
    flag_transcript,
    flag_verdict,
    is_too_long,
    measure_mismatch,
)
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import FILLER_DEFICIT, RecordingSearch, ViterbiPath
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.formats.segments import ScoredSegment, Segment
from measureprop.speech.recording import Recording

MIN_FRAMES_TO_NORMALISE = 100  # Renormalising a recording needs 1 s of speech.
MIN_TEXTS_TO_COMPARE = 8  # A smaller batch of new recordings never loosens the thresholds.
UNCHECKED_FACTOR = 0.5  # All confidences are halved if the texts don't fit the corpus.

DOUBT_COLUMNS = ["recording", "start", "end", "text", "problem", "doubt"]  # of transcripts.csv


@dataclass
class AlignedSpeech:
    """A recording's aligned phones and words. Untranscribed speech is left uncovered."""

    phones: list[ScoredSegment] = field(default_factory=list)
    words: list[Segment] = field(default_factory=list)
    deficits: list[float] = field(default_factory=list)  # the root of each phone's mean deficit
    doubts: list[Doubt] = field(default_factory=list)
    verdict: Verdict = Verdict.REJECTED


class _Phones(NamedTuple):
    """The phones of one piece. `onsets` are the inner boundaries, in frames from its start."""

    codes: np.ndarray
    words: np.ndarray
    onsets: np.ndarray
    deficits: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Aligner:
    """A GMM-HMM of the phones, which a `Labeller` trains if a corpus has transcripts."""

    lexicon: Lexicon
    gaussians: Gaussians
    self_loop: np.ndarray  # each state's self-loop probability
    detector: Network | None = None
    confidence_weights: np.ndarray  # the logistic regression of correctness on the deficit
    typical_ratio: float  # These two are the fields of `Typical`, which texts are judged against.
    typical_deficit: float

    def build_search(self, recording: Recording) -> RecordingSearch:
        scores = self.gaussians.log_likelihoods(recording.cepstra)
        return RecordingSearch(recording, self.lexicon, scores, self.self_loop)

    def adapt_thresholds(self, mismatches: Collection[Mismatch]) -> Self:
        """Return an aligner with looser thresholds, if a batch of new recordings matches worse.

        With other noise or other speakers, even right texts match worse than they did in training.
        The typical values are then taken from the better half of the batch, unless that half is
        so poor that its texts must be wrong too.
        """
        if len(mismatches) < MIN_TEXTS_TO_COMPARE:
            return self
        better = sorted(mismatches, key=lambda mismatch: mismatch.ratio)[: len(mismatches) // 2]
        typical = Typical.estimate(better, has_labels=False)
        if not self.typical_ratio < typical.ratio <= FAILING_RATIO:
            return self
        deficit = max(self.typical_deficit, typical.deficit)
        return replace(self, typical_ratio=typical.ratio, typical_deficit=deficit)

    def _spread_evenly(self, path: ViterbiPath) -> _Phones:
        """Divide a piece evenly among its phones, for when it is too short for any path."""
        spoken = enumerate(map(self.lexicon.likeliest_phones, path.piece.words))
        pairs = [(phone, word) for word, phones in spoken for phone in phones]
        phones, words = np.array(pairs or [(self.lexicon.pause, -1)]).T
        onsets = np.linspace(0, path.piece.n_frames, len(words) + 1)[1:-1]
        return _Phones(phones, words, onsets, np.full(len(words), FILLER_DEFICIT))

    def _locate_phones(self, path: ViterbiPath, search: RecordingSearch) -> _Phones:
        codes = path.states // N_STATES
        is_pause = codes == self.lexicon.pause
        # Consecutive pauses are merged into one.
        starts = np.flatnonzero(path.is_onset & ~(is_pause & np.append(False, is_pause[:-1])))
        expected = boundaries.expected_onsets(
            codes[starts], search.emissions(path.piece.frames), search.self_loop
        )
        deficits = np.add.reduceat(path.deficits, starts) / np.diff(starts, append=len(codes))
        onsets = starts[1:] if expected is None else expected
        return _Phones(codes[starts], path.words[starts], onsets, deficits)

    def align(
        self, recording: Recording, min_duration: float, mismatch: Mismatch | None = None
    ) -> AlignedSpeech:
        """Align a recording's transcript. A rejected transcript yields a doubt and no phones.

        For a recording of the training corpus, pass the `mismatch` that training measured.
        """
        if is_too_long(recording, self.lexicon):
            return AlignedSpeech(doubts=[flag_transcript(recording, TOO_LONG, MAX_DOUBT)])
        search = self.build_search(recording)
        typical = Typical(self.typical_ratio, self.typical_deficit)
        measured = mismatch or measure_mismatch(search)
        verdict = typical.judge(measured)
        if verdict is Verdict.REJECTED and search.is_speech.sum() >= MIN_FRAMES_TO_NORMALISE:
            # Noise or long pauses skew a speaker's normalisation, and then no text matches. So
            # renormalise the features, and give the text a second chance before it is dropped.
            pause = self.lexicon.pause
            features = self.gaussians.renormalise(recording.cepstra, search.is_speech, pause)
            renormalised = self.build_search(replace(recording, cepstra=features))
            if measure_mismatch(renormalised).ratio <= FAILING_RATIO:
                search, verdict = renormalised, Verdict.DOUBTED
        doubts = flag_verdict(recording, verdict, typical.suspicion(measured))
        aligned = AlignedSpeech(doubts=doubts, verdict=verdict)
        if verdict is Verdict.REJECTED:
            return aligned
        rate = boundaries.SAMPLE_RATE
        spectrum = boundaries.Spectrum(recording.read_samples(rate)) if self.detector else None
        for path in search.paths:
            piece = path.piece
            if not len(path.states) and (piece.is_exact or not piece.words):
                phones = self._spread_evenly(path)
            else:
                aligned.doubts += flag_alignment(path, recording, self.lexicon)
                if not len(path.states):
                    continue
                phones = self._locate_phones(path, search)
            times = recording.time_before(piece.frames.start + phones.onsets)
            if self.detector and spectrum:
                times = boundaries.refine_boundaries(times, spectrum, self.detector)
            inner = boundaries.space_boundaries(times, piece.span, min_duration)
            self._append_piece(aligned, phones, [piece.span[0], *inner, piece.span[1]], piece.words)
        n_modelled = len(self.gaussians.means) // N_STATES
        aligned.doubts += flag_pronunciations(aligned.words, recording, self.lexicon, n_modelled)
        if self.lexicon.is_phonetic:
            aligned.words.clear()
        return aligned

    def _append_piece(
        self, aligned: AlignedSpeech, phones: _Phones, times: list[float], words: list[str]
    ) -> None:
        deficits = np.sqrt(np.maximum(phones.deficits, 0))
        factor = UNCHECKED_FACTOR if aligned.verdict is Verdict.UNCHECKED else 1.0
        confidences = (factor * expit(np.polyval(self.confidence_weights, deficits))).tolist()
        for i, (start, end) in enumerate(pairwise(times)):
            if phones.codes[i] != self.lexicon.filler:
                label = self.lexicon.phones[phones.codes[i]]
                aligned.phones.append(ScoredSegment(start, end, label, confidences[i]))
                aligned.deficits.append(float(deficits[i]))
        for word, group in groupby(range(len(phones.words)), phones.words.__getitem__):
            members = list(group)
            if word >= 0:
                aligned.words.append(
                    Segment(times[members[0]], times[members[-1] + 1], words[word])
                )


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

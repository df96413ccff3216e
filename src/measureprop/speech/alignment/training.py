"""Training an aligner by Viterbi re-estimation, from the labels or else from a flat start."""

from dataclasses import replace

import numpy as np
import scipy
import sklearn
from scipy.special import expit

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.aligner import AlignedSpeech, Aligner
from measureprop.speech.alignment.boundaries import BoundaryModel
from measureprop.speech.alignment.doubts import MATCHING_RATIO, Baseline, Mismatch, Verdict
from measureprop.speech.alignment.flat_start import flat_start
from measureprop.speech.alignment.folded_probe import assign_labelled_states
from measureprop.speech.alignment.g2p import Example, G2PModel
from measureprop.speech.alignment.gaussians import Gaussians, accumulate_statistics, pool_by_phone
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import RecordingSearch
from measureprop.speech.alignment.second_training import fit_second_search
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.words import is_spelled_out, normalise_word
from measureprop.speech.recording import Piece, Recording

MAX_EXAMPLE_PHONES = 1000  # This bounds the cost of EM on one G2P example.
MIN_PHONES_PER_LETTER = 0.35  # Sparser labels are words or other long events, and not phones.

SELF_LOOP, PAUSE_SELF_LOOP = 0.65, 0.93  # the default self-loop probabilities of phones and pauses
SELF_LOOP_PSEUDO_COUNT = 3  # Those defaults count as 3 labelled segments of each phone.
VARIANCE_PSEUDO_COUNT = 100  # frames with the pooled variance, for each state
MIN_LABELLED_FRAMES = 2000  # With under 20 s of labels, training begins with a flat start.
MIN_LABELLED_SHARE = 0.15  # Labelled frames are weighted so as to make up at least 15% of all.
MIN_UNLABELLED_SHARE = 0.1  # A recording that is 90% labelled is not aligned in training.
N_VITERBI_ROUNDS = 2
MAX_HELD_OUT_SHARE = 1 / 8  # `_realign` leaves at most this share of all frames out at a time.
# A longer recording is split into interleaved folds, 1 s at a time. A contiguous fold would often
# hold all examples of a phone, since a word list has similar words side by side.
STRIPE_FRAMES = 100
MIN_PHONES_TO_CALIBRATE = 100  # With fewer correct phones, only the intercept is fitted.


def _make_g2p_example(piece: Piece, recording: Recording, lexicon: Lexicon) -> Example | None:
    """Pair a piece's words with its labelled phones, up to the first gap of over 0.5 s."""
    last_end, phones = piece.span[0], list[int]()
    for start, end, label in recording.given:
        if piece.span[0] <= (start + end) / 2 < piece.span[1]:
            if (phones and start > last_end + 0.5) or len(phones) == MAX_EXAMPLE_PHONES:
                break
            last_end = end
            if label != lexicon.phones[lexicon.pause] and not PAUSE_NAME.fullmatch(label):
                phones.append(lexicon.codes[label])
    words = [part for word in piece.words for part in normalise_word(word).split("-")]
    is_truncated = last_end < piece.span[1] - 0.5 and not piece.is_exact
    words = words[: len(phones)] if is_truncated else words
    are_phones = is_truncated or len(phones) > MIN_PHONES_PER_LETTER * len("".join(words))
    is_usable = phones and words and are_phones and all(map(is_spelled_out, words))
    return Example(words, phones, is_truncated) if is_usable else None


def fit_g2p(lexicon: Lexicon, corpus: list[Recording]) -> Lexicon | None:
    """Return the lexicon with G2P trained on the labelled recordings, or None if none is usable."""
    found = (_make_g2p_example(p, rec, lexicon) for rec in corpus if rec.given for p in rec.pieces)
    examples = [example for example in found if example]
    g2p = G2PModel.fit(examples, len(lexicon.phones)).sort_rows()
    return replace(lexicon, g2p=g2p) if len(g2p.counts) else None


def _estimate_self_loops(
    corpus: list[Recording], lexicon: Lexicon, labelled: np.ndarray
) -> np.ndarray:
    """Return the self-loop probabilities that reproduce the labelled phones' mean durations."""
    defaults = np.full(lexicon.filler + 1, SELF_LOOP)
    defaults[[lexicon.pause, lexicon.filler]] = PAUSE_SELF_LOOP
    codes = [lexicon.codes[segment.label] for recording in corpus for segment in recording.given]
    n_visits = N_STATES * (np.bincount(codes, minlength=len(defaults)) + SELF_LOOP_PSEUDO_COUNT)
    n_frames = np.append(pool_by_phone(labelled)[::N_STATES, 0], 0)
    n_frames += N_STATES * SELF_LOOP_PSEUDO_COUNT / (1 - defaults)
    return np.repeat(np.clip(1 - n_visits / n_frames, 0.1, 0.98), N_STATES)


class _ViterbiTraining:
    """Alternates between aligning the transcripts and re-estimating the Gaussians."""

    def __init__(self, corpus: list[Recording], lexicon: Lexicon, n_threads: int) -> None:
        self.lexicon, self.n_threads = lexicon, n_threads
        self.n_states = N_STATES * len(lexicon.phones)
        self.labelled = np.zeros((self.n_states, 1 + 2 * corpus[0].cepstra.shape[1]))
        self.transcribed = []
        for recording in corpus:
            states = assign_labelled_states(recording, lexicon)
            if recording.given:
                self.labelled += accumulate_statistics(recording.cepstra, states, self.n_states)
            needs_aligning = recording.pieces and np.mean(states < 0) > MIN_UNLABELLED_SHARE
            if needs_aligning and not doubts.is_too_long(recording, lexicon):
                self.transcribed.append(recording)
        self.self_loop = _estimate_self_loops(corpus, lexicon, self.labelled)
        self.has_labels = bool(self.labelled[:, 0].sum() >= MIN_LABELLED_FRAMES)

    def _fit(self, aligned: np.ndarray) -> Gaussians:
        """Fit to the statistics of the `aligned` frames and of the labelled ones.

        The labels get enough weight, up to 30-fold, for their boundary conventions to prevail.
        """
        min_frames = MIN_LABELLED_SHARE / (1 - MIN_LABELLED_SHARE) * aligned[:, 0].sum()
        weight = np.clip(min_frames / max(self.labelled[:, 0].sum(), 1), 1, 30)
        statistics = aligned + self.labelled * weight
        return Gaussians.fit_smoothed(statistics, self.lexicon, VARIANCE_PSEUDO_COUNT)

    def _aligned_states(self, search: RecordingSearch) -> np.ndarray:
        """Return each frame's aligned state, or -1 if it is labelled, overlapped or unaligned."""
        states = np.full(len(search.recording.cepstra), -1, np.int32)
        for path in search.paths:
            states[path.piece.frames][: len(path.states)] = path.states
        states[assign_labelled_states(search.recording, self.lexicon) >= 0] = -1
        states[search.recording.mark_overlaps()] = -1
        return states

    def _initial_states(self, allows_filler: bool) -> list[np.ndarray]:
        if self.has_labels:
            return [np.full(len(recording.cepstra), -1, np.int32) for recording in self.transcribed]
        lexicon, labelled, self_loop = self.lexicon, self.labelled, self.self_loop
        gaussians = flat_start(
            self.transcribed, lexicon, labelled, self_loop, allows_filler, self.n_threads
        ) or Gaussians.fit(labelled, VARIANCE_PSEUDO_COUNT)

        def align(recording: Recording) -> np.ndarray:
            scores = gaussians.log_likelihoods(recording.cepstra)
            return self._aligned_states(RecordingSearch(recording, lexicon, scores, self_loop))

        return map_in_parallel(align, self.transcribed, self.n_threads)

    def _sum_statistics(self, states: list[np.ndarray]) -> np.ndarray:
        total = np.zeros_like(self.labelled)
        for recording, aligned in zip(self.transcribed, states, strict=True):
            total += accumulate_statistics(recording.cepstra, aligned, self.n_states)
        return total

    def _realign(self, states: list[np.ndarray]) -> list[tuple[np.ndarray, Mismatch]]:
        """Align and measure each transcript with Gaussians estimated without its frames.

        On a small corpus, a model would fit even a wrong text that it was trained on.
        """
        total = self._sum_statistics(states)
        max_block = max(int(MAX_HELD_OUT_SHARE * sum(map(len, states))), 1)

        def align(index: int) -> tuple[np.ndarray, Mismatch]:
            recording = self.transcribed[index]
            n_frames = len(recording.cepstra)
            n_folds = -(-n_frames // max_block)
            folds = np.arange(n_frames) // min(STRIPE_FRAMES, max_block) % n_folds
            scores = np.empty((n_frames, self.n_states), np.float32)
            for fold in range(n_folds):
                rows = folds == fold
                frames = recording.cepstra[rows]
                others = total - accumulate_statistics(frames, states[index][rows], self.n_states)
                scores[rows] = self._fit(others).log_likelihoods(frames)
            search = RecordingSearch(recording, self.lexicon, scores, self.self_loop)
            return self._aligned_states(search), doubts.measure_mismatch(search)

        return map_in_parallel(align, range(len(states)), self.n_threads)

    def run(
        self, *, allows_filler: bool
    ) -> tuple[Gaussians, Baseline, list[Mismatch], list[np.ndarray]]:
        """Estimate the Gaussians on the labels and on the transcripts that are not in doubt.

        With `allows_filler`, the flat start allows untranscribed speech around each text.
        """
        states = self._initial_states(allows_filler)
        for _ in range(N_VITERBI_ROUNDS):
            realigned = self._realign(states)
            mismatches = [mismatch for _, mismatch in realigned]
            baseline = Baseline.estimate(mismatches, has_labels=self.has_labels)
            states = [aligned for aligned, _ in realigned]
            for aligned, mismatch in realigned:
                if baseline.judge(mismatch) in (Verdict.DOUBTED, Verdict.REJECTED):
                    aligned[:] = -1
        return self._fit(self._sum_statistics(states)), baseline, mismatches, states


def train_aligner(
    corpus: list[Recording],
    lexicon: Lexicon,
    boundaries: BoundaryModel,
    n_threads: int,
    is_canonical: bool = False,
) -> tuple[Aligner, dict[str, Mismatch]]:
    """Train on the recordings' `given` labels and on their transcripts.

    Also returns each transcript's mismatch by the recording's name, except where the text is far
    too long or the recording is almost fully labelled. With `is_canonical`, the aligner never
    departs from the dictionary.
    """
    training = _ViterbiTraining(corpus, lexicon, n_threads)
    gaussians, baseline, mismatches, states = training.run(allows_filler=False)
    if not training.has_labels and baseline.ratio > MATCHING_RATIO:
        # The texts may match poorly because they omit speech, such as a prompt before each.
        with_filler = training.run(allows_filler=True)
        if with_filler[1].ratio < baseline.ratio:
            gaussians, baseline, mismatches, states = with_filler
    names = [recording.name for recording in training.transcribed]
    aligned = dict(zip(names, states, strict=True))
    aligner = Aligner(
        lexicon=lexicon,
        gaussians=gaussians,
        self_loop=training.self_loop,
        boundaries=boundaries,
        confidence_weights=np.zeros(2),  # `with_second_search` sets these below.
        typical_ratio=baseline.ratio,
        typical_deficit=baseline.deficit,
    )
    second = fit_second_search(aligner, corpus, aligned, n_threads, is_canonical)
    return aligner.with_second_search(second), dict(zip(names, mismatches, strict=True))


def shift_intercept(weights: np.ndarray, misfits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Fit only the intercept of the confidence weights, on a few held-out phones.

    `shares` holds the share of each phone's frames that agree with the labels. The shift of the
    intercept has a standard normal prior, so that a handful of phones barely changes the defaults.
    """
    log_odds, limit = np.polyval(weights, misfits), len(shares) + 1
    shift = scipy.optimize.brentq(
        lambda by: np.sum(shares - expit(log_odds + by)) - by, -limit, limit
    )
    return weights + np.array([0, shift])


def fit_confidence_weights(
    aligner: Aligner, held_out: list[tuple[Recording, AlignedSpeech]]
) -> np.ndarray:
    """Fit the logistic regression for confidences, on recordings whose labels were held out."""
    misfits, n_right, n_wrong = [], [], []
    for recording, aligned in held_out:
        truth = assign_labelled_states(recording, aligner.lexicon) // N_STATES
        for phone, misfit in zip(aligned.phones, aligned.misfits, strict=True):
            codes = truth[recording.frames_in((phone.start, phone.end))]
            misfits.append([misfit])
            n_right.append(np.sum(codes == aligner.lexicon.codes.get(phone.label, -2)))
            n_wrong.append(np.sum(codes >= 0) - n_right[-1])
    if np.count_nonzero(n_right) < MIN_PHONES_TO_CALIBRATE or not any(n_wrong):
        n_frames = np.add(n_right, n_wrong)
        shares = np.array(n_right)[n_frames > 0] / n_frames[n_frames > 0]
        return shift_intercept(aligner.confidence_weights, np.ravel(misfits)[n_frames > 0], shares)
    is_right = np.repeat([True, False], len(misfits))
    fitted = sklearn.linear_model.LogisticRegression().fit(
        2 * misfits, is_right, sample_weight=n_right + n_wrong
    )
    return np.append(fitted.coef_, fitted.intercept_)

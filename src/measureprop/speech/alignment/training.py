"""Training an aligner on a corpus: from its labels if it has any, and else from a flat start."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from measureprop.runtime.progress import tracked
from measureprop.runtime.threads import Team, limit_threads, row_blocks
from measureprop.speech.alignment import search
from measureprop.speech.alignment.aligner import AlignedSpeech, Aligner
from measureprop.speech.alignment.boundaries import fit_detector
from measureprop.speech.alignment.broad_classes import broad_class_means, broad_classes
from measureprop.speech.alignment.doubts import is_too_long
from measureprop.speech.alignment.g2p import Example, G2PModel
from measureprop.speech.alignment.gaussians import (
    Gaussians,
    by_phone,
    group_prior,
    powers,
    statistics_of,
)
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.mismatch import (
    MATCHING_RATIO,
    Mismatch,
    Typical,
    Verdict,
    measure_mismatch,
)
from measureprop.speech.alignment.paths import MAX_CELLS, Scorer
from measureprop.speech.alignment.search import N_STATES
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.words import is_spelled_out, normalise_word
from measureprop.speech.recording import Piece, Recording

STAY, PAUSE_STAY = 0.65, 0.93  # the default self-loop probabilities of a phone and of a pause
PRIOR_SEGMENTS = 3  # the pseudo-count of those defaults, in labelled segments
PRIOR_FRAMES, FLAT_PRIOR_FRAMES = 100, 50  # the weight of the pooled variance
TIED_SCALES = np.linspace(0.05, 0.2, 6)  # In these passes, the states of a phone share a Gaussian.
UNTIED_SCALES = np.linspace(0.2, 0.3, 4)
FLAT_START_FRAMES = 90_000  # The flat start uses about a quarter of an hour of the corpus.
# It cuts a piece into windows if the piece has too many frames, or too many cells (frames x arcs).
MAX_WHOLE_FRAMES = 12_000
MAX_START_CELLS = MAX_CELLS // 3
WINDOW_FRAMES = 1500
SLACK_FRAMES = 7500  # A window's words may be said up to 75 s earlier or later than expected.
N_WINDOWS = 8  # at each end of a long piece
# If the flat start allows untranscribed speech around the texts, the filler that stands for it
# has this cost for each use, and this bonus on each frame's log likelihood.
START_FILLER_COST, START_FILLER_BONUS = 3.0, 2.0
GUESS_FRAMES = 10  # the pseudo-count of the first guess from broad classes, in each state
ENOUGH_GIVEN_FRAMES = 2000  # With 20 labelled seconds there is no flat start.
MIN_GIVEN_SHARE = 0.15
N_ROUNDS = 2
# A state borrows up to 30 frames from the phones that differ only in stress or tone, and up to 10
# from its broad class.
FAMILY_FRAMES, BROAD_CLASS_FRAMES = 30, 10
MAX_HELD_OUT_SHARE = 1 / 8  # A larger share of the corpus is never left out of the model at once.
MAX_EXAMPLE_PHONES = 1000
MIN_PHONES_A_LETTER = 0.35
MIN_TO_CALIBRATE = 100  # phones
# The slope and intercept of a phone's confidence where there are no dev recordings, by the source
# of the phones. They were fitted on the dev speakers of the TIMIT sample.
CONFIDENCE_WEIGHTS = {"phones": (-0.2, 2.3), "dictionary": (-0.7, 2.1), "letters": (-0.6, 1.6)}
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(
    function: Callable[[Item], Outcome], items: Sequence[Item], n_threads: int
) -> list[Outcome]:
    outcomes = []
    with limit_threads(1), Team(n_threads) as team:
        batches = row_blocks(len(items), 8 * n_threads)
        for batch in tracked(batches, "recordings", len(batches)):
            outcomes += team.map(function, items[batch])
    return outcomes


def _example_of(piece: Piece, speech: Recording, lexicon: Lexicon) -> Example | None:
    """Pair a piece's words with its given phones, as far as those go on without a gap."""
    reached, phones = piece.span[0], list[int]()
    for start, end, label in speech.given:
        if piece.span[0] <= (start + end) / 2 < piece.span[1]:
            if (phones and start > reached + 0.5) or len(phones) == MAX_EXAMPLE_PHONES:
                break
            reached = end
            if label != lexicon.phones[lexicon.pause] and not PAUSE_NAME.fullmatch(label):
                phones.append(lexicon.codes[label])
    words = [part for word in piece.words for part in normalise_word(word).split("-")]
    is_cut = reached < piece.span[1] - 0.5 and not piece.is_exact
    words = words[: len(phones)] if is_cut else words
    # Labels of words or of other long events are far fewer than the letters.
    are_phones = is_cut or len(phones) > MIN_PHONES_A_LETTER * len("".join(words))
    is_usable = phones and words and are_phones and all(map(is_spelled_out, words))
    return Example(words, phones, is_cut) if is_usable else None


def fit_g2p(lexicon: Lexicon, corpus: list[Recording]) -> Lexicon | None:
    """Learn the spelling from the labelled recordings. Returns None if they don't show it."""
    labelled = (speech for speech in corpus if speech.given)
    found = [_example_of(piece, speech, lexicon) for speech in labelled for piece in speech.pieces]
    examples = [example for example in found if example]
    letters = G2PModel.fit(examples, len(lexicon.phones)).sort_rows()
    return replace(lexicon, letters=letters) if len(letters.counts) else None


def _given_states(speech: Recording, lexicon: Lexicon) -> np.ndarray:
    """Give each third of a labelled phone its state, and -1 to the other frames."""
    states = np.full(len(speech.cepstra), -1)
    for segment in speech.given:
        own = states[speech.frames_in(segment)]
        thirds = (np.arange(len(own)) + 0.5) * N_STATES // max(len(own), 1)
        own[:] = N_STATES * lexicon.codes[segment.label] + thirds
    return states


def _stay(corpus: list[Recording], lexicon: Lexicon, given: np.ndarray) -> np.ndarray:
    """Return the self-loop probabilities with which the phones last as long as the labelled."""
    usual = np.full(lexicon.filler + 1, STAY)
    usual[[lexicon.pause, lexicon.filler]] = PAUSE_STAY
    codes = [lexicon.codes[segment.label] for speech in corpus for segment in speech.given]
    n_visits = N_STATES * (np.bincount(codes, minlength=len(usual)) + PRIOR_SEGMENTS)
    n_frames = np.append(by_phone(given)[::N_STATES, 0], 0)
    n_frames += N_STATES * PRIOR_SEGMENTS / (1 - usual)
    return np.repeat(np.clip(1 - n_visits / n_frames, 0.1, 0.98), N_STATES)


def _combined(given: np.ndarray, aligned: np.ndarray) -> np.ndarray:
    """Add two sets of statistics, with enough weight on the labels for their habits to hold."""
    least = MIN_GIVEN_SHARE / (1 - MIN_GIVEN_SHARE) * aligned[:, 0].sum()
    return aligned + given * np.clip(least / max(given[:, 0].sum(), 1), 1, 30)


def _windows_of(piece: Piece) -> list[Piece]:
    """Cut a long piece into windows, each with all the words that might be said in it.

    Only the windows near the two ends are returned. Further in, a word's position in the text says
    too little about its time.
    """
    starts = np.arange(0, piece.n_frames - WINDOW_FRAMES + 1, WINDOW_FRAMES)
    if len(starts) > 2 * N_WINDOWS:
        starts = np.append(starts[:N_WINDOWS], starts[-N_WINDOWS:])
    windows = []
    for start in starts.tolist():
        reach = np.array([start - SLACK_FRAMES, start + WINDOW_FRAMES + SLACK_FRAMES])
        first, stop = np.maximum(reach * len(piece.words) // piece.n_frames, 0)
        frames = slice(piece.frames.start + start, piece.frames.start + start + WINDOW_FRAMES)
        windows.append(piece._replace(frames=frames, words=piece.words[first:stop]))
    return windows


class _Training:
    def __init__(self, corpus: list[Recording], lexicon: Lexicon, n_threads: int) -> None:
        self.lexicon, self.n_threads = lexicon, n_threads
        self.n_states = N_STATES * len(lexicon.phones)
        self.given = np.zeros((self.n_states, 1 + 2 * corpus[0].features.shape[1]))
        self.transcribed = []
        for speech in corpus:
            states = _given_states(speech, lexicon)
            if speech.given:
                self.given += statistics_of(speech.cepstra, states, self.n_states)
            if speech.pieces and np.mean(states < 0) > 0.1 and not is_too_long(speech, lexicon):
                self.transcribed.append(speech)
        self.stay = _stay(corpus, lexicon, self.given)
        self.has_labels = bool(self.given[:, 0].sum() >= ENOUGH_GIVEN_FRAMES)
        self.classes = broad_classes(lexicon.phones, lexicon.pause)

    def _fit(self, statistics: np.ndarray, prior_frames: float = PRIOR_FRAMES) -> Gaussians:
        """Estimate the Gaussians. A rare phone is smoothed towards its family and broad class."""
        family = group_prior(statistics, self.lexicon.families[:-1], FAMILY_FRAMES)
        broad_class = group_prior(statistics, self.classes, BROAD_CLASS_FRAMES)
        return Gaussians.fit(statistics + family + broad_class, prior_frames)

    def _needs_windows(self, piece: Piece) -> bool:
        if piece.n_frames <= WINDOW_FRAMES or piece.n_frames > MAX_WHOLE_FRAMES:
            return piece.n_frames > MAX_WHOLE_FRAMES
        return piece.n_frames * len(self.lexicon.lattice(piece).phone) >= MAX_START_CELLS

    def _pieces_to_start_on(
        self, allows_talk: bool
    ) -> list[tuple[np.ndarray, search.Lattice, bool]]:
        """Sample pieces evenly from the corpus, as their frames, lattice and `is_open`.

        A window is open: its lattice has spare words, so a path may start and end anywhere in it.
        """
        parts = [
            (speech, part, part is not piece)
            for speech in self.transcribed
            for piece in speech.pieces
            for part in (_windows_of(piece) if self._needs_windows(piece) else [piece])
            if part.n_frames
        ]
        n_frames = sum(part.n_frames for _, part, _ in parts)
        chosen = []
        for speech, part, is_open in parts[:: n_frames // FLAT_START_FRAMES + 1]:
            cost = START_FILLER_COST if allows_talk and not is_open else None
            lattice = self.lexicon.lattice(part, outer_filler_cost=cost)
            if part.n_frames * len(lattice.phone) < MAX_START_CELLS:
                chosen.append((speech.cepstra[part.frames], lattice, is_open))
        return chosen

    def _flat_start(self, allows_talk: bool) -> Gaussians:
        """Run forward-backward from broad classes, trusting the Gaussians more in each pass."""
        pieces = self._pieces_to_start_on(allows_talk)
        if not pieces:
            return Gaussians.fit(self.given, PRIOR_FRAMES)
        guess = broad_class_means(np.vstack([frames for frames, *_ in pieces]), self.classes)
        gaussians = Gaussians.fit(self.given + 100 * guess, FLAT_PRIOR_FRAMES)
        prior = self.given + GUESS_FRAMES * guess

        def expected(piece: tuple[np.ndarray, search.Lattice, bool]) -> np.ndarray:
            frames, lattice, is_open = piece
            likelihoods = np.exp(scale * np.maximum(gaussians.log_likelihoods(frames), -100))
            filler = likelihoods.mean(axis=1, keepdims=True).repeat(N_STATES, axis=1)
            filler *= np.exp(scale * START_FILLER_BONUS * allows_talk)
            bins = N_STATES * lattice.phone[:, None] + np.arange(N_STATES)
            likelihoods = np.hstack([likelihoods, filler]).astype(np.float32)
            shares = search.occupancies(lattice, likelihoods, self.stay, bins, is_open)
            sums = np.zeros_like(self.given)
            sums[: shares.shape[1]] = shares[:, : self.n_states].T @ powers(frames)
            return sums

        for number, scale in enumerate([*TIED_SCALES, *UNTIED_SCALES]):  # noqa: B007
            statistics = sum(in_parallel(expected, pieces, self.n_threads), prior)
            is_tied = number < len(TIED_SCALES)
            gaussians = self._fit(
                by_phone(statistics) if is_tied else statistics, FLAT_PRIOR_FRAMES
            )
        return gaussians

    def _aligned_states(self, scorer: Scorer) -> np.ndarray:
        """Return each frame's aligned state, or -1 if the frame is labelled or not aligned."""
        states = np.full(len(scorer.speech.cepstra), -1, np.int32)
        for path in scorer.paths:
            states[path.piece.frames][: len(path.states)] = path.states
        states[_given_states(scorer.speech, self.lexicon) >= 0] = -1
        return states

    def _first_states(self, allows_talk: bool) -> list[np.ndarray]:
        if self.has_labels:
            return [np.full(len(speech.cepstra), -1, np.int32) for speech in self.transcribed]
        gaussians = self._flat_start(allows_talk)

        def align(speech: Recording) -> np.ndarray:
            scores = gaussians.log_likelihoods(speech.cepstra)
            return self._aligned_states(Scorer(speech, self.lexicon, scores, self.stay))

        return in_parallel(align, self.transcribed, self.n_threads)

    def _summed_statistics(self, states: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self.transcribed, states, strict=True)
        each = (statistics_of(speech.cepstra, own, self.n_states) for speech, own in pairs)
        return sum(each, np.zeros_like(self.given))

    def _realign(self, states: list[np.ndarray]) -> list[tuple[np.ndarray, Mismatch]]:
        """Align and measure each transcript under Gaussians that didn't learn from its frames.

        On a small corpus, a model would fit even a wrong text that it was trained on.
        """
        total = self._summed_statistics(states)
        max_block = max(int(MAX_HELD_OUT_SHARE * sum(map(len, states))), 1)

        def align(index: int) -> tuple[np.ndarray, Mismatch]:
            speech, scores = self.transcribed[index], []
            for block in row_blocks(len(speech.cepstra), max_block):
                frames = speech.cepstra[block]
                others = total - statistics_of(frames, states[index][block], self.n_states)
                scores.append(self._fit(_combined(self.given, others)).log_likelihoods(frames))
            scorer = Scorer(speech, self.lexicon, np.vstack(scores), self.stay)
            return self._aligned_states(scorer), measure_mismatch(scorer)

        return in_parallel(align, range(len(states)), self.n_threads)

    def run(self, *, allows_talk: bool = False) -> tuple[Gaussians, Typical, list[Mismatch]]:
        """Estimate the Gaussians on the labels and on the transcripts that are not in doubt.

        With `allows_talk`, the flat start allows untranscribed speech around each text.
        """
        states = self._first_states(allows_talk)
        for _ in range(N_ROUNDS):
            realigned = self._realign(states)
            mismatches = [mismatch for _, mismatch in realigned]
            typical = Typical.of(mismatches, has_labels=self.has_labels)
            states = [own for own, _ in realigned]
            for own, mismatch in realigned:
                if typical.judge(mismatch) in (Verdict.DOUBTED, Verdict.REJECTED):
                    own[:] = -1
        statistics = _combined(self.given, self._summed_statistics(states))
        return self._fit(statistics), typical, mismatches


def train_aligner(
    corpus: list[Recording], lexicon: Lexicon, seed: int, n_threads: int
) -> tuple[Aligner, dict[str, Mismatch]]:
    """Train on the recordings' `given` labels and on their transcripts.

    Also returns each transcript's mismatch by the recording's name, except where the text is far
    too long or the recording is almost fully labelled.
    """
    training = _Training(corpus, lexicon, n_threads)
    outcomes = [training.run()]
    if not training.has_labels and outcomes[0][1].ratio > MATCHING_RATIO:
        outcomes.append(training.run(allows_talk=True))
    gaussians, typical, mismatches = min(outcomes, key=lambda outcome: outcome[1].ratio)
    source = "phones" if lexicon.is_phonetic else "letters" if lexicon.letters else "dictionary"
    aligner = Aligner(
        lexicon=lexicon,
        gaussians=gaussians,
        stay=training.stay,
        detector=fit_detector(corpus, seed),
        confidence_weights=np.array(CONFIDENCE_WEIGHTS[source]),
        typical_ratio=typical.ratio,
        typical_deficit=typical.deficit,
    )
    names = (speech.name for speech in training.transcribed)
    return aligner, dict(zip(names, mismatches, strict=True))


def fit_confidence_weights(
    aligner: Aligner, held_out: list[tuple[Recording, AlignedSpeech]]
) -> np.ndarray:
    """Fit the weights of the confidence on recordings whose `given` labels it did not see."""
    deficits, n_right, n_wrong = [], [], []
    for speech, aligned in held_out:
        truth = _given_states(speech, aligner.lexicon) // N_STATES
        for phone, deficit in zip(aligned.phones, aligned.deficits, strict=True):
            own = truth[speech.frames_in((phone.start, phone.end))]
            deficits.append([deficit])
            n_right.append(np.sum(own == aligner.lexicon.codes.get(phone.label, -2)))
            n_wrong.append(np.sum(own >= 0) - n_right[-1])
    if np.count_nonzero(n_right) < MIN_TO_CALIBRATE or not any(n_wrong):
        return aligner.confidence_weights
    is_right = np.repeat([True, False], len(deficits))
    fitted = LogisticRegression().fit(2 * deficits, is_right, sample_weight=n_right + n_wrong)
    return np.append(fitted.coef_, fitted.intercept_)

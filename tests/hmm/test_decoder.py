"""The phone-loop decoder, checked by enumeration and on synthetic frames."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from measureprop.core.calibration import calibration_error, combine_features, fit_weights
from measureprop.core.posterior import TablePosterior
from measureprop.core.sequences import (
    count_matched_boundaries,
    edit_distance,
    find_boundaries,
    find_runs,
)
from measureprop.hmm import decoder as decoding
from measureprop.hmm import phone_loop
from measureprop.hmm.decoder import Decoder, fit_decoder


def transition_matrix(self_loop, bigram, n_states):
    matrix = np.diag(np.repeat(self_loop, n_states))
    for c, position in product(range(len(self_loop)), range(n_states)):
        state = c * n_states + position
        if position < n_states - 1:
            matrix[state, state + 1] += 1 - self_loop[c]
        else:
            matrix[state, ::n_states] += (1 - self_loop[c]) * bigram[c]
    return matrix


@pytest.mark.parametrize(("seed", "n_states"), list(product(range(3), (1, 2))))
def test_viterbi_and_forward_backward_agree_with_an_enumeration_of_all_paths(seed, n_states):
    rng = np.random.default_rng(seed)
    likelihoods, self_loop = rng.uniform(0.05, 1, (5, 3)), rng.uniform(0.2, 0.8, 3)
    bigram = rng.uniform(0.1, 1, (3, 3)) * (1 - np.eye(3))
    bigram /= bigram.sum(axis=1, keepdims=True)
    matrix = transition_matrix(self_loop, bigram, n_states)
    paths = np.array(list(product(range(3 * n_states), repeat=5)))
    weights = likelihoods[np.arange(5), paths // n_states].prod(axis=1)
    weights *= matrix[paths[:, :-1], paths[:, 1:]].prod(axis=1)

    is_whole = (paths[:, 0] % n_states == 0) & (paths[:, -1] % n_states == n_states - 1)
    transitions = phone_loop.Transitions.from_probabilities(self_loop, bigram)
    found = phone_loop.viterbi(np.log(likelihoods), transitions, n_states)
    assert_array_equal(found, paths[np.argmax(weights * is_whole)] // n_states)

    weights *= matrix.sum(axis=0)[paths[:, 0]]  # from any state before the first frame
    expected = [np.bincount(column // n_states, weights) / weights.sum() for column in paths.T]
    assert_allclose(phone_loop.forward_backward(likelihoods, self_loop, bigram, n_states), expected)


def make_noisy_frames(sharpness=1.0, n_segments=900):
    rng = np.random.default_rng(0)
    phones = np.cumsum(rng.integers(1, 3, n_segments)) % 6
    truth = np.repeat(phones, rng.integers(4, 12, n_segments))
    scores = sharpness * (1.3 * np.eye(6)[truth] + rng.normal(size=(len(truth), 6)))
    reached = np.ones(len(truth), bool)
    return TablePosterior(np.arange(6), scores, lambda s: softmax(s, axis=1), reached), truth


def fit_and_decode(posterior, truth, min_frames=3):
    follows = np.arange(len(truth)) > 0
    part = np.arange(len(truth)) * 3 // len(truth)
    untuned = Decoder.from_labels(np.where(part == 0, truth, -1), follows, 6)
    decoder = fit_decoder(posterior, untuned, np.where(part == 1, truth, -1), follows, min_frames)
    return decoder.apply(posterior, [slice(0, len(truth))], min_frames), part == 2


@pytest.mark.parametrize("sharpness", [10, 1, 1e-6])
def test_decoding_is_accurate_and_calibrated_at_any_scale_of_the_scores(sharpness):
    posterior, truth = make_noisy_frames(sharpness)
    decoded, tested = fit_and_decode(posterior, truth)
    is_right = (decoded.labels == truth)[tested]
    assert np.mean(posterior.labels == truth) < 0.6 and is_right.mean() > 0.8
    assert calibration_error(decoded.confidence(tested), is_right) < 0.06
    assert_allclose(decoded.probabilities().sum(axis=1), 1, atol=1e-5)


def test_decoding_in_blocks_gives_the_same_result(monkeypatch):
    posterior, truth = make_noisy_frames()
    answers = []
    for size in 10**6, 101:
        monkeypatch.setattr(decoding, "BLOCK_FRAMES", size)
        answers.append(fit_and_decode(posterior, truth, min_frames=4)[0])
    whole, in_blocks = answers
    last = slice(-1, None)  # Reading the end first must decode the blocks before it.
    assert in_blocks.best(last) == whole.best(last)
    assert_array_equal(in_blocks.labels, whole.labels)
    assert_allclose(in_blocks.probabilities(), whole.probabilities(), atol=1e-4)
    assert np.diff([0, *find_boundaries(in_blocks.labels), len(truth)]).min() >= 4


def test_calibration_finds_the_temperature():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    views = np.stack([3 * logits, rng.normal(size=logits.shape)])
    assert_allclose(
        np.exp(combine_features(views, fit_weights(views, truth))), softmax(logits, 1), atol=0.06
    )


def test_isolated_labels_give_a_uniform_bigram():
    labels = np.array([0, -1, 1, -1, 2, -1])
    untuned = Decoder.from_labels(labels, np.arange(6) > 0, 3)
    assert_allclose(untuned.bigram, (1 - np.eye(3)) / 2)


def test_edits_matched_boundaries_and_runs_are_counted():
    assert edit_distance(np.array([0, 0, 1, 1, 2, 2]), np.array([0, 3, 0, 0, 2, 2])) == 2
    assert count_matched_boundaries(np.array([10, 11, 20, 30]), np.array([9, 23, 32]), 2) == 2
    follows, within = np.array([0, 1, 1, 0, 1], bool), np.array([1, 0, 1, 1, 1], bool)
    assert find_runs(follows, within) == [slice(0, 1), slice(2, 3), slice(3, 5)]


def test_a_long_minimum_duration_holds_against_confident_frames():
    posterior, truth = make_noisy_frames(100, n_segments=200)
    untuned = Decoder.from_labels(truth, np.arange(len(truth)) > 0, 6)
    decoded = untuned.apply(posterior, [slice(0, len(truth))], 150)
    assert np.isfinite(decoded.probabilities()).all()
    assert np.diff([0, *find_boundaries(decoded.labels), len(truth)]).min() >= 150


@pytest.mark.parametrize("n_segments", [6, 300])
def test_wrong_held_out_labels_do_not_reverse_the_ranking_of_classes(n_segments):
    answers = np.repeat(np.arange(n_segments) % 2, 10)
    posterior = TablePosterior(
        np.arange(2), 0.1 + 0.8 * np.eye(2)[answers], lambda s: s, answers >= 0
    )
    follows = np.arange(len(answers)) > 0
    decoder = fit_decoder(
        posterior, Decoder.from_labels(answers, follows, 2), 1 - answers, follows, 3
    )
    assert np.mean(decoder.apply(posterior, [slice(0, len(answers))], 3).best() == answers) > 0.9


def test_tiny_scores_still_decide_after_the_minimum_duration_has_cost_a_large_one():
    emissions = np.array([[0, -50], [-9, 0], [0, -50], *[[0, -1e-20]] * 3, *[[-1e-20, 0]] * 3])
    path = phone_loop.viterbi(emissions, phone_loop.Transitions.flat(2), 3)
    assert path.tolist() == [0] * 6 + [1] * 3

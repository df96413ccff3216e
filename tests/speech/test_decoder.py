"""The decoder against enumeration, and on frames whose truth is known."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from measureprop.core.calibration import calibration_error, combined, fit_weights
from measureprop.core.posterior import TablePosterior
from measureprop.core.sequences import (
    count_matched_boundaries,
    edit_distance,
    find_boundaries,
    find_runs,
)
from measureprop.hmm import decoder as decoding
from measureprop.hmm import durations as hmm
from measureprop.hmm.decoder import Phonotactics
from measureprop.hmm.decoder_fitting import fit_decoder


def transitions(stay, bigram, n_states):
    matrix = np.diag(np.repeat(stay, n_states))
    for c, place in product(range(len(stay)), range(n_states)):
        state = c * n_states + place
        if place < n_states - 1:
            matrix[state, state + 1] += 1 - stay[c]
        else:
            matrix[state, ::n_states] += (1 - stay[c]) * bigram[c]
    return matrix


@pytest.mark.parametrize(("seed", "n_states"), list(product(range(3), (1, 2))))
def test_against_all_paths(seed, n_states):
    rng = np.random.default_rng(seed)
    likelihoods, stay = rng.uniform(0.05, 1, (5, 3)), rng.uniform(0.2, 0.8, 3)
    bigram = rng.uniform(0.1, 1, (3, 3)) * (1 - np.eye(3))
    bigram /= bigram.sum(axis=1, keepdims=True)
    matrix = transitions(stay, bigram, n_states)
    paths = np.array(list(product(range(3 * n_states), repeat=5)))
    weights = likelihoods[np.arange(5), paths // n_states].prod(axis=1)
    weights *= matrix[paths[:, :-1], paths[:, 1:]].prod(axis=1)

    is_whole = (paths[:, 0] % n_states == 0) & (paths[:, -1] % n_states == n_states - 1)
    with np.errstate(divide="ignore"):
        found = hmm.best_path(np.log(likelihoods), stay, np.log(bigram), n_states, -1)
    assert_array_equal(found // n_states, paths[np.argmax(weights * is_whole)] // n_states)

    weights *= matrix.sum(axis=0)[paths[:, 0]]  # from any state before the first frame
    expected = [np.bincount(column // n_states, weights) / weights.sum() for column in paths.T]
    assert_allclose(hmm.class_posteriors(likelihoods, stay, bigram, n_states), expected)


def noisy_frames(flatness=1.0, n_segments=900):
    rng = np.random.default_rng(0)
    phones = np.cumsum(rng.integers(1, 3, n_segments)) % 6
    truth = np.repeat(phones, rng.integers(4, 12, n_segments))
    scores = flatness * (1.3 * np.eye(6)[truth] + rng.normal(size=(len(truth), 6)))
    reached = np.ones(len(truth), bool)
    return TablePosterior(np.arange(6), scores, lambda s: softmax(s, axis=1), reached), truth


def decoded(posterior, truth, shortest=3):
    follows = np.arange(len(truth)) > 0
    part = np.arange(len(truth)) * 3 // len(truth)
    phonotactics = Phonotactics.count(np.where(part == 0, truth, -1), follows, 6)
    decoder = fit_decoder(
        posterior, phonotactics, np.where(part == 1, truth, -1), follows, shortest
    )
    return decoder.apply(posterior, [slice(0, len(truth))], shortest), part == 2


@pytest.mark.parametrize("flatness", [10, 1, 1e-6])
def test_any_sharpness_is_decoded_and_calibrated(flatness):
    posterior, truth = noisy_frames(flatness)
    answer, tested = decoded(posterior, truth)
    is_right = (answer.labels == truth)[tested]
    assert np.mean(posterior.labels == truth) < 0.6 and is_right.mean() > 0.8
    assert calibration_error(answer.confidence(tested), is_right) < 0.06
    assert_allclose(answer.probabilities().sum(axis=1), 1, atol=1e-5)


def test_blocks_leave_no_seams(monkeypatch):
    posterior, truth = noisy_frames()
    answers = []
    for size in 10**6, 101:
        monkeypatch.setattr(decoding, "BLOCK_FRAMES", size)
        answers.append(decoded(posterior, truth, shortest=4)[0])
    whole, in_blocks = answers
    assert_array_equal(in_blocks.labels, whole.labels)
    assert_allclose(in_blocks.probabilities(), whole.probabilities(), atol=1e-4)
    assert np.diff([0, *find_boundaries(in_blocks.labels), len(truth)]).min() >= 4


def test_calibration_finds_the_temperature():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    views = np.stack([3 * logits, rng.normal(size=logits.shape)])
    assert_allclose(
        np.exp(combined(views, fit_weights(views, truth))), softmax(logits, 1), atol=0.06
    )


def test_scattered_labels_leave_the_order_open():
    labels = np.array([0, -1, 1, -1, 2, -1])
    phonotactics = Phonotactics.count(labels, np.arange(6) > 0, 3)
    assert_allclose(phonotactics.bigram, (1 - np.eye(3)) / 2)


def test_comparing_two_labellings():
    assert edit_distance(np.array([0, 0, 1, 1, 2, 2]), np.array([0, 3, 0, 0, 2, 2])) == 2
    assert count_matched_boundaries(np.array([10, 11, 20, 30]), np.array([9, 23, 32]), 2) == 2
    follows, within = np.array([0, 1, 1, 0, 1], bool), np.array([1, 0, 1, 1, 1], bool)
    assert find_runs(follows, within) == [slice(0, 1), slice(2, 3), slice(3, 5)]


def test_a_long_minimum_duration_against_sure_frames():
    posterior, truth = noisy_frames(100, n_segments=200)
    phonotactics = Phonotactics.count(truth, np.arange(len(truth)) > 0, 6)
    answer = decoding.Decoder(phonotactics=phonotactics).apply(
        posterior, [slice(0, len(truth))], 150
    )
    assert np.isfinite(answer.probabilities()).all()
    assert np.diff([0, *find_boundaries(answer.labels), len(truth)]).min() >= 150


@pytest.mark.parametrize("n_segments", [6, 300])
def test_held_out_labels_never_turn_the_decoder_against_the_method(n_segments):
    answers = np.repeat(np.arange(n_segments) % 2, 10)
    posterior = TablePosterior(
        np.arange(2), 0.1 + 0.8 * np.eye(2)[answers], lambda s: s, answers >= 0
    )
    follows = np.arange(len(answers)) > 0
    decoder = fit_decoder(
        posterior, Phonotactics.count(answers, follows, 2), 1 - answers, follows, 3
    )
    assert np.mean(decoder.apply(posterior, [slice(0, len(answers))], 3).best() == answers) > 0.9

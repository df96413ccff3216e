"""The probe with its graph, on generated frames whose phones have three distinct parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError, Labeller, ProbePropagation, Runtime
from measureprop.core.calibration import calibration_error
from measureprop.core.sequences import find_runs, split_into_states
from measureprop.hmm.decoder import Decoder, fit_decoder
from measureprop.speech import read_corpus
from tests.helpers import speech_tree
from tests.speech.encoding import tiny_whisper

N_FRAMES, N_PHONES = 9000, 6
RNG = np.random.default_rng(0)
PHONES = np.cumsum(RNG.integers(1, N_PHONES, 1500)) % N_PHONES
TRUTH = np.repeat(PHONES, RNG.integers(6, 13, 1500))[:N_FRAMES]
FOLLOWS = np.arange(N_FRAMES) % 300 > 0
STATES = split_into_states(TRUTH, np.arange(N_FRAMES) > 0, 3)
MEANS, NOISE = RNG.normal(size=(3 * N_PHONES, 12)), RNG.normal(size=(N_FRAMES, 12))
X = MEANS[STATES] + NOISE
Y = np.where(np.arange(N_FRAMES) < 1500, TRUTH, -1)


def decode(posterior, follows=FOLLOWS, min_frames=3):
    decoder = Decoder.from_labels(Y, FOLLOWS, N_PHONES)
    return decoder.apply(posterior, find_runs(follows, TRUTH >= 0), min_frames)


@pytest.mark.parametrize("min_frames", [3, 5])
def test_the_decoder_tells_phones_apart_by_the_order_of_their_parts(min_frames):
    # Each odd phone is the even one before it, played backwards.
    means = MEANS.reshape(N_PHONES, 3, -1).copy()
    means[1::2] = means[::2, ::-1]
    rows = means.reshape(MEANS.shape)[STATES] + 0.5 * NOISE
    posterior = ProbePropagation().fit(rows, Y, follows=FOLLOWS).posterior_
    assert np.mean(posterior.best() == TRUTH) < 0.65
    one_long_run = np.arange(N_FRAMES) > 0  # It is decoded in several blocks.
    assert np.mean(decode(posterior, one_long_run, min_frames).best() == TRUTH) > 0.95


@pytest.mark.parametrize("min_frames", [1, 2])
def test_segments_may_be_shorter_than_three_states(min_frames):
    posterior = ProbePropagation().fit(X, Y, follows=FOLLOWS).posterior_
    decoded = decode(posterior, min_frames=min_frames)
    assert np.mean(decoded.best() == TRUTH) > 0.9
    assert_allclose(decoded.probabilities().sum(axis=1), 1, rtol=1e-5)


def test_scattered_labels_get_their_states_from_a_first_decoding():
    rows = 2 * MEANS[::3][TRUTH] + 0.7 * MEANS[STATES] + 0.3 * NOISE
    y = np.where(np.arange(N_FRAMES) % 7 == 3, TRUTH, -1)
    model = ProbePropagation().fit(rows, y, follows=FOLLOWS)
    best_states = model.posterior_.state_scores().reshape(N_FRAMES, -1).argmax(axis=1)
    assert np.mean(best_states == STATES) > 0.9
    assert model.propagation_.labelled_.sum() == np.sum(y >= 0)
    assert model.propagation_.graph_.n_nodes < 0.6 * N_FRAMES


def test_the_graph_corrects_the_probe_where_a_class_is_not_gaussian():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    rows, truth = np.column_stack([np.cos(angles), np.sin(angles)]), (angles // 0.7 % 3).astype(int)
    y = np.where(np.arange(1000) < 200, truth, -1)
    alone, fused = (ProbePropagation(graph_weight=weight).fit(rows, y) for weight in (0, 0.5))
    assert alone.propagation_ is None and alone.score(rows, truth) < 0.6
    assert np.mean(fused.transduction_ == truth) > 0.9 and fused.score(rows, truth) > 0.8


@pytest.mark.parametrize("step", [1, 11])
def test_confidences_are_calibrated_on_runs_or_on_single_frames(step):
    posterior = ProbePropagation().fit(X + NOISE, Y, follows=FOLLOWS).posterior_
    held_out = np.full(N_FRAMES, -1)
    held_out[1500:4500:step] = TRUTH[1500:4500:step]
    untuned = Decoder.from_labels(Y, FOLLOWS, N_PHONES)
    decoder = fit_decoder(posterior, untuned, held_out, FOLLOWS, 3)
    decoded, rest = decoder.apply(posterior, [slice(4500, N_FRAMES)], 3), slice(4500, None)
    assert calibration_error(decoded.confidence(rest), decoded.best(rest) == TRUTH[rest]) < 0.08


def test_the_answers_do_not_depend_on_threads_or_memory():
    runtimes = [Runtime(threads=1), Runtime(threads=3), Runtime(memory_limit="3MB")]
    first, threaded, small = (
        ProbePropagation().fit(X, Y, follows=FOLLOWS, runtime=runtime).posterior_
        for runtime in runtimes
    )
    assert_array_equal(first.scores(), threaded.scores())
    assert np.mean(first.best() == small.best()) > 0.99


@pytest.mark.parametrize("name", ["probe_weight", "graph_weight", "temporal_weight"])
def test_bad_settings_are_refused(name):
    with pytest.raises(InputError, match=name):
        ProbePropagation(**{name: 1 if name == "temporal_weight" else -1}).fit(X, Y)


@pytest.mark.parametrize("method", ["probe", "probe_alone"])
def test_a_saved_model_labels_recordings_as_the_fitted_one_does(method, tmp_path):
    corpus = read_corpus(speech_tree(tmp_path / "in"), holdout=0.2)
    labeller = Labeller(method).fit(corpus)
    assert labeller.score()["decoded_accuracy"] > labeller.score()["majority_accuracy"]
    assert bool(labeller.report_.findings["graph"]) == (method == "probe")
    new = read_corpus(speech_tree(tmp_path / "new", ["dr2-marc0"], n_labelled=0))
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert loaded.predict(new).to_frame().equals(labeller.predict(new).to_frame())


@pytest.mark.slow
def test_the_probe_is_the_default_for_whisper_also_on_prepared_data(tmp_path):
    corpus = read_corpus(speech_tree(tmp_path / "in", ["dr1-fvmh0"]), holdout=0)
    prepared = Labeller(features=tiny_whisper(tmp_path / "encoder")).prepare(corpus)
    assert isinstance(Labeller().fit(prepared).estimator_, ProbePropagation)
    assert Labeller("mp").fit(prepared).estimator_.discriminant_axes == 48

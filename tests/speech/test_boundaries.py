"""Placing the boundaries of aligned and of decoded phones."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import expit

from benchmarks.aligned_speech import read_utterances, score_exports, write_tree
from measureprop import Labeller, Runtime
from measureprop.estimators.network import Network
from measureprop.speech import read_corpus
from measureprop.speech.alignment import boundaries
from measureprop.speech.alignment.boundaries import BoundaryPlacer, fit_boundaries, weigh_jointly
from measureprop.speech.alignment.boundary_detector import (
    Acoustics,
    Detector,
    _sample_labelled_boundaries,
)
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.recording import Recording
from measureprop.storage.upgrade.model import build_from_any_version
from tests.helpers import SAMPLE
from tests.speech.encoding import tiny_whisper

LEXICON = Lexicon(phones=["low", "high", "sil"], pause=2)


def record_tones(path, n_tones, seed, label_delay=None):
    """Return a recording of two alternating tones, their codes, and the times of the changes."""
    rng = np.random.default_rng(seed)
    lengths, codes = rng.integers(1200, 2400, n_tones), np.arange(n_tones) % 2
    phase = np.cumsum(np.repeat(np.where(codes, 0.9, 0.2), lengths))
    soundfile.write(path, 0.3 * np.sin(phase) + rng.normal(0, 0.003, len(phase)), 16000)
    edges = np.append(0, np.cumsum(lengths)) / 16000
    centres = np.arange(0.0125, edges[-1] - 0.0125, 0.01)
    cepstra = rng.normal(size=(len(centres), 3)).astype(np.float32)
    recording = Recording(path.stem, path, "", duration=edges[-1], centres=centres, cepstra=cepstra)
    if label_delay is not None:
        late = edges + label_delay
        recording.given = list(map(Segment, late, late[1:], np.take(LEXICON.phones, codes)))
    return recording, codes, edges[1:-1]


def test_the_detectors_examples_come_from_every_long_recording():
    phones = [Segment(i / 10, (i + 1) / 10, LEXICON.phones[i % 2]) for i in range(5000)]
    corpus = [Recording(name, None, name, given=phones) for name in "abcd"]
    examples = _sample_labelled_boundaries(corpus, LEXICON, np.random.default_rng(0))
    assert {one.name: len(times) for one, times, _ in examples} == dict.fromkeys("abcd", 1000)


def refine(model, recording, codes, rough):
    placer = BoundaryPlacer(model, recording, min_duration=0.03)
    return np.array(placer.refine(codes, rough, (0, recording.duration)))


def test_without_labels_boundaries_move_to_spectral_change(tmp_path):
    recording, codes, changes = record_tones(tmp_path / "tones.wav", 100, seed=0)
    rough = changes + np.random.default_rng(0).choice([-0.015, 0.015], len(changes))
    model = fit_boundaries([recording], LEXICON, seed=0)
    assert np.abs(refine(model, recording, codes, rough) - changes).mean() < 0.006
    assert_allclose(refine(model.without_refinement(), recording, codes, rough), rough, atol=1e-3)


def test_with_labels_boundaries_follow_their_convention(tmp_path):
    labelled = record_tones(tmp_path / "labelled.wav", 150, seed=0, label_delay=0.015)[0]
    model = fit_boundaries([labelled], LEXICON, seed=0)
    recording, codes, changes = record_tones(tmp_path / "new.wav", 30, seed=1)
    assert_allclose(refine(model, recording, codes, changes - 0.01), changes + 0.015, atol=0.005)
    unknown = np.where(codes, 7, codes)  # such as a phone from a later dictionary
    assert_allclose(refine(model, recording, unknown, changes), changes + 0.015, atol=0.01)


def test_a_later_fit_keeps_a_detector_only_if_it_saw_enough_boundaries(tmp_path, monkeypatch):
    corpus = [record_tones(tmp_path / "labelled.wav", 150, seed=0, label_delay=0)[0]]
    monkeypatch.setattr("measureprop.speech.alignment.boundary_detector.N_UPDATES", 5)
    earlier = fit_boundaries(corpus, LEXICON, 0)
    assert fit_boundaries(corpus, LEXICON, 0, earlier).detector is not earlier.detector
    monkeypatch.setattr(boundaries, "MIN_EXAMPLES_TO_KEEP", 140)
    assert fit_boundaries(corpus, LEXICON, 0, earlier).detector is earlier.detector


@pytest.mark.parametrize("n_boundaries", [1, 2, 4])
def test_forward_backward_sums_over_all_choices_of_candidates(n_boundaries):
    rng = np.random.default_rng(n_boundaries)
    times = 0.04 * np.arange(1, n_boundaries + 1)[:, None] + [-0.02, 0, 0.02]
    weights, span = rng.random(times.shape), (0, 0.04 * (n_boundaries + 1))
    durations = np.column_stack([rng.normal(-3, 0.3, n_boundaries + 1), [0.4] * (n_boundaries + 1)])
    expected, rows = np.zeros(times.shape), np.arange(n_boundaries)
    for choice in product(range(3), repeat=n_boundaries):
        seconds = np.diff([span[0], *times[rows, choice], span[1]])
        if seconds.min() > 0.01:
            squares = ((np.log(seconds) - durations[:, 0]) / durations[:, 1]) ** 2
            prior = np.exp(-0.5 * boundaries.DURATION_EXPONENT * squares.sum())
            expected[rows, choice] += prior * weights[rows, choice].prod()
    found = weigh_jointly(times, weights, durations, span)
    assert_allclose(found / found.sum(axis=1)[:, None], expected / expected[0].sum(), atol=1e-6)


def test_the_detector_of_a_version_4_model_moves_boundaries_as_it_did(tmp_path):
    recording, codes, changes = record_tones(tmp_path / "tones.wav", 10, seed=0)
    steps = np.round(400 * changes).astype(int)[:, None] + np.arange(-12, 13)
    rows = Acoustics(recording, None).describe(steps, np.zeros((len(steps), 0)))
    network = Network.initialize(rows, [224, 8, 2], True, np.random.default_rng(0))
    names = ("lexicon", "gaussians", "stay", "confidence_weights")
    aligner = build_from_any_version("aligner", dict.fromkeys(names) | {"detector": network})
    weights = expit(np.diff(network.scores(rows))).reshape(steps.shape) ** 2
    weights *= np.exp(-0.5 * ((steps / 400 - changes[:, None]) / 0.012) ** 2)
    expected = np.average(steps / 400, axis=1, weights=weights)
    assert_allclose(refine(aligner.boundaries, recording, codes, changes), expected, atol=6e-4)


@pytest.fixture(scope="module", params=["aligner", pytest.param("encoder", marks=pytest.mark.slow)])
def decoding(request, tmp_path_factory):
    """A fit on ten labelled recordings, with one that is half labelled and nine that are bare."""
    has_aligner, root = request.param == "aligner", tmp_path_factory.mktemp("corpus")
    corpus = [u for name in ("dr1-fvmh0", "dr1-mcpm0") for u in read_utterances(SAMPLE / name)]
    labelled = [u._replace(text=" ".join(s.label for s in u.phones)) for u in corpus[::2]]
    half, *bare = (utterance._replace(text="") for utterance in corpus[1::2])
    write_tree(root, [*labelled, half, *bare], labelled)
    grid = TextGrid([Tier("phones", half.phones[:15])], (0, half.phones[-1].end))
    (root / f"{half.name}.TextGrid").write_text(format_textgrid(grid), "utf-8")
    features = "mfcc" if has_aligner else tiny_whisper(tmp_path_factory.mktemp("whisper"))
    transcripts = "phones" if has_aligner else "none"
    source = read_corpus(root, transcripts=transcripts, holdout=0.2, min_duration=0.04)
    labeller = Labeller(features=features, runtime=Runtime(threads=1)).fit(source)
    return labeller, source, half, bare


def test_decoded_phones_keep_their_sequence_and_get_better_boundaries(decoding, tmp_path):
    labeller, _, _, bare = decoding
    retimed = labeller.predict()
    output = replace(labeller.output_, retimer=None)
    plain = output.predict_training_rows(labeller.dataset_, retimed.undecoded)
    assert_array_equal(retimed.to_frame().prediction, plain.to_frame().prediction)
    assert retimed.confidence.mean() == pytest.approx(plain.confidence.mean(), abs=0.01)
    within_10_ms = [
        score_exports(bare, p.write(tmp_path / str(id(p))))[2] for p in (retimed, plain)
    ]
    assert within_10_ms[0] > within_10_ms[1] + 3


def test_retimed_phones_respect_the_minimum_duration_and_a_persons_boundaries(decoding):
    labeller, _, half, _ = decoding
    phones = labeller.predict().to_frame()
    assert (phones.end - phones.start).min() > 0.0394
    assert phones[phones.recording == half.name].start.min() == half.phones[14].end


def test_the_frames_classes_follow_the_retimed_phones(decoding):
    labeller, _, _, bare = decoding
    predictions = labeller.predict()
    phones = predictions.to_frame().set_index("recording").loc[bare[0].name]
    recording = next(r for r in predictions.origin.recordings if r.name == bare[0].name)
    holders = phones.end.searchsorted(recording.centres + 1e-5, "right")
    assert_array_equal(predictions.labels[recording.frames], phones.prediction.iloc[holders])


def test_a_saved_model_retimes_alike_on_any_number_of_threads(decoding, tmp_path):
    labeller, source, _, _ = decoding
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    loaded.runtime = Runtime(threads=2)
    assert isinstance(loaded.model_.output.retimer.model.detector, Detector)
    assert_frame_equal(loaded.predict(source).to_frame(), labeller.predict(source).to_frame())

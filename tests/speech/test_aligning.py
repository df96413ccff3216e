"""Forced alignment of real speech, from the input files to the exported TextGrids."""

import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_array_equal
from rapidfuzz.distance import Levenshtein

from benchmarks.aligned_speech import (
    cmudict,
    exported_phones,
    read_utterances,
    score_alignments,
    score_exports,
    write_tree,
)
from measureprop import InputError, Labeller, MeasurePropagation
from measureprop.core.dataset import TEST
from measureprop.model_selection.task import Task
from measureprop.speech import read_corpus
from measureprop.speech.aligner_only import AcousticPosterior
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.boundaries import space_boundaries
from measureprop.speech.formats.dictionary import read_dictionary
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from measureprop.speech.formats.words import normalise_word, split_words
from tests.helpers import SAMPLE
from tests.speech.encoding import tiny_whisper

SPEAKERS = ("dr1-fvmh0", "dr1-mcpm0", "dr2-faem0")


@pytest.fixture(scope="module")
def corpus():
    return [utterance for name in SPEAKERS for utterance in read_utterances(SAMPLE / name)]


@pytest.fixture(scope="module")
def dictionary(corpus, tmp_path_factory):
    """A part of CMUdict, which has the corpus's words except for "platform"."""
    if not find_spec("pocketsphinx"):
        pytest.skip("needs the benchmarks extra")
    words = {normalise_word(word) for u in corpus for word in split_words(u.text)} - {"platform"}
    lines = cmudict().read_text("utf-8").splitlines()
    kept = [line for line in lines if line.split()[0].partition("(")[0] in words] + lines[::150]
    path = tmp_path_factory.mktemp("dictionary") / "words.dict"
    path.write_text("\n".join(kept), "utf-8")
    return path


@pytest.fixture
def short_detector_training(monkeypatch):
    """Shorten the boundary detector's training, for tests that train it repeatedly."""
    monkeypatch.setattr("measureprop.speech.alignment.boundary_detector.N_UPDATES", 100)


def as_phones(utterances):
    return [u._replace(text=" ".join(s.label for s in u.phones)) for u in utterances]


def fit(root, **options):
    return Labeller(calibrate=False).fit(read_corpus(root, **{"holdout": 0} | options))


def read_tiers(path):
    return {tier.name: tier for tier in read_textgrid(path.read_text("utf-8"), path).tiers}


def write_tiers(path, tiers):
    path.write_text(format_textgrid(TextGrid(list(tiers), (0, 0))), "utf-8")


def test_a_dictionary_aligns_without_labels_and_bad_transcripts_affect_no_other_file(
    corpus, dictionary, tmp_path
):
    texts = {
        1: corpus[12].text,
        3: " \n",
        4: corpus[4].text.replace("spray", "1984"),
        5: corpus[5].text * 30,
        6: "",
    }
    faulty = [u._replace(text=texts.get(i, u.text)) for i, u in enumerate(corpus)]
    predictions = fit(write_tree(tmp_path / "in", faulty, []), dictionary=dictionary).predict()
    out = predictions.write(tmp_path / "out")

    frames, error_rate, _, within_20_ms = score_exports(corpus[7:], out)
    assert frames > 72 and error_rate < 22 and within_20_ms > 72
    assert score_exports([corpus[i] for i in (1, 3, 5, 6)], out)[0] > 35
    tiers = read_tiers(out / f"{corpus[0].name}.TextGrid")
    assert list(tiers) == ["phones", "words", "confidence", "word source", "label source"]
    assert [s.label for s in tiers["words"].labelled] == split_words(corpus[0].text)
    assert {s.start for s in tiers["words"].labelled} < {s.start for s in tiers["phones"].segments}
    assert "words" not in read_tiers(out / f"{corpus[1].name}.TextGrid")

    table = pd.read_csv(out / "transcripts.csv", encoding="utf-8-sig")
    assert table.doubt.is_monotonic_decreasing and len(table) == len(predictions.doubts())
    whole = {1: doubts.WRONG_TEXT, 3: doubts.EMPTY, 5: doubts.TOO_LONG}
    named = table[table.doubt >= 100].set_index("recording").problem.to_dict()
    assert named == {corpus[i].name: problem for i, problem in whole.items()}
    notes = " ".join(predictions.notes)
    assert all(part in notes for part in (*named, "1984", "platform"))


def test_g2p_is_learnt_from_the_labelled_recordings(corpus, tmp_path):
    predictions = fit(write_tree(tmp_path / "in", corpus, corpus[6:])).predict()
    assert predictions.words().word.tolist() == [w for u in corpus[:6] for w in split_words(u.text)]
    out = predictions.write(tmp_path / "out")
    frames, error_rate, _, within_20_ms = score_exports(corpus[:6], out)
    assert frames > 60 and error_rate < 40 and within_20_ms > 68


def test_the_method_learns_from_accurately_aligned_frames(corpus, tmp_path):
    seen = []

    class Recorder(MeasurePropagation):
        def fit(self, X, y, **options):
            seen.append(np.array(y))
            return super().fit(X, y, **options)

    def fit_and_record(root):
        """Return the phone of each frame as the method saw it, or "" if it had no label."""
        source = read_corpus(root, transcripts="phones", holdout=0)
        dataset = Labeller(Recorder(), calibrate=False).fit(source).dataset_
        return np.append(dataset.classes, "")[seen[-1]], dataset.groups

    texts = [u._replace(text="") if i % 6 == 0 else u for i, u in enumerate(as_phones(corpus))]
    truth, _ = fit_and_record(write_tree(tmp_path / "labelled", texts, corpus))
    found, recordings = fit_and_record(write_tree(tmp_path / "in", texts, corpus[1:3]))
    has_text = recordings % 6 != 0
    is_aligned = has_text & ~np.isin(recordings, (1, 2)) & (truth != "")
    assert (found[~has_text] == "").all()
    assert np.mean(found[is_aligned] == truth[is_aligned]) > 0.83


def test_transcripts_are_ignored_if_no_labelled_recording_can_train_g2p(corpus, tmp_path, caplog):
    texts = [u._replace(text="") for u in corpus[:3]] + corpus[3:5]
    root = write_tree(tmp_path, texts, corpus[:3])
    with_texts, without = (fit(root, transcripts=t).predict() for t in ("words", "none"))
    pd.testing.assert_frame_equal(with_texts.to_frame(), without.to_frame())
    assert "The transcripts are not used" in caplog.text


@pytest.mark.usefixtures("short_detector_training")
def test_held_out_labels_train_nothing(corpus, tmp_path):
    def first_fit(labelled):
        """Returns the held-out recordings, and the labels that the scored fit learnt from."""
        seen = []

        class Recorder(MeasurePropagation):
            def fit(self, X, y, **options):
                seen.append(np.array(y))
                return super().fit(X, y, **options)

        root = write_tree(tmp_path / "in", corpus[:10], labelled)
        dataset = Labeller(Recorder(), calibrate=False).fit(read_corpus(root)).dataset_
        return set(dataset.groups[dataset.split == TEST]), dataset.split == TEST, seen[0]

    held_out, is_test, y = first_fit(corpus[:8])
    assert held_out and (y[is_test] == -1).all() and (y[-100:] >= 0).all()

    def scrambled(u):
        labels = [segment.label for segment in u.phones][::-1]
        return u._replace(
            phones=[s._replace(label=x) for s, x in zip(u.phones, labels, strict=True)]
        )

    changed = [scrambled(u) if i in held_out else u for i, u in enumerate(corpus[:8])]
    again, _, y_again = first_fit(changed)
    assert again == held_out
    assert_array_equal(y_again, y)


@pytest.mark.usefixtures("short_detector_training")
def test_the_command_scores_with_and_without_the_transcripts(corpus, run, tmp_path):
    root = write_tree(tmp_path, as_phones(corpus), corpus[:16])
    speech = ["dataset=speech", f"dataset.root={root}", "supervised_baseline=false"]
    speech.append("dataset.transcripts=phones")
    metrics = run(*speech, "export=false")[0]["metrics"]
    assert metrics["aligned_accuracy"] > 0.8 and metrics["aligned_phone_error_rate"] < 0.05
    # The transcripts are the true phones, so only a score that ignores them has further errors.
    assert metrics["phone_error_rate"] > metrics["aligned_phone_error_rate"]
    result, folder = run(*speech, "suggest=2", "suspects=2")
    assert result["metrics"]["aligned_accuracy"] == metrics["aligned_accuracy"]
    assert result["transcripts"]["not_used"] == 0
    assert score_exports(corpus[16:], folder / "predictions")[0] > 80


@pytest.mark.usefixtures("short_detector_training")
def test_a_job_of_a_sweep_scores_its_method_although_texts_cover_all(corpus, run, tmp_path):
    root = write_tree(tmp_path, as_phones(corpus[:12]), corpus[:10])
    speech = "dataset=speech", f"dataset.root={root}", "dataset.transcripts=phones"
    single, _ = run(*speech, "dataset.holdout=0.2")
    as_job = {"parent": single["mlflow"]["run_id"], "skip_finished": True}
    swept, _ = run(*speech, "dataset.holdout=0.2", **as_job)
    assert "test_accuracy" not in single["metrics"] and swept["metrics"]["test_accuracy"] > 0.2


@pytest.mark.usefixtures("short_detector_training")
def test_the_method_is_fitted_only_for_speech_that_no_text_covers(corpus, tmp_path, monkeypatch):
    fits, fit_task = [], Task.fit
    monkeypatch.setattr(Task, "fit", lambda *a, **k: fits.append(1) or fit_task(*a, **k))
    root = write_tree(tmp_path / "in", as_phones(corpus[:20]), corpus[:12])
    labeller = Labeller().fit(read_corpus(root, transcripts="phones"))
    aligned = labeller.predict().to_frame()
    assert not fits and all(name.startswith("aligned") for name in labeller.score())
    assert labeller.report_.findings["aligned_test_groups"] == 12

    labeller.save(tmp_path / "model")
    bare = read_corpus(write_tree(tmp_path / "new", corpus[20:], []), transcripts="none")
    written = Labeller.load(tmp_path / "model").predict(bare).write(tmp_path / "out")
    assert fits and score_exports(corpus[20:], written)[0] > 35
    pd.testing.assert_frame_equal(labeller.predict().to_frame(), aligned)

    max(root.rglob(f"{corpus[19].audio.stem}.txt")).unlink()
    assert "decoded_accuracy" in labeller.fit(read_corpus(root, transcripts="phones")).score()


def test_the_aligner_labels_a_gap_in_a_text_by_itself(corpus, dictionary, tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.speech.aligner_only.MAX_UNCOVERED_SHARE", 0.2)
    first, *others = corpus[-1].text.split()
    texts = [*corpus[:-1], corpus[-1]._replace(text=" ".join([first, "7", *others[1:]]))]
    labeller = fit(write_tree(tmp_path, texts, corpus[:12]), dictionary=dictionary)
    predictions = labeller.predict()
    assert isinstance(predictions.undecoded, AcousticPosterior)
    recording, start, end, _ = predictions.words().query("word == '7'").iloc[0]
    own = predictions.to_frame().query(f"recording == {recording!r}")
    assert_array_equal(own.start[1:], own.end[:-1])
    in_gap = own[own.start.between(start, end, "left")]
    assert len(in_gap) and in_gap.confidence.between(0, 1).all()


def test_a_saved_model_aligns_new_recordings(corpus, dictionary, tmp_path):
    root = write_tree(tmp_path / "in", corpus[:16], corpus[:12])
    labeller = fit(root, dictionary=dictionary, label_map={"ao": "aa"})
    labeller.save(tmp_path / "model")
    new = read_corpus(write_tree(tmp_path / "new", corpus[16:], []))
    predictions = Labeller.load(tmp_path / "model").predict(new)
    pd.testing.assert_frame_equal(predictions.to_frame(), labeller.predict(new).to_frame())
    assert score_exports(corpus[16:], predictions.write(tmp_path / "out"))[0] > 68
    assert predictions.words().word.tolist() == [
        w for u in corpus[16:] for w in split_words(u.text)
    ]


def find_departed_words(predictions, dictionary):
    """Return the words of the dictionary that were aligned with other phones than its own."""
    entries, phones, departed = read_dictionary(dictionary), predictions.to_frame(), []
    for recording, start, end, word in predictions.words().itertuples(index=False):
        own = phones[(phones.recording == recording) & phones.start.between(start, end - 1e-3)]
        said = [phone.upper() for phone in own.prediction]
        if said not in entries.get(normalise_word(word), [said]):
            departed.append(word)
    return departed


def test_departures_are_learnt_from_labels_unless_canonical_phones_are_asked_for(
    corpus, dictionary, tmp_path
):
    texts = [u._replace(text=corpus[5].text) if u is corpus[-1] else u for u in corpus]
    root = write_tree(tmp_path / "in", texts, corpus[:14])
    labeller = fit(root, dictionary=dictionary)
    spoken = labeller.predict()
    canonical = fit(root, dictionary=dictionary, canonical_phones=True).predict()
    applied = labeller.predict(read_corpus(root, canonical_phones=True))

    assert len(find_departed_words(spoken, dictionary)) > 10
    assert find_departed_words(canonical, dictionary) == []
    assert find_departed_words(applied, dictionary) == []
    assert "canonical_phones" in " ".join(spoken.notes)
    assert "canonical_phones" not in " ".join(canonical.notes + applied.notes)
    pd.testing.assert_frame_equal(spoken.doubts(), canonical.doubts())
    assert spoken.words().word.tolist() == canonical.words().word.tolist()
    with_departures, without = (
        score_exports(corpus[14:-1], predictions.write(tmp_path / name))[1]
        for name, predictions in (("spoken", spoken), ("canonical", canonical))
    )
    assert with_departures < without


def test_lone_labels_teach_no_departures(corpus, dictionary, tmp_path):
    """Someone who corrects an export labels only the phones that the dictionary got wrong."""
    root = write_tree(tmp_path, corpus[:14], [])
    for utterance in corpus[:12]:
        write_tiers(root / f"{utterance.name}.TextGrid", [Tier("phones", utterance.phones[1::3])])
    assert fit(root, dictionary=dictionary).model_.output.aligner.second_search.departures is None


@pytest.mark.slow
def test_an_encoders_second_search_keeps_every_written_phone_and_is_saved(corpus, tmp_path):
    """The encoder's weights are random, so that its probe is often wrong."""
    texts = [u._replace(text=u.text.replace(" s ", " s s ")) for u in as_phones(corpus[:10])]
    root, features = write_tree(tmp_path / "in", texts, corpus[:4]), tiny_whisper(tmp_path / "tiny")
    source = read_corpus(root, transcripts="phones", holdout=0)
    labeller = Labeller(features=features, calibrate=False).fit(source)
    found = labeller.predict().to_frame().groupby("recording").prediction.agg(list)
    for utterance in texts[4:]:  # The method may add phones where it finds untranscribed speech.
        edits = Levenshtein.editops(utterance.text.split(), found[utterance.name])
        assert {edit.tag for edit in edits} <= {"insert"}

    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert loaded.model_.output.aligner.second_search.probe is not None
    new = read_corpus(write_tree(tmp_path / "new", texts[4:7], []))
    pd.testing.assert_frame_equal(loaded.predict(new).to_frame(), labeller.predict(new).to_frame())


def test_a_dictionary_with_other_phones_than_the_labels_is_an_error(corpus, tmp_path):
    (tmp_path / "ipa.dict").write_text("the ð ə\nin ɨ n\nto t u\non ɒ n\n", "utf-8")
    with pytest.raises(InputError, match=r"Only in the dictionary: .*ð.*Only in the labels: .*ih"):
        fit(write_tree(tmp_path, corpus[:8], corpus[:6]), dictionary=tmp_path / "ipa.dict")


def test_the_users_words_keep_their_times(corpus, dictionary, tmp_path):
    root = write_tree(tmp_path / "in", corpus[:12], [])
    first = fit(root, dictionary=dictionary).predict().write(tmp_path / "first")
    grid = f"{corpus[0].name}.TextGrid"
    words = read_tiers(first / grid)["words"].labelled
    own = Tier("words", [Segment(round(s.start, 2), round(s.end, 2), s.label) for s in words])
    write_tiers(root / grid, [own])

    tiers = read_tiers(fit(root, dictionary=dictionary).predict().write(tmp_path / "out") / grid)
    assert list(tiers) == ["words", "phones", "confidence", "label source"]
    assert tiers["words"].labelled == own.segments
    assert {s.start for s in own.segments} < {s.start for s in tiers["phones"].segments}


def test_exports_moved_beside_their_audio_are_not_taken_for_labels(corpus, dictionary, tmp_path):
    root = write_tree(tmp_path / "in", corpus[:12], [])
    first = fit(root, dictionary=dictionary).predict().write(tmp_path / "first")
    grids = [path.relative_to(first) for path in first.rglob("*.TextGrid")]
    for grid in grids:
        shutil.copy(first / grid, root / grid)
    labeller = fit(root, dictionary=dictionary)
    assert (labeller.dataset_.labels < 0).all()
    second = labeller.predict().write(tmp_path / "second")
    assert all(read_tiers(first / grid) == read_tiers(second / grid) for grid in grids)


@pytest.mark.parametrize("seed", range(5))
def test_boundaries_keep_their_order_and_the_minimum_duration(seed):
    times = np.random.default_rng(seed).uniform(0.9, 1.6, 12)
    assert np.diff([1.0, *space_boundaries(times, (1.0, 1.5), 0.03), 1.5]).min() > 0.029


@pytest.mark.slow
def test_a_long_recording_is_aligned_despite_untranscribed_and_unspoken_passages(
    dictionary, tmp_path
):
    said = [u for speaker in sorted(SAMPLE.glob("dr*-m*"))[:6] for u in read_utterances(speaker)]
    written = said[:10] + said[15:30] + read_utterances(SAMPLE / SPEAKERS[0])[:5] + said[30:]
    sounds = [soundfile.read(utterance.audio)[0] for utterance in said]
    soundfile.write(tmp_path / "long.wav", np.concatenate(sounds), 16000)
    (tmp_path / "long.txt").write_text("\n".join(u.text for u in written), "utf-8")

    predictions = fit(tmp_path, dictionary=cmudict()).predict()
    found = exported_phones(predictions.write(tmp_path / "out") / "long.TextGrid")
    starts = np.cumsum([0, *map(len, sounds)]) / 16000
    pairs = [
        (u.phones, [Segment(s.start - start, s.end - start, s.label) for s in found])
        for u, start in zip(said, starts, strict=False)
        if u in written
    ]
    assert score_alignments(pairs)[0] > 68
    places = predictions.doubts().groupby("problem").start
    assert places.get_group(doubts.NOT_WRITTEN).between(starts[10] - 1, starts[15]).any()
    assert places.get_group(doubts.NOT_SPOKEN).between(starts[29], starts[31]).any()

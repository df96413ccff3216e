"""Labelling, running, correcting and running again, with pauses left blank or named."""

import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.pauses import read_labelled_recordings, score_withheld_frames, write_tree
from measureprop import InputError
from measureprop.speech import Corpus
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from tests.helpers import SAMPLE
from tests.speech.encoding import encode


def read_grid(path):
    return read_textgrid(path.read_text("utf-8"), path)


def read_tiers(path):
    return {tier.name: tier for tier in read_grid(path).tiers}


def save(path, tiers):
    path.write_text(format_textgrid(TextGrid(list(tiers), (0, 0))), "utf-8")


@pytest.fixture(scope="module")
def corpus():
    return read_labelled_recordings(SAMPLE / "dr1-fvmh0") | read_labelled_recordings(
        SAMPLE / "dr1-mcpm0"
    )


@pytest.fixture
def label(run, tmp_path):
    def label(*overrides, root=tmp_path):
        speech = ["dataset=speech", f"dataset.root={root}", "supervised_baseline=false"]
        result, folder = run(*speech, *overrides)
        return result, folder / "predictions"

    return label


@pytest.fixture
def n_labels(context, tmp_path):
    def n_labels(**options):
        return np.sum(encode(Corpus(root=str(tmp_path), **options), context).labels >= 0)

    return n_labels


@pytest.fixture
def missing_grid(corpus, tmp_path):
    """Write a corpus with blank pauses. Return the path of an unlabelled recording's TextGrid."""
    return next(iter(write_tree(corpus, tmp_path, "", 1)))


@pytest.mark.parametrize(("share", "max_loss"), [(1, 2), (0.5, 5)])
def test_blank_pauses_do_as_well_as_named_ones(corpus, label, tmp_path, share, max_loss):
    exported, reported = {}, {}
    for pause in ("sil", ""):
        withheld = write_tree(corpus, tmp_path / f"tree{pause}", pause, share)
        result, predictions = label(root=tmp_path / f"tree{pause}")
        exported[pause] = score_withheld_frames(withheld, predictions)
        reported[pause] = 100 * result["metrics"]["decoded_accuracy"]
        written = {
            s.label for grid in withheld for s in read_grid(predictions / grid).tiers[0].segments
        }
        assert written & {"sil", ""} == {pause}
    assert exported[""] > exported["sil"] - max_loss > 20
    assert reported[""] == pytest.approx(reported["sil"], abs=5)


def test_speech_in_a_blank_is_filled_even_with_an_empty_label(corpus, label, tmp_path):
    withheld = write_tree(corpus, tmp_path, "", 0.5)
    assert score_withheld_frames(withheld, label("dataset.empty_label=sil")[1]) > 25


def test_pauses_are_learnt_where_only_running_speech_is_labelled(corpus, label, tmp_path):
    for audio, segments in corpus.items():
        name = f"{audio.parent.name}-{audio.stem}"
        shutil.copy(audio, tmp_path / f"{name}.flac")
        middle = [segment for segment in segments[8:-8] if segment.label != "sil"]
        save(tmp_path / f"{name}.TextGrid", [Tier("phones", middle[:10])])
    _, predictions = label()
    firsts = [read_grid(path).tiers[0].segments[0].label for path in predictions.glob("*.TextGrid")]
    assert firsts.count("") > len(firsts) / 2


def test_filled_pauses_are_spelled_as_the_user_spells_them(corpus, label, tmp_path):
    withheld = write_tree(corpus, tmp_path, "h#", 0.5)
    _, predictions = label()
    filled = [grid for grid in withheld if (tmp_path / grid).exists()]
    written = {s.label for grid in filled for s in read_grid(predictions / grid).tiers[0].segments}
    assert written & {"sil", "", "h#"} == {"h#"}


def test_only_what_a_person_changed_or_accepted_becomes_a_label(
    missing_grid, label, n_labels, tmp_path
):
    before = n_labels()
    shutil.copytree(label()[1], tmp_path, dirs_exist_ok=True)  # This includes the CTM file.
    assert n_labels() == before

    phones, confidence, source = read_grid(tmp_path / missing_grid).tiers
    longest = max(phones.labelled, key=lambda segment: segment.end - segment.start)
    corrected = [s._replace(label="new") if s == longest else s for s in phones.segments]
    save(tmp_path / missing_grid, [Tier("phones", corrected), confidence, source])
    assert n_labels() - before == pytest.approx(100 * (longest.end - longest.start), abs=1)

    save(tmp_path / missing_grid, [phones, confidence])
    assert n_labels() - before == pytest.approx(100 * phones.segments[-1].end, rel=0.2)


def test_exports_without_marks_stop_the_run_until_they_are_accepted(
    missing_grid, n_labels, tmp_path
):
    before = n_labels()
    phones = [Segment(0, 0.5, "sil"), Segment(0.5, 1, "s")]
    confidence = [segment._replace(label="0.750") for segment in phones]
    save(tmp_path / missing_grid, [Tier("phones", phones), Tier("confidence", confidence)])
    with pytest.raises(InputError, match=r"(?s)a model's labels.*accept_exports=True"):
        n_labels()
    assert n_labels(accept_exports=True) > before + 90


def test_an_exported_ctm_file_is_not_accepted_as_labels(missing_grid, label, n_labels, tmp_path):
    shutil.copy(label()[1] / "phones.ctm", tmp_path)
    with pytest.raises(InputError, match=r"phones\.ctm"):
        n_labels()


WORDS = Tier("words", [Segment(0, 0.3, 'a "b"'), Segment(0.3, 0.6, ""), Segment(0.6, 1, "")])
OWN_CONFIDENCE = Tier("confidence", [Segment(0.1, 0.2, "0.900"), Segment(0.4, 0.5, "1.000")])
TONES = Tier("tones", [Segment(0.4, 0.4, "H*"), Segment(0.8, 0.8, "")], has_points=True)
EMPTY_PHONES = Tier("phones", [Segment(0, 0.731, ""), Segment(0.731, 1, "")])
SOME_PHONES = Tier(
    "phones", [Segment(0.3, 0.4, "s"), Segment(0.4, 0.731, ""), Segment(0.731, 1, "")]
)


@pytest.mark.parametrize("phones", [[], [EMPTY_PHONES], [SOME_PHONES]], ids=["no", "empty", "some"])
def test_the_users_tiers_survive_repeated_exports(missing_grid, label, tmp_path, phones):
    save(tmp_path / missing_grid, [WORDS, OWN_CONFIDENCE, TONES, *phones])
    model = tmp_path / ".model"
    for option in (f"save_model={model}", "suggest=100", f"load_model={model}"):
        _, predictions = label(option)
        tiers = read_tiers(predictions / missing_grid)
        ours = ["phones", "confidence'", "label source", *["label next"] * ("sugg" in option)]
        assert list(tiers) == ["words", "confidence", "tones", *ours]
        assert tiers["words"].segments[:3] == WORDS.segments and tiers["tones"] == TONES
        assert tiers["confidence"].labelled == OWN_CONFIDENCE.segments
        assert len(tiers["phones"].labelled) > 10
        for given in phones:
            assert set(given.labelled) <= set(tiers["phones"].segments)
            assert 0.731 in [segment.start for segment in tiers["phones"].segments]
        shutil.copy(predictions / missing_grid, tmp_path / missing_grid)


def test_a_saved_model_leaves_a_finished_tier_alone(missing_grid, label, tmp_path):
    label(f"save_model={tmp_path / '.model'}")
    _, predictions = label(f"load_model={tmp_path / '.model'}")
    finished = min(path.relative_to(tmp_path) for path in tmp_path.rglob("*.TextGrid"))
    tiers = read_tiers(predictions / finished)
    assert tiers["phones"].labelled == read_tiers(tmp_path / finished)["phones"].labelled
    assert len(tiers["model labels"].labelled) > 10


def test_suggestions_name_recordings_and_are_marked_in_them(missing_grid, label):
    _, predictions = label("suggest=8")
    stretches = pd.read_csv(predictions.parent / "suggestions.csv")
    recordings = pd.read_csv(predictions.parent / "suggested_recordings.csv")
    counts = stretches.recording.value_counts().to_dict()
    assert dict(zip(recordings.recording, recordings.suggestions, strict=True)) == counts
    assert recordings.suggestions.is_monotonic_decreasing
    for name, count in counts.items():
        assert len(read_tiers(predictions / f"{name}.TextGrid")["label next"].labelled) == count


def test_exports_use_the_corpus_name_for_the_phone_tier(missing_grid, label, n_labels, tmp_path):
    for path in tmp_path.rglob("*.TextGrid"):
        save(path, [read_grid(path).tiers[0]._replace(name="segments")])
    before = n_labels()
    shutil.copy(label()[1] / missing_grid, tmp_path / missing_grid)
    assert "segments" in read_tiers(tmp_path / missing_grid) and n_labels() == before


def test_an_empty_tier_of_words_is_not_filled_with_phones(missing_grid, label, tmp_path):
    save(tmp_path / missing_grid, [Tier("words", [Segment(0, 1, "")])])
    tiers = read_tiers(label()[1] / missing_grid)
    assert tiers["phones"].labelled and not tiers["words"].labelled


def test_model_labels_stay_marked_after_another_tier_is_filled(
    missing_grid, label, n_labels, tmp_path
):
    before = n_labels()
    shutil.copy(label()[1] / missing_grid, tmp_path / missing_grid)
    words = Tier("words", [Segment(0.6, 0.8, "one"), Segment(0.8, 1, "two")])
    save(tmp_path / missing_grid, [*read_grid(tmp_path / missing_grid).tiers, words])
    shutil.copy(label("dataset.tier=words")[1] / missing_grid, tmp_path / missing_grid)
    assert len(read_tiers(tmp_path / missing_grid)["words"].labelled) > 2 and n_labels() == before


def test_a_class_of_a_few_frames_does_not_take_over_the_exports(label, tmp_path):
    withheld = write_tree(read_labelled_recordings(SAMPLE), tmp_path, "", 1)
    result, predictions = label()
    assert result["data"]["frames_by_class"]["eng"] < 10
    assert (
        score_withheld_frames(withheld, predictions)
        > 100 * result["metrics"]["decoded_accuracy"] - 3
    )

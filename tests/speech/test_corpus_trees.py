"""Matching audio and label files in the folder layouts that users have."""

import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
import soundfile

from measureprop import InputError
from measureprop.speech import Corpus
from measureprop.speech.formats.segments import UNREACHED
from measureprop.speech.formats.textgrid import read_textgrid
from tests.helpers import FAULTS
from tests.speech.encoding import encode

TREES = FAULTS / "trees"


def read_exported_labels(path):
    return [segment.label for segment in read_textgrid(path.read_text(), path).tiers[0].segments]


@pytest.fixture
def details(context):
    def details(root, **options):
        return encode(Corpus(root=str(root), holdout=0, **options), context).details

    return details


@pytest.fixture
def plain(tmp_path):
    """A corpus of a.wav, which has a.TextGrid, and the unlabelled u.wav."""
    return shutil.copytree(TREES / "plain", tmp_path / "plain")


@pytest.mark.parametrize(("options", "pause"), [([], ""), (["dataset.empty_label=sil"], "sil")])
def test_blank_pauses_are_exported_blank_unless_they_are_given_a_name(run, options, pause):
    result, folder = run("dataset=speech", f"dataset.root={TREES}/empty_pauses", *options)
    assert set(result["data"]["frames_by_class"]) == {"a", "i", "sil"}
    assert read_exported_labels(folder / "predictions/u2.TextGrid") == [pause, "a", "i", pause]


def test_untimed_lab_files_are_transcripts_or_else_get_one_warning(details, caplog):
    assert details(TREES / "mfa")["transcribed_recordings"] == 2 and not caplog.text
    assert details(TREES / "mfa", transcripts="none")["labelled_recordings"] == 1
    assert caplog.text.count("transcripts without times") == 1


def test_other_audio_formats_are_read_or_get_a_warning(details, plain, caplog):
    assert details(TREES / "with_mp3")["unlabelled_recordings"] == 2
    samples, rate = soundfile.read(plain / "u.wav")
    soundfile.write(plain / "b.aiff", samples, rate)
    soundfile.write(plain / "c.ogg", samples, rate)
    soundfile.write(plain / "d.opus", samples, rate, format="OGG", subtype="OPUS")
    (plain / "e.m4a").write_bytes(b"")
    found = details(plain)
    assert found["unlabelled_recordings"] == 4 and len(found["left_out_media"]) == 1
    assert "1 media file(s)" in caplog.text


def test_labels_never_go_to_another_speaker(details, tmp_path):
    root = shutil.copytree(TREES / "wrong_speaker", tmp_path / "tree")
    (root / "anna/s2.mp3").unlink()
    found = details(root)
    assert found["labelled_recordings"] == 1
    assert found["unused_alignments"] == {"match no audio": ["anna/s2.TextGrid"]}


def test_a_separate_tree_of_labels_is_matched_by_speaker(details, plain):
    for speaker in ("anna", "bob"):
        (plain / "wav" / speaker).mkdir(parents=True)
        shutil.copy(plain / "a.wav", plain / "wav" / speaker / "s.wav")
    for speaker in ("anna", "carl"):
        (plain / "lab" / speaker).mkdir(parents=True)
        shutil.copy(plain / "a.TextGrid", plain / "lab" / speaker / "s.TextGrid")
    found = details(plain)
    assert found["labelled_recordings"] == 2
    assert found["unused_alignments"] == {"match no audio": ["lab/carl/s.TextGrid"]}


def test_names_match_in_any_unicode_form(details, plain):
    (plain / "a.wav").rename(plain / unicodedata.normalize("NFD", "é.wav"))
    (plain / "a.TextGrid").rename(plain / unicodedata.normalize("NFC", "é.TextGrid"))
    assert details(plain)["labelled_recordings"] == 1


def test_a_tier_of_words_is_not_read_as_phones(details, plain, caplog):
    words = (plain / "a.TextGrid").read_text().replace("phones", "words").replace('"lo"', '"low"')
    (plain / "u.TextGrid").write_text(words)
    assert details(plain)["transcribed_recordings"] == 1
    found = details(plain, transcripts="none")
    assert set(found["frames_by_class"]) == {"hi", "lo"} and found["tiers"] == {"phones": 1}
    assert "u.TextGrid has only 'words'" in caplog.text


@pytest.mark.parametrize(("tree", "rate"), [("wrong_rate", 16000), ("whole_seconds", 1)])
def test_times_in_another_unit_need_a_label_rate(details, tree, rate):
    with pytest.raises(InputError, match=rf"fit at {rate:,} a second.*Set label_rate"):
        details(TREES / tree)
    found = details(TREES / tree, label_rate=rate)
    assert found["labelled_minutes"] == pytest.approx(found["minutes"] - 0.01, rel=0.05)


def test_run_folders_within_the_corpus_are_not_read(run, details, plain):
    _, folder = run("dataset=speech", f"dataset.root={plain}")
    shutil.copytree(folder, plain / "first/runs/1")
    assert not details(plain)["unused_alignments"]


def test_a_txt_file_gives_labels_only_in_audacitys_format(details, plain):
    (plain / "u.txt").write_text("0.000000\t0.600000\tlong pause\n")
    (plain / "a.txt").write_text("Recorded in the kitchen.\n")
    frames = details(plain)["frames_by_class"]
    assert set(filter(frames.get, frames)) == {"hi", "lo", "long pause"}


def test_letter_case_is_kept_with_a_warning(details, caplog):
    assert set(details(TREES / "case_labels")["frames_by_class"]) == {"Lo", "lo", "hi"}
    assert "Lo and lo" in caplog.text


@pytest.mark.parametrize("content", ["lo\tə\nhi\tn\n", "lo ə\nhi n\n", '"lo","ə"\r\n"hi","n"\r\n'])
def test_a_label_map_is_read_from_a_file(details, plain, content):
    (plain / "map.tsv").write_text(content, "utf-8")
    assert set(details(plain, label_map=str(plain / "map.tsv"))["frames_by_class"]) == {"ə", "n"}


@pytest.mark.parametrize("label_map", [{"lo": None}, {1: "lo"}, ["lo"], None])
def test_a_label_map_that_does_not_map_text_to_text_is_refused(details, plain, label_map):
    with pytest.raises(InputError, match="label_map must map each old label to a new one"):
        details(plain, label_map=label_map)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_every_recording_gets_a_distinct_key_in_the_ctm(run, tmp_path):
    root = shutil.copytree(TREES / "key_clash", tmp_path / "tree")
    shutil.copy(root / "a.wav", root / os.fsdecode(b"caf\xe9.wav"))
    (root / "a.TextGrid").write_text((root / "a.TextGrid").read_text().replace('"lo"', '"l\no"'))
    _, folder = run("dataset=speech", f"dataset.root={root}", "suggest=3")
    lines = (folder / "predictions/phones.ctm").read_text("utf-8").splitlines()
    assert len({line.split()[0] for line in lines}) == 3
    assert (folder / "predictions/classes.txt").read_text().splitlines() == ["hi", "l o"]


def test_frames_that_no_label_reached_are_marked(run, plain):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 32000)
    soundfile.write(plain / "noise.wav", noise, 16000)
    result, folder = run("dataset=speech", f"dataset.root={plain}", "graph.n_neighbors=3")
    assert result["graph"]["unreached"] > 100
    assert UNREACHED in read_exported_labels(folder / "predictions/noise.TextGrid")
    assert UNREACHED in (folder / "predictions/phones.ctm").read_text()

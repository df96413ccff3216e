"""Label files written by other tools, written by this package, and damaged at random."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from measureprop import InputError
from measureprop.speech.formats.audio import read_audio
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.segment_arrays import Segments, format_ctm
from measureprop.speech.formats.segments import ScoredSegment, Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from tests.helpers import FAULTS, damaged_copies

LABELS = FAULTS / "labels"


def read_labels(path, **options):
    return [segment.label for segment in read_alignments(path, **options)[0].segments]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("biphones.lab", ["sil", "m", "uw", "n"]),
        ("hts_context.lab", ["sil", "m"]),
        ("hvite_states.rec", ["sil", "sil", "sil", "m", "m"]),
        ("htk_digit_first.rec", ["1", "2"]),
        ("htk_escapes.mlf", ["ə", "'a"]),
        ("audacity.lab", ["long pause", "long vowel"]),
        ("spectral.lab", ["a", "i"]),
        ("pkg_textgrid_points.TextGrid", ["", "m", ""]),
        ("praat_long_exp.TextGrid", ["", "ə", ""]),
        ("praat_chrono.TextGrid", ["", "ə", ""]),
        ("mfa_two_speakers.TextGrid", ["m", "u"]),
        ("buckeye_like.phones", ["SIL", "m", "", "uw"]),
        ("sw2001A-ws96-i-0001.phn", ["H#", "f", "iy_n", "lg", "er"]),
        ("nfd.TextGrid", ["\u00e3", "\u00e3"]),
        ("positions.TextGrid", ["m", "u"]),
    ],
)
def test_labels_are_read_without_each_tools_decorations(name, expected):
    assert read_labels(LABELS / name) == expected


def test_times_keep_their_sign_and_exponent():
    assert read_alignments(LABELS / "negative.TextGrid")[0].segments[0] == (-0.2, 0.1, "m")
    assert read_alignments(LABELS / "praat_long_exp.TextGrid")[0].segments[1].start == 6.25e-05


def test_a_hyphen_in_a_label_is_not_taken_for_a_biphone(tmp_path):
    (tmp_path / "a.phn").write_text("0 800 s\n800 1600 ax-h\n1600 2400 non-speech\n")
    assert read_labels(tmp_path / "a.phn") == ["s", "ax-h", "non-speech"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("same_name.TextGrid", "several tiers named 'phones'"),
        ("praat_binary.TextGrid", "binary.*save it as a text file"),
        ("two_channels.ctm", "Choose one with channel"),
        ("two_channels_turns.ctm", "Choose one with channel"),
    ],
)
def test_an_ambiguous_or_binary_file_is_an_error_that_says_what_to_do(name, cause):
    with pytest.raises(InputError, match=cause):
        read_alignments(LABELS / name)


def test_a_ctm_gives_only_the_chosen_channel():
    assert read_labels(LABELS / "two_channels.ctm", channel=0) == ["m", "u"]
    assert read_labels(LABELS / "two_channels.ctm", channel=1) == ["s"]


@pytest.mark.parametrize("name", ["a.mp3", "ff_pipe.flac", "sox_pipe.sph", "zero_data.wav"])
def test_audio_of_unknown_length_is_read_whole(name):
    samples, rate = read_audio(FAULTS / "audio" / name)
    assert (len(samples), rate) == (4000, 16000) and samples.std() > 0.01


def test_an_mp3_named_wav_is_read_and_a_truncated_rf64_is_an_error():
    assert len(read_audio(FAULTS / "audio/mp3in.wav")[0]) >= 4000
    with pytest.raises(InputError, match="cut short"):
        read_audio(FAULTS / "audio/rf64_cut.wav")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 900), st.text("aəʃ\"'!#[]<=1.-+\\;", min_size=1)), min_size=1)
)
def test_written_textgrids_and_ctms_are_read_back_unchanged(tmp_path_factory, intervals):
    times = np.cumsum([0, *(length for length, _ in intervals)]) / 100
    written = [
        ScoredSegment(start, end, label, 0.5)
        for start, end, (_, label) in zip(
            times.tolist(), times[1:].tolist(), intervals, strict=False
        )
    ]
    folder = tmp_path_factory.getbasetemp()
    tier = Tier("phones", [Segment(*segment[:3]) for segment in written])
    (folder / "ours.TextGrid").write_text(format_textgrid(TextGrid([tier], (0, 0))), "utf-8")
    (folder / "ours.ctm").write_text(format_ctm("a", Segments.from_rows(written)), "utf-8")
    for name in ("ours.TextGrid", "ours.ctm"):
        segments = read_alignments(folder / name)[0].segments
        assert [segment.label for segment in segments] == [label for _, label in intervals]
        assert [segment.end for segment in segments] == pytest.approx(times[1:])


@pytest.mark.parametrize("path", sorted(LABELS.iterdir()), ids=lambda path: path.name)
def test_a_damaged_file_gives_an_input_error_or_valid_segments(path, tmp_path):
    for copy in damaged_copies(path, tmp_path, 60):
        with suppress(InputError):
            for alignment in read_alignments(copy, channel=0):
                assert all(s.start <= s.end <= 2.25 for s in alignment.to_seconds(2, 16000))

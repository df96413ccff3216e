"""Parsing each label format, and converting between segments and frames."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop import InputError
from measureprop.features.framing import frame_centres
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.phones import PHONES_39, PHONES_48, PHONES_61
from measureprop.speech.formats.segment_arrays import merge_frames
from measureprop.speech.formats.segments import label_frames

EXPECTED = [(0, 0.25, "sil"), (0.25, 0.5, "ax-h"), (0.5, 1, "é")]
FORMATS = {
    "timit": "0 4000 sil\n4000 8000 ax-h\n8000 16000 é\n",
    "htk": "0 2500000 sil -3.5\n2500000 5000000 ax-h -1 word\n"
    "5000000 10000000 b-é+d\n///\n0 10000000 other\n",
    "mlf": '#!MLF!#\n"*/a.lab"\n0 2500000 sil\n2500000 5000000 ax-h\n5000000 10000000 é\n.\n',
    "xlabel": "signal a\nseparator ;\n#\n 0.25 121 sil\n\n# note\n"
    " 0.5 121 ax-h;x\n 1.0 121 é more\n",
    "ctm": ";; note\na 1 0.50 0.50 é_E 0.9\na 1 0 0.25 sil\na 1 0.25 0.25 ax-h_B\n",
    "seconds": "0\t0,25\tsil\n0,25\t0,5\tax-h\n0,5\t1\té",
    "textgrid": 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n2\n'
    '"IntervalTier"\n"words"\n0\n1\n1\n'
    '0\n1\n"w"\n"IntervalTier"\n"Phones"\n0\n1\n3\n0\n0.25\n"sil"\n0.25\n0.5\n"ax-h"\n0.5\n1\n"é"',
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")],
)
def test_every_format_is_detected_from_its_content(tmp_path, name, encoding, newline):
    (tmp_path / "a.lab").write_text(FORMATS[name], encoding, newline=newline)
    (alignment,) = read_alignments(tmp_path / "a.lab")
    assert [
        (round(a, 6), round(b, 6), label) for a, b, label in alignment.to_seconds(1.0, 16000)
    ] == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 4000 a\n9000 8000 b", "line 2"),
        ("just a transcript", "line 1"),
        ("0 4000 a\n4000 44100 b", "audio ends at 1.00 s"),
        ("0 9000 a\n4000 16000 b", "overlap"),
        ('#!MLF!#\n"*" -> folder', "point to a folder"),
        (FORMATS["textgrid"].replace("Phones", "other"), "to use with tier"),
        (FORMATS["textgrid"][:-12], "TextGrid"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "a.lab").write_text(text, "utf-8")
    with pytest.raises(InputError, match=rf"a\.lab.*{cause}"):
        read_alignments(tmp_path / "a.lab")[0].to_seconds(1.0, 16000)


def test_five_real_formats_give_the_same_frames(shared):
    paths = sorted((shared / "data/format-samples/labels-made").iterdir())
    alignments = [read_alignments(path)[0].to_seconds(11.765, 16000) for path in paths]
    codes = {label: code for code, label in enumerate({segment.label for segment in alignments[0]})}
    frames = [
        label_frames(a, frame_centres(1175, 16000), codes | {"h#": codes["sil"]})
        for a in alignments
    ]
    assert len(frames) == 5 and frames[0].min() >= 0
    assert_array_equal(frames, [frames[0]] * 5)


def test_textgrids_and_ctms_written_by_other_tools_are_read(shared):
    from praatio import textgrid

    for path in (shared / "data/format-samples/textgrid").glob("*.TextGrid"):
        tier = textgrid.openTextgrid(str(path), includeEmptyIntervals=True).tiers[0]
        assert read_alignments(path, tier.name)[0].segments == [
            (start, end, " ".join(label.split())) for start, end, label in tier.entries
        ]
    for path in (shared / "data/format-samples/lhotse").glob("*.ctm"):
        assert read_alignments(path)[0].segments[0] == (0.1, pytest.approx(0.18), "transcript")


def test_timit_phone_sets_have_their_standard_sizes():
    assert [len(set(phones)) for phones in (PHONES_61, PHONES_48, PHONES_39)] == [61, 48, 39]


def test_merging_frames_into_segments_is_reversible():
    labels, centres = np.array(list("aaabbbbaccc")), frame_centres(11, 16000)
    segments = merge_frames(labels, np.arange(11.0), centres, (0, 0.125)).to_rows()
    assert (segments[0].start, segments[-1].end) == (0, 0.125)
    assert [segment.confidence for segment in segments] == [1, 4.5, 7, 9]
    codes = {"a": 0, "b": 1, "c": 2}
    assert_array_equal(
        label_frames([s[:3] for s in segments], centres, codes), [codes[x] for x in labels]
    )

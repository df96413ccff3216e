"""Audio and label files that are easy to misread."""

import io
import shutil

import av
import numpy as np
import pytest
import soundfile
from pympi import Eaf

from measureprop import InputError
from measureprop.speech import Corpus
from measureprop.speech.formats.audio import read_audio
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from tests.helpers import FAULTS
from tests.speech.encoding import encode

RATE = 16000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, RATE).astype(np.float32)


def encode_vbr_mp3(samples, **options):
    content = io.BytesIO()
    with av.open(content, "w", "mp3", options=options) as container:
        stream = container.add_stream("libmp3lame", RATE, {"abr": "1"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = RATE
        container.mux(stream.encode(frame) + stream.encode(None))
    return content.getvalue()


def encode_ogg(samples, subtype):
    content = io.BytesIO()
    soundfile.write(content, samples, RATE, format="OGG", subtype=subtype)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "make_bytes"),
    [
        ("no_xing.mp3", lambda: encode_vbr_mp3(np.append(NOISE, 0 * NOISE), write_xing="0")),
        ("joined.mp3", lambda: encode_vbr_mp3(NOISE) * 2),
        ("padded.mp3", lambda: encode_vbr_mp3(np.tile(NOISE, 2)) + bytes(300)),
        ("chained.ogg", lambda: encode_ogg(NOISE, "VORBIS") + encode_ogg(NOISE, "VORBIS")),
        ("chained.opus", lambda: encode_ogg(NOISE, "OPUS") + encode_ogg(NOISE, "OPUS")),
    ],
)
def test_compressed_audio_is_read_to_its_end(tmp_path, name, make_bytes):
    (tmp_path / name).write_bytes(make_bytes())
    samples, rate = read_audio(tmp_path / name)
    assert len(samples) / rate == pytest.approx(2.1, abs=0.12)


def test_mp3_tags_need_not_be_utf8(tmp_path):
    tag = b"TAG" + "café".encode("latin-1").ljust(125, b"\0")
    (tmp_path / "a.mp3").write_bytes(encode_vbr_mp3(NOISE, id3v2_version="0") + tag)
    assert len(read_audio(tmp_path / "a.mp3")[0]) == pytest.approx(RATE, rel=0.1)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
@pytest.mark.parametrize("n_channels", range(2, 11))
def test_the_channels_of_an_ogg_file_keep_their_order(tmp_path, subtype, n_channels):
    pitches = 60 + 10 * np.arange(n_channels)  # A subwoofer's channel keeps only low tones.
    tones = 0.3 * np.sin(2 * np.pi * np.outer(np.arange(RATE // 2) / RATE, pitches))
    (tmp_path / "a.ogg").write_bytes(encode_ogg(tones, subtype))
    channels = [read_audio(tmp_path / "a.ogg", channel)[0] for channel in range(n_channels)]
    assert [np.abs(np.fft.rfft(own, RATE)).argmax() for own in channels] == list(pitches)


def test_channels_that_cancel_are_not_mixed(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.column_stack([NOISE, -0.95 * NOISE]), RATE)
    with pytest.raises(InputError, match="cancel"):
        read_audio(tmp_path / "a.wav", "mix")


@pytest.fixture
def tree(tmp_path):
    """A corpus of a.wav, which has a.TextGrid, and the unlabelled u.wav."""
    return shutil.copytree(FAULTS / "trees" / "plain", tmp_path / "plain")


@pytest.fixture
def labels(tree, context):
    def labels(**options):
        dataset = encode(Corpus(root=str(tree), **options), context)
        return np.append(dataset.classes, "")[dataset.labels].tolist()

    return labels


def read_phones(tree):
    return read_alignments(tree / "a.TextGrid")[0].segments


def write_textgrid(path, tiers, span):
    path.write_text(format_textgrid(TextGrid(tiers, span)), "utf-8")


@pytest.mark.parametrize("shift", [0.2, 12, -0.3])
def test_preserved_times_are_read_and_written_as_they_are(tree, labels, run, shift):
    expected, phones = labels(), read_phones(tree)
    shifted = [Segment(s.start + shift, s.end + shift, s.label) for s in phones]
    write_textgrid(tree / "a.TextGrid", [Tier("phones", shifted)], (shift, shifted[-1].end))
    assert labels() == expected

    span = (shift, shift + soundfile.info(tree / "u.wav").duration)
    write_textgrid(tree / "u.TextGrid", [Tier("words", [Segment(*span, "word")])], span)
    _, folder = run("dataset=speech", f"dataset.root={tree}")
    grid = read_textgrid((folder / "predictions/u.TextGrid").read_text(), folder)
    words, filled, *_ = grid.tiers
    assert grid.span == span and words.segments == [(*span, "word")]
    assert filled.labelled == filled.segments


def test_a_speakers_tier_is_not_put_on_the_other_channel(tree, labels):
    phones = read_phones(tree)
    samples, rate = soundfile.read(tree / "a.wav")
    soundfile.write(tree / "a.wav", np.column_stack([samples, samples[::-1]]), rate)
    other = [segment._replace(label="other") for segment in phones[:1]]
    write_textgrid(
        tree / "a.TextGrid", [Tier("A - phones", phones), Tier("B - phones", other)], (0, 0)
    )
    with pytest.raises(InputError, match=r"as in tier='A - phones'"):
        labels(channel=0)
    assert set(labels(channel=0, tier="A - phones")) == {"", "hi", "lo"}


def test_an_elan_file_gives_the_same_labels_as_a_textgrid(tree, labels):
    expected = labels()
    document = Eaf()
    document.add_tier("phones@A")
    for start, end, label in read_phones(tree):
        document.add_annotation("phones@A", round(1000 * start), round(1000 * end), label)
    document.add_annotation("default", 0, 500, "a translation")
    document.to_file(str(tree / "a.eaf"))
    (tree / "a.TextGrid").unlink()
    assert labels() == expected


def test_a_ctm_is_sorted_and_names_its_channel(tree, run):
    for name in ("a", "u", "z/b", "y/c"):
        samples, rate = soundfile.read(FAULTS / "trees" / "plain" / "a.wav")
        (tree / name).parent.mkdir(exist_ok=True)
        soundfile.write(tree / f"{name}.wav", np.column_stack([samples, samples]), rate)
    _, folder = run("dataset=speech", f"dataset.root={tree}", "dataset.channel=1")
    lines = [line.split() for line in (folder / "predictions/phones.ctm").read_text().splitlines()]
    assert list(dict.fromkeys(fields[0] for fields in lines)) == ["b", "c", "u"]
    assert {fields[1] for fields in lines} == {"2"}


def test_two_recordings_of_one_name_are_not_taken_for_copies(tree, labels):
    soundfile.write(tree / "u.flac", np.tile(NOISE, 3), RATE)
    with pytest.raises(InputError, match=r"u\.flac lasts 3\.00 s.*Rename one"):
        labels()

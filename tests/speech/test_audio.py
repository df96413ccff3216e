"""Reading audio files, whole and damaged."""

import sys

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from measureprop import InputError
from measureprop.speech import read_audio

TONE = (8000 * np.sin(np.arange(4000) / 5)).astype(np.int16)


def write(path, data=TONE, rate=16000, **options):
    soundfile.write(path, data, rate, **options)
    return path


@pytest.mark.parametrize("container", ["WAV", "FLAC", "NIST"])
def test_the_format_is_detected_from_the_content_and_a_truncated_file_is_an_error(
    tmp_path, container
):
    path = write(tmp_path / "SA1.WAV", format=container)
    samples, rate = read_audio(path)
    assert rate == 16000
    assert_array_equal(samples * 32768, TONE)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"SA1\.WAV"):
        read_audio(path)


def test_a_stereo_file_needs_a_valid_channel(tmp_path):
    path = write(tmp_path / "two.wav", np.c_[0 * TONE, TONE])
    assert_array_equal(read_audio(path, channel=1)[0] * 32768, TONE)
    assert_allclose(read_audio(path, channel="mix")[0] * 65536, TONE)
    for channel in (None, 2, -1):
        with pytest.raises(InputError, match="2 channels"):
            read_audio(path, channel=channel)


@pytest.mark.parametrize(
    "content",
    [b"", b"not audio at all", b"NIST_1A\n   1024\nend_head\n", None, "no samples", "missing"],
)
def test_the_error_for_an_unusable_file_names_it(tmp_path, content):
    path = tmp_path / "bad.wav"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content != "missing":
        write(path, TONE[:0]) if content else write(path, np.full(9, np.nan), subtype="FLOAT")
    with pytest.raises(InputError, match=r"bad\.wav"):
        read_audio(path)


def write_edited_sphere(path, old, new):
    data = write(path, format="NIST").read_bytes()
    assert old in data[:1024]
    path.write_bytes(data[:1024].replace(old, new)[:1024].ljust(1024) + data[1024:])
    return path


def test_headers_with_an_impossible_length_or_rate_are_rejected(tmp_path):
    with pytest.raises(InputError, match="hours of audio"):
        read_audio(
            write_edited_sphere(
                tmp_path / "a.sph", b"sample_count -i 4000", b"sample_count -i 4000000000000000"
            )
        )
    with pytest.raises(InputError, match="samples a second"):
        read_audio(write(tmp_path / "slow.wav", rate=1))


def test_a_streamed_wav_without_a_size_in_its_header_is_read_whole(tmp_path):
    data = write(tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:40] + b"\xff" * 4 + data[44:])
    assert len(read_audio(tmp_path / "a.wav")[0]) == len(TONE)


def encode_shorten(samples):
    """A minimal shorten v2 encoder: one 16-bit channel in one block of first differences."""

    def rice(value, width):
        return (
            "0" * (value >> width)
            + "1"
            + (format(value % (1 << width), f"0{width}b") if width else "")
        )

    def long(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    bits = "".join(map(long, (5, 1, len(samples), 0, 0, 0))) + rice(1, 2) + rice(10, 3)
    bits += "".join(
        rice(2 * d if d >= 0 else -2 * d - 1, 11)
        for d in np.diff(samples.astype(int), prepend=0).tolist()
    )
    bits += rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    return b"ajkg\x02" + int(bits, 2).to_bytes(len(bits) // 8, "big")


def test_shorten_is_read_with_its_extra_and_is_an_error_without_it(tmp_path, monkeypatch):
    path = write_edited_sphere(tmp_path / "a.sph", b"-s3 pcm", b"-s26 pcm,embedded-shorten-v2.00")
    path.write_bytes(path.read_bytes()[:1024] + encode_shorten(TONE))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="'shorten' extra"):
        patch.setitem(sys.modules, "desphere", None)
        read_audio(path)
    pytest.importorskip("desphere")
    assert_array_equal(read_audio(path)[0] * 32768, TONE)


def test_sphere_files_from_other_tools_match_their_reference_wavs(shared):
    folder = shared / "data/format-samples"
    for name, reference in (
        ("pcm16_le", "pcm16"),
        ("pcm16_be", "pcm16"),
        ("ulaw_2ch_8k", "ulaw_2ch_8k"),
    ):
        expected, rate = soundfile.read(folder / f"sphere-made/{reference}_ref.wav", always_2d=True)
        for channel, column in enumerate(expected.T):
            samples, found = read_audio(folder / f"sphere-made/{name}.sph", channel)
            assert found == rate
            assert_array_equal(samples, column)
    raw = np.frombuffer((folder / "lhotse/stereo.sph").read_bytes()[1024:], "<i2")
    assert_array_equal(read_audio(folder / "lhotse/stereo.sph", 1)[0] * 32768, raw[1::2])

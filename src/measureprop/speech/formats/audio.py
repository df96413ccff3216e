"""Audio files, whose format is told by content."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import soundfile

from measureprop.runtime.threads import importing_compiled
from measureprop.utils.checks import InputError, import_extra, setting

if TYPE_CHECKING:
    import av

PREFERRED_SUFFIXES = (".wav", ".flac", ".sph")
OGG_SUFFIXES = (".ogg", ".oga", ".opus")
LOSSY_SUFFIXES = (*OGG_SUFFIXES, ".mp3")
OTHER_LOSSLESS_SUFFIXES = (".aif", ".aiff", ".aifc", ".au", ".caf", ".rf64", ".w64")
AUDIO_SUFFIXES = (*PREFERRED_SUFFIXES, *OTHER_LOSSLESS_SUFFIXES, *LOSSY_SUFFIXES)
# Vorbis and Opus store their channels in this order of loudspeakers, under FFmpeg's names.
OGG_CHANNEL_ORDER = ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "BC", "LFE")
SAMPLE_RATES = (1_000, 768_000)
MAX_SECONDS = 7 * 24 * 3600
HEADER_BYTES = 1 << 16
BLOCK_SAMPLES = 1 << 18
MIN_MIXED_POWER = 0.1  # A mix with less of the channels' power cancels. Unrelated ones keep half.
# A program that writes to a pipe can't go back to fill in the length.
STREAMED_WAV = 0x7FFF0000  # It leaves a size of at least this in a WAV file, or of 0.
STREAMED_SAMPLES = 1 << 62  # For such a FLAC file, libsndfile reports at least this length.


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile seeks around each read where it can, which fails without a known length."""
        return False


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _sphere_header(path: Path, head: bytes) -> dict[str, str]:
    """Parse a SPHERE header. For any other format, the result is empty."""
    if not head.startswith(b"NIST_1A"):
        return {}
    text = head.split(b"end_head")[0].decode("latin-1")
    fields = dict(re.findall(r"^(\w+) +-\w+ +(.*?)\s*$", text, re.MULTILINE))
    count, rate = fields.get("sample_count", "0"), fields.get("sample_rate", "")
    if not (count.isdecimal() and rate.isdecimal()):
        raise InputError(
            f"{path} has a SPHERE header without a valid sample_count and sample_rate."
        )
    _check_size(path, int(count), int(rate))
    return fields


def _check_size(path: Path, n_samples: int, rate: int) -> None:
    lowest, highest = SAMPLE_RATES
    if not lowest <= rate <= highest:
        raise InputError(
            f"{path} claims {rate:,} samples a second; {lowest:,} to {highest:,} are read."
        )
    if n_samples > MAX_SECONDS * rate:
        hours = n_samples / rate / 3600
        raise InputError(f"{path} claims {hours:,.0f} hours of audio; its header must be damaged.")


def _unshortened(path: Path) -> io.BytesIO:
    purpose = f"{path} is compressed with shorten, which"
    desphere = import_extra("desphere", extra="shorten", purpose=purpose)
    try:
        return io.BytesIO(desphere.transcode_bytes(path.read_bytes()))
    except (desphere.DesphereError, IndexError, ValueError) as error:
        raise InputError(f"Can't decompress {path}: {error}") from error


def _source(path: Path, head: bytes) -> io.BytesIO | bytes | str:
    """Return the file in a form that libsndfile can open."""
    if "shorten" in _sphere_header(path, head).get("sample_coding", ""):
        return _unshortened(path)
    if head.startswith(b"RIFF") and b"data\0\0\0\0" in head[:4096]:
        first = head.index(b"data\0\0\0\0") + 8
        ends_there = int.from_bytes(head[4:8], "little") + 8 <= first
        if ends_there and len(head) > first:
            content = bytearray(path.read_bytes())
            content[4:8] = content[first - 4 : first] = b"\xff" * 4
            return io.BytesIO(content)
    return os.fsencode(path) if os.name == "posix" else str(path)  # its name needn't be UTF-8


def read_duration(path: Path) -> float:
    """Return the length according to the header, or 0 if there is none to read."""
    try:
        head = _head(path)
        header = _sphere_header(path, head)
        if header:
            return int(header.get("sample_count", 0)) / int(header["sample_rate"])
        with _Stream(_source(path, head)) as file:
            seconds = file.frames / file.samplerate
    except (InputError, soundfile.SoundFileError):
        return 0.0
    return seconds if seconds <= MAX_SECONDS else 0.0


class AudioHeader(NamedTuple):
    """What a file's header says. All fields are empty or 0 if it can't be read."""

    format: str = ""  # as libsndfile names it
    sample_rate: int = 0
    n_channels: int = 0


def read_header(path: Path) -> AudioHeader:
    try:
        head = _head(path)
        if fields := _sphere_header(path, head):  # Its samples may be slow to decompress.
            n_channels = fields.get("channel_count", "")
            rate = int(fields["sample_rate"])
            return AudioHeader("NIST", rate, int(n_channels) if n_channels.isdecimal() else 1)
        with _Stream(_source(path, head)) as file:
            return AudioHeader(file.format, file.samplerate, file.channels)
    except (InputError, soundfile.SoundFileError):
        return AudioHeader()


def _check_channel(path: Path, channel: int | str | None, n_channels: int) -> None:
    if channel == "mix" or (channel is None and n_channels == 1) or channel in range(n_channels):
        return
    count = "1 channel" if n_channels == 1 else f"{n_channels} channels"
    raise InputError(
        f"{path} has {count}. Choose one with {setting('dataset.channel', 0)} to {n_channels - 1}, "
        f"or their mean with {setting('dataset.channel', 'mix')}."
    )


def _is_lossy(file: soundfile.SoundFile) -> bool:
    return file.format in ("MP3", "OGG") or file.subtype.startswith("MPEG")


@contextmanager
def open_with_ffmpeg(path: Path) -> Iterator["av.container.InputContainer"]:
    """Open a compressed file, whatever the encoding of its tags."""
    import av

    # PyAV 19 accepts any bytes in a tag, and has dropped the option that earlier versions need.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    options: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    with path.open("rb") as file, av.open(file, "r", **options) as container:
        yield container


def _samples_in_file_order(frame: "av.AudioFrame") -> np.ndarray:
    """Return a column for each channel. FFmpeg reorders an Ogg file's, which this undoes."""
    names = [channel.name for channel in frame.layout.channels]
    samples = frame.to_ndarray().reshape(-1, len(names))
    if len(names) > 2 and set(names) <= set(OGG_CHANNEL_ORDER):
        return samples[:, np.argsort([OGG_CHANNEL_ORDER.index(name) for name in names])]
    return samples


def _lossy_blocks(path: Path, rate: int) -> Iterator[np.ndarray]:
    """Decode with FFmpeg, as libsndfile stops at an estimated length or the first stream's end."""
    import av

    resampler = av.AudioResampler("flt", rate=rate)
    try:
        with open_with_ffmpeg(path) as container:
            for packet in container.demux(audio=0):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    # Joined MP3s have tags inside, and recorders pad a file with zeros.
                    if any(bytes(packet)) and not re.search(b"ID3|TAG", bytes(packet)):
                        raise
                    continue
                for frame in frames:
                    yield from map(_samples_in_file_order, resampler.resample(frame))
            yield from map(_samples_in_file_order, resampler.resample(None))
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise InputError(
            f"Can't read {path} to its end: it is damaged, or joins streams of different formats."
        ) from error


def _blocks(file: soundfile.SoundFile, path: Path) -> Iterator[np.ndarray]:
    """Yield the samples of all channels in blocks, since the header's count may be wrong."""
    if _is_lossy(file):
        yield from _lossy_blocks(path, file.samplerate)
        return
    while len(block := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
        yield block


def _mixed(blocks: Iterator[np.ndarray], path: Path) -> Iterator[np.ndarray]:
    own_power = mixed_power = 0.0
    for block in blocks:
        mixed = block.mean(axis=1)
        own_power += np.square(block, dtype=float).sum() / block.shape[1]
        mixed_power += np.square(mixed, dtype=float).sum()
        yield mixed
    if mixed_power < MIN_MIXED_POWER * own_power:
        raise InputError(
            f"The channels of {path} cancel when they are mixed, as one is inverted. "
            f"Choose one with {setting('dataset.channel', 0)}."
        )


def _promised_samples(file: soundfile.SoundFile, path: Path, head: bytes) -> int | None:
    """Return the header's sample count, if known. libsndfile only logs that of a cut file."""
    header = _sphere_header(path, head)
    if header:
        return int(header.get("sample_count", 0)) or None
    if _is_lossy(file) or file.frames >= STREAMED_SAMPLES:
        return None
    sizes = re.search(r"(?m)^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
    if sizes and int(sizes[2]) + 1 < int(sizes[1]) < STREAMED_WAV:
        raise InputError(
            f"{path} is cut short: it holds {int(sizes[2]):,} of {int(sizes[1]):,} bytes of audio."
        )
    count = re.search(r"^ +Frames +: (\d+)", file.extra_info, re.MULTILINE)
    return max(file.frames, int(count[1])) if count and file.format == "RF64" else file.frames


def read_audio(path: str | Path, channel: int | str | None = None) -> tuple[np.ndarray, int]:
    """Read one channel of a WAV, FLAC, SPHERE, AIFF, Ogg, Opus or MP3 file.

    Parameters
    ----------
    path : str or Path
    channel : int or "mix", optional
        Counted from 0; "mix" is the mean. A file with several channels needs it.

    Returns
    -------
    samples : float32 ndarray of shape (n_samples,), in [-1, 1]
    sample_rate : int
    """
    path = Path(path)
    head = _head(path)
    blocks = [np.zeros(0, np.float32)]
    try:
        with _Stream(_source(path, head)) as file:
            rate = file.samplerate
            promised = _promised_samples(file, path, head)
            _check_size(path, promised or 0, rate)
            _check_channel(path, channel, file.channels)
            if isinstance(channel, str):
                blocks += _mixed(_blocks(file, path), path)
            else:
                blocks += (block[:, channel or 0].copy() for block in _blocks(file, path))
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", error)
        if "does not exist" in str(cause):  # the MP3 decoder's words for any failure
            cause = "it is damaged."
        raise InputError(f"Can't read {path} as audio: {cause}") from error
    samples = np.concatenate(blocks)[:promised]
    if promised and len(samples) < promised:
        raise InputError(f"{path} is cut short: it holds {len(samples):,} of {promised:,} samples.")
    if not len(samples):
        raise InputError(f"{path} is empty: it holds no samples.")
    if not np.isfinite(samples).all():
        raise InputError(f"{path} contains NaN or infinite samples.")
    return samples, rate


def resample(samples: np.ndarray, rate: int, wanted: int) -> np.ndarray:
    """Resample to the `wanted` rate."""
    if rate == wanted:
        return samples
    with importing_compiled("Resampling"):
        from librosa import resample as librosa_resample  # slow to import

    return librosa_resample(samples, orig_sr=rate, target_sr=wanted)

"""Reading audio files. The format is detected from the content, whatever the suffix."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import soundfile

from measureprop.runtime.threads import explain_numba_cache_errors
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
# A header that declares a rate outside this range, or over a week of audio, must be damaged.
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_SECONDS = 7 * 24 * 3600
HEADER_BYTES = 1 << 16
BLOCK_SAMPLES = 1 << 18
# Channels cancel if their mix keeps under 10% of their power. Two uncorrelated ones keep 50%.
MIN_MIXED_POWER = 0.1
# A program that writes to a pipe can't go back to fill in the length, so it leaves a placeholder.
STREAMED_WAV_BYTES = 0x7FFF0000  # A WAV's placeholder is 0, or at least this size.
STREAMED_FLAC_SAMPLES = 1 << 62  # For a FLAC file's, libsndfile reports at least this length.


class _UnseekableFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Stop soundfile from seeking around each read, which fails if the length is unknown."""
        return False


def _read_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _parse_sphere_header(path: Path, head: bytes) -> dict[str, str]:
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
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"{path} claims {rate:,} samples a second; "
            f"{MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} are read."
        )
    if n_samples > MAX_SECONDS * rate:
        hours = n_samples / rate / 3600
        raise InputError(f"{path} claims {hours:,.0f} hours of audio; its header must be damaged.")


def _prepare_source(path: Path, head: bytes) -> io.BytesIO | bytes | str:
    """Return the file in a form that libsndfile can open."""
    if "shorten" in _parse_sphere_header(path, head).get("sample_coding", ""):
        purpose = f"{path} is compressed with shorten, which"
        desphere = import_extra("desphere", extra="shorten", purpose=purpose)
        try:
            return io.BytesIO(desphere.transcode_bytes(path.read_bytes()))
        except (desphere.DesphereError, IndexError, ValueError) as error:
            raise InputError(f"Can't decompress {path}: {error}") from error
    if head.startswith(b"RIFF") and b"data\0\0\0\0" in head[:4096]:
        first = head.index(b"data\0\0\0\0") + 8
        ends_there = int.from_bytes(head[4:8], "little") + 8 <= first
        if ends_there and len(head) > first:
            # The sizes were left at 0. libsndfile reads to the end if they are the maximum.
            content = bytearray(path.read_bytes())
            content[4:8] = content[first - 4 : first] = b"\xff" * 4
            return io.BytesIO(content)
    return os.fsencode(path) if os.name == "posix" else str(path)  # The name needn't be UTF-8.


class AudioHeader(NamedTuple):
    """What a file's header says. All fields are empty or 0 if it can't be read."""

    format: str = ""  # as libsndfile names it
    sample_rate: int = 0
    n_channels: int = 0
    seconds: float = 0.0


def read_header(path: Path) -> AudioHeader:
    try:
        head = _read_head(path)
        if fields := _parse_sphere_header(path, head):  # This avoids decompressing the samples.
            channels, rate = fields.get("channel_count", ""), int(fields["sample_rate"])
            n_channels = int(channels) if channels.isdecimal() else 1
            return AudioHeader("NIST", rate, n_channels, int(fields.get("sample_count", 0)) / rate)
        with _UnseekableFile(_prepare_source(path, head)) as file:
            seconds = file.frames / file.samplerate
            seconds = seconds if seconds <= MAX_SECONDS else 0.0
            return AudioHeader(file.format, file.samplerate, file.channels, seconds)
    except (InputError, soundfile.SoundFileError):
        return AudioHeader()


def read_duration(path: Path) -> float:
    """Return the length in seconds that the header declares, or 0 if it is unknown."""
    return read_header(path).seconds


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


def _restore_channel_order(frame: "av.AudioFrame") -> np.ndarray:
    """Return a column for each channel. FFmpeg reorders an Ogg file's, which this undoes."""
    names = [channel.name for channel in frame.layout.channels]
    samples = frame.to_ndarray().reshape(-1, len(names))
    if len(names) > 2 and set(names) <= set(OGG_CHANNEL_ORDER):
        return samples[:, np.argsort([OGG_CHANNEL_ORDER.index(name) for name in names])]
    return samples


def _decode_lossy(path: Path, rate: int) -> Iterator[np.ndarray]:
    """Decode with FFmpeg. libsndfile would stop at an estimated length, or after one stream."""
    import av

    resampler = av.AudioResampler("flt", rate=rate)
    try:
        with open_with_ffmpeg(path) as container:
            for packet in container.demux(audio=0):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    # Concatenated MP3s have tags inside, and recorders pad a file with zeros.
                    if any(bytes(packet)) and not re.search(b"ID3|TAG", bytes(packet)):
                        raise
                    continue
                for frame in frames:
                    yield from map(_restore_channel_order, resampler.resample(frame))
            yield from map(_restore_channel_order, resampler.resample(None))
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise InputError(
            f"Can't read {path} to its end: it is damaged, or joins streams of different formats."
        ) from error


def _read_blocks(file: soundfile.SoundFile, path: Path) -> Iterator[np.ndarray]:
    """Yield the samples of all channels in blocks, since the header's count may be wrong."""
    if _is_lossy(file):
        yield from _decode_lossy(path, file.samplerate)
        return
    while len(block := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
        yield block


def _mix_channels(blocks: Iterator[np.ndarray], path: Path) -> Iterator[np.ndarray]:
    channel_power = mixed_power = 0.0
    for block in blocks:
        mixed = block.mean(axis=1)
        channel_power += np.square(block, dtype=float).sum() / block.shape[1]
        mixed_power += np.square(mixed, dtype=float).sum()
        yield mixed
    if mixed_power < MIN_MIXED_POWER * channel_power:
        raise InputError(
            f"The channels of {path} cancel when they are mixed, as one is inverted. "
            f"Choose one with {setting('dataset.channel', 0)}."
        )


def _read_declared_length(file: soundfile.SoundFile, path: Path, head: bytes) -> int | None:
    """Return the number of samples that the header declares, or None if it is unknown.

    For a truncated file, libsndfile reports the actual length and only logs the declared one.
    """
    if header := _parse_sphere_header(path, head):
        return int(header.get("sample_count", 0)) or None
    if _is_lossy(file) or file.frames >= STREAMED_FLAC_SAMPLES:
        return None
    sizes = re.search(r"(?m)^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
    if sizes and int(sizes[2]) + 1 < int(sizes[1]) < STREAMED_WAV_BYTES:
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
        The channel, counted from 0, or "mix" for their mean. It is required if there are several.

    Returns
    -------
    samples : float32 ndarray of shape (n_samples,), in [-1, 1]
    sample_rate : int

    Examples
    --------
    >>> import pathlib, tempfile, soundfile
    >>> from measureprop.speech import read_audio
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "stereo.wav")
    ...     soundfile.write(path, [[0.5, -0.25]] * 800, 8000)
    ...     samples, sample_rate = read_audio(path, channel=1)
    >>> samples.shape, float(samples[0]), sample_rate
    ((800,), -0.25, 8000)
    """
    path = Path(path)
    head = _read_head(path)
    buffer = bytearray()  # It grows in place, whereas joining the blocks would double the memory.
    try:
        with _UnseekableFile(_prepare_source(path, head)) as file:
            rate = file.samplerate
            declared = _read_declared_length(file, path, head)
            _check_size(path, declared or 0, rate)
            _check_channel(path, channel, file.channels)
            if isinstance(channel, str):
                blocks = _mix_channels(_read_blocks(file, path), path)
            else:
                blocks = (block[:, channel or 0] for block in _read_blocks(file, path))
            for block in blocks:
                buffer += block.astype(np.float32, copy=False).tobytes()
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", error)
        if "does not exist" in str(cause):  # The MP3 decoder says this for any failure.
            cause = "it is damaged."
        raise InputError(f"Can't read {path} as audio: {cause}") from error
    samples = np.frombuffer(buffer, np.float32)[:declared]
    if declared and len(samples) < declared:
        raise InputError(f"{path} is cut short: it holds {len(samples):,} of {declared:,} samples.")
    if not len(samples):
        raise InputError(f"{path} is empty: it holds no samples.")
    if not np.isfinite([samples.min(), samples.max()]).all():
        raise InputError(f"{path} contains NaN or infinite samples.")
    return samples, rate


def resample(samples: np.ndarray, rate: int, target_rate: int) -> np.ndarray:
    if rate == target_rate:
        return samples
    with explain_numba_cache_errors("Resampling"):
        from librosa import resample as librosa_resample  # This import is slow.

    return librosa_resample(samples, orig_sr=rate, target_sr=target_rate)

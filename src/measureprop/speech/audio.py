"""WAV, FLAC and NIST SPHERE, told apart by content."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from measureprop._checks import InputError, import_extra

AUDIO_SUFFIXES = (".wav", ".flac", ".sph")
SAMPLE_RATES = (1_000, 768_000)
MOST_SECONDS = 7 * 24 * 3600
STREAMED_WAV = (
    0x7FFF0000  # a recorder that can't seek leaves a size at least this large in the header
)


def _sphere_header(path: Path) -> dict[str, str]:
    """Empty for any other format."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if not head.startswith(b"NIST_1A"):
        return {}
    fields = dict(
        re.findall(
            r"^(\w+) +-\w+ +(.*?)\s*$", head.split(b"end_head")[0].decode("latin-1"), re.MULTILINE
        )
    )
    if not all(fields.get(name, "").isdigit() for name in ("sample_count", "sample_rate")):
        raise InputError(
            f"{path} has a SPHERE header without a valid sample_count and sample_rate."
        )
    _check_size(path, int(fields["sample_count"]), int(fields["sample_rate"]))
    return fields


def _check_size(path: Path, n_samples: int, rate: int) -> None:
    if not SAMPLE_RATES[0] <= rate <= SAMPLE_RATES[1]:
        raise InputError(
            f"{path} claims {rate:,} samples a second; "
            f"{SAMPLE_RATES[0]:,} to {SAMPLE_RATES[1]:,} are read."
        )
    if n_samples > MOST_SECONDS * rate:
        raise InputError(
            f"{path} claims {n_samples / rate / 3600:,.0f} hours of audio; "
            "its header must be damaged."
        )


def _unshortened(path: Path) -> io.BytesIO:
    desphere = import_extra(
        "desphere", extra="shorten", purpose=f"{path} is compressed with shorten, which"
    )
    try:
        return io.BytesIO(desphere.transcode_bytes(path.read_bytes()))
    except (desphere.DesphereError, IndexError, ValueError) as error:
        raise InputError(f"Can't decompress {path}: {error}") from error


def audio_seconds(path: Path) -> float:
    """The length according to the header; 0 if there is none to read."""
    try:
        header = _sphere_header(path)
        seconds = (
            int(header["sample_count"]) / int(header["sample_rate"])
            if header
            else soundfile.info(path).duration
        )
    except (InputError, soundfile.SoundFileError):
        return 0.0
    return seconds if seconds <= MOST_SECONDS else 0.0


def _check_channel(path: Path, channel: Any, n_channels: int) -> None:
    if channel == "mix" or (channel is None and n_channels == 1) or channel in range(n_channels):
        return
    raise InputError(
        f"{path} has {n_channels} channel{'s' * (n_channels > 1)}. "
        f"Choose one with channel=0 to {n_channels - 1}, "
        "or their mean with channel=mix (dataset.channel on the command line)."
    )


def read_audio(path: str | Path, channel: int | str | None = None) -> tuple[np.ndarray, int]:
    """One channel of a WAV, FLAC or SPHERE file.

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
    header = _sphere_header(path)
    source = _unshortened(path) if "shorten" in header.get("sample_coding", "") else path
    blocks = [np.zeros(0, np.float32)]
    try:
        with soundfile.SoundFile(source) as file:
            rate, promised = file.samplerate, int(header.get("sample_count", file.frames))
            _check_size(path, promised, rate)
            _check_channel(path, channel, file.channels)
            sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
            if sizes and int(sizes[2]) + 1 < int(sizes[1]) < STREAMED_WAV:
                raise InputError(
                    f"{path} is cut short: it holds {int(sizes[2]):,} of {int(sizes[1]):,} bytes "
                    "of audio."
                )
            while len(
                block := file.read(1 << 18, "float32", always_2d=True)
            ):  # by blocks: the header may lie
                blocks.append(
                    block.mean(axis=1)
                    if isinstance(channel, str)
                    else block[:, channel or 0].copy()
                )
    except soundfile.SoundFileError as error:
        raise InputError(
            f"Can't read {path} as audio: {getattr(error, 'error_string', error)}"
        ) from error
    samples = np.concatenate(blocks)[:promised]
    if len(samples) < promised:
        raise InputError(f"{path} is cut short: it holds {len(samples):,} of {promised:,} samples.")
    if not len(samples):
        raise InputError(f"{path} is empty: it holds no samples.")
    if not np.isfinite(samples).all():
        raise InputError(f"{path} contains NaN or infinite samples.")
    return samples, rate


def resampled(samples: np.ndarray, rate: int, wanted: int) -> np.ndarray:
    if rate == wanted:
        return samples
    import librosa  # slow to import

    return librosa.resample(samples, orig_sr=rate, target_sr=wanted)

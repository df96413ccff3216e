"""The difference between Praat's times and ours in an MP3 file.

FFmpeg, like most decoders, drops an MP3's header frame and the delay that it declares. Praat
decodes every frame and drops a fixed number of samples. So the two show one event at different
times, and give the file different lengths.
"""

import re
from pathlib import Path
from typing import NamedTuple

from measureprop.speech.formats.audio import open_with_ffmpeg, read_header
from measureprop.speech.formats.segments import Span

SKIPPED_SAMPLES = 625  # Praat's estimate of the encoder's and the decoder's delay
MAX_FRAME_BYTES = 1441
MAX_ROUNDING_SECONDS = 0.005  # Some programs save a TextGrid's times with two decimals.
_HEADER_FRAME = re.compile(rb"\xff[\xe0-\xff].{11,36}(Xing|Info|VBRI)", re.DOTALL)


class PraatAxis(NamedTuple):
    """The time axis that Praat gives an MP3 file, in seconds."""

    offset: float  # Praat's time at the first sample that FFmpeg decodes, to the millisecond
    duration: float
    frame_seconds: float

    def matches(self, span: Span, own_duration: float) -> bool:
        """Return whether a TextGrid of this span was made on Praat's decoding rather than ours."""
        difference = abs(span[1] - self.duration)
        # Adding or removing a tag at the file's end changes Praat's length by one frame.
        if abs(difference - self.frame_seconds) < 1e-6:
            difference = 0
        return span[0] == 0 and difference < min(MAX_ROUNDING_SECONDS, abs(span[1] - own_duration))


def find_praat_axis(path: Path) -> PraatAxis | None:
    """Compute Praat's time axis of an MP3 without decoding it. Returns None for other files."""
    header = read_header(path)
    if header.format != "MP3":
        return None
    import av

    try:
        with open_with_ffmpeg(path) as container:
            stream = container.streams.audio[0]
            packets = [(p.pos or 0, p.size, p.duration) for p in container.demux(stream) if p.size]
            tick = float(stream.time_base or 0)
            delay = (stream.start_time or 0) * tick
        first, end = packets[0][0], packets[-1][0] + packets[-1][1]
    except (av.FFmpegError, IndexError):  # The damage is reported when the samples are read.
        return None
    with path.open("rb") as file:
        file.seek(max(first - MAX_FRAME_BYTES, 0))
        has_header_frame = bool(_HEADER_FRAME.search(file.read(min(first, MAX_FRAME_BYTES))))
    # Praat loses the last frame unless other bytes follow it.
    n_frames = has_header_frame + len(packets) - (end == path.stat().st_size)
    frame_seconds, skipped = (packets[0][2] or 0) * tick, SKIPPED_SAMPLES / header.sample_rate
    offset = round(has_header_frame * frame_seconds + delay - skipped, 3)
    return PraatAxis(offset, round(n_frames * frame_seconds - skipped, 9), frame_seconds)

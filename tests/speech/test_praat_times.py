"""TextGrids for MP3 files, whose time axis in Praat differs from that of other programs."""

import av
import numpy as np
import pytest
import soundfile

from measureprop import Labeller
from measureprop.speech import read_audio, read_corpus
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from tests.speech.encoding import encode

# For files like those of `write_mp3`: the rate, whether there is a header frame, how much later
# Praat 6.3.07 shows an event than `read_audio` does, and the length that Praat gives the file.
MEASURED = [
    (16000, True, 0.066, 2.0489375),
    (16000, False, -0.039, 2.0129375),
    (44100, True, 0.037, 2.0233786848),
    (48000, False, -0.013, 2.0029791667),
]
measured = pytest.mark.parametrize(("rate", "has_header", "lag", "length"), MEASURED)


def write_mp3(path, rate, has_header):
    """Write a second of a low tone and a second of a high one."""
    times = np.arange(2 * rate) / rate
    samples = 0.3 * np.sin(2 * np.pi * np.where(times < 1, 300, 2000) * times)
    samples += np.random.default_rng(len(path.name)).normal(0, 0.01, len(times))
    if has_header:  # The delay that FFmpeg's header declares depends on its version.
        soundfile.write(path, samples, rate)
    else:
        with av.open(str(path), "w", options={"write_xing": "0"}) as container:
            stream = container.add_stream("libmp3lame", rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
            frame.sample_rate = rate
            container.mux(stream.encode(frame) + stream.encode(None))
    return len(read_audio(path)[0]) / rate


def write_phones(path, length, *segments):
    grid = TextGrid([Tier("phones", [Segment(*segment) for segment in segments])], (0, length))
    path.write_text(format_textgrid(grid))


@measured
def test_a_textgrids_length_shows_its_time_axis(tmp_path, context, rate, has_header, lag, length):
    duration = write_mp3(tmp_path / "a.mp3", rate, has_header)
    for end, boundary in ((length, 1 + lag), (round(length, 3), 1 + lag), (duration, 1)):
        write_phones(tmp_path / "a.TextGrid", end, (0, boundary, "lo"), (boundary, end, "hi"))
        low, high = encode(read_corpus(tmp_path, holdout=0), context).origin.recordings[0].given
        assert (low.start, low.end, high.end) == pytest.approx((0, 1, duration), abs=1e-6)


@measured
def test_exports_line_up_in_praat_and_read_back(tmp_path, context, rate, has_header, lag, length):
    root = tmp_path / "corpus"
    root.mkdir()
    for name in ("a", "new", "partial"):
        duration = write_mp3(root / f"{name}.mp3", rate, has_header)
    change = 1 if has_header else 1 + 1105 / rate  # Only the header declares the encoder's delay.
    write_phones(root / "a.TextGrid", duration, (0, change, "lo"), (change, duration, "hi"))
    given = [(0, 0.02, "lo"), (1.5, 1.75, "hi")]
    write_phones(root / "partial.TextGrid", length, *given)
    predictions = Labeller().fit(read_corpus(root, holdout=0)).predict()
    predictions.write(tmp_path / "out")

    for name in ("partial", "new"):
        path = tmp_path / f"out/{name}.TextGrid"
        grid = read_textgrid(path.read_text(), path)
        phones = grid.tiers[0].segments
        assert grid.span == pytest.approx((0, length), abs=1e-6)
        assert [s.start for s in phones] == [0, *(s.end for s in phones[:-1])]
        assert all(s.label for s in phones) and (name == "new" or set(given) <= set(phones))
        onset = next(s.start for s in phones if s.label == "hi" and s.start > 0.5)
        assert onset == pytest.approx(change + lag, abs=0.025)

    accepted = grid._replace(tiers=grid.tiers[:1])
    (root / "new.TextGrid").write_text(format_textgrid(accepted))
    read_back = encode(read_corpus(root, holdout=0), context).origin.recordings[1].given
    ours = predictions.to_frame().query("recording == 'new'")
    assert [segment.start for segment in read_back] == pytest.approx(list(ours.start), abs=1e-6)

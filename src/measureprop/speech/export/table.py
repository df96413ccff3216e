"""The table of all phones in a corpus, which is written as segments.csv."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from measureprop.speech.export.speakers import LabelledRecording
from measureprop.speech.formats.alignments import MAX_OVERLAP_SECONDS
from measureprop.speech.formats.segment_arrays import Segments
from measureprop.utils.text import escape_name

COLUMNS = "recording speaker word phone start end duration previous next confidence source".split()  # noqa: SIM905
Columns = tuple[np.ndarray, ...]


def list_segments(labelled: LabelledRecording) -> Iterator[Columns]:
    """Yield the columns of each speaker's rows. A person's labels take precedence."""
    recording = labelled.recording
    usual_speaker = recording.speaker or recording.path.parent.name
    unnamed = "" if labelled.has_several_speakers else usual_speaker
    is_fully_labelled = recording.given and not recording.gaps
    for track in labelled.tracks:
        phones = track.given if is_fully_labelled else Segments.join([track.given, track.predicted])
        is_given = track.given.locate(phones.midpoints) >= 0
        # Rounding in a label file can leave a gap between two neighbours.
        is_adjacent = phones.starts[1:] - phones.ends[:-1] <= MAX_OVERLAP_SECONDS
        previous, following = np.full((2, len(phones)), "", object)
        previous[1:][is_adjacent] = phones.labels[:-1][is_adjacent]
        following[:-1][is_adjacent] = phones.labels[1:][is_adjacent]
        starts, ends = phones.starts.round(6), phones.ends.round(6)
        yield (
            np.full(len(phones), recording.printable_name, object),
            np.full(len(phones), escape_name(track.speaker or unnamed), object),
            np.append(track.words.labels, "")[track.words.locate(phones.midpoints)],
            phones.labels,
            starts,
            ends,
            (ends - starts).round(6),
            previous,
            following,
            phones.confidences.round(4),
            np.array(["model", "given"], object)[is_given.astype(int)],
        )


def make_table(parts: list[Columns]) -> pd.DataFrame:
    """Join what `list_segments` has yielded."""
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)), columns=COLUMNS)

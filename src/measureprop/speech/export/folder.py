"""Writing the folder of predictions, without replacing any file."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np

from measureprop.runtime.progress import track_progress
from measureprop.runtime.threads import row_blocks
from measureprop.speech.corpus.matching import to_kaldi_key
from measureprop.speech.corpus.origin import SpeechOrigin
from measureprop.speech.export.speakers import LabelledRecording
from measureprop.speech.export.table import Columns, list_segments, make_table
from measureprop.speech.export.textgrids import write_textgrid
from measureprop.speech.formats.model_tiers import SUGGESTION
from measureprop.speech.formats.segment_arrays import Segments, format_ctm
from measureprop.speech.formats.segments import Segment
from measureprop.tables.csv_writer import format_table, write_table
from measureprop.utils.checks import InputError
from measureprop.utils.text import join_names, rename_if_exists, write_text

TABLE_FILE = "segments.csv"
EXPORTED_FILE = re.compile(
    r".*\.(TextGrid|npy)|classes\.txt|phones\.ctm|posteriors\.ark|(transcripts|segments)\.csv"
)
RECORDINGS_PER_BLOCK = 64  # The table is written for 64 recordings at a time, to bound memory.
# This maps a recording's index to its phones and words, and to its frames' probabilities.
LabelRecording = Callable[[int], tuple[LabelledRecording, np.ndarray]]


def _list_relative(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file()]


def _move_into(draft: Path, folder: Path) -> None:
    """Move the draft's files into `folder`. An earlier export may hold edits, so it is renamed."""
    present = list(map(str, _list_relative(folder)))
    has_our_file = "phones.ctm" in present or present == [TABLE_FILE]
    if has_our_file and all(map(EXPORTED_FILE.fullmatch, present)):
        rename_if_exists(folder)
    if not folder.exists():
        draft.rename(folder)
        return
    names = _list_relative(draft)
    if taken := [str(name) for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {join_names(taken)}. Write to another folder.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, folder / name)


def _choose_keys(origin: SpeechOrigin) -> dict[int, str]:
    """Choose short, distinct names for the wanted recordings in a CTM or an archive."""
    names = {index: origin.recordings[index].name for index in origin.wanted}
    for shorten in (lambda name: Path(name).name, str):
        keys = {index: to_kaldi_key(shorten(name)) for index, name in names.items()}
        if len(set(keys.values())) == len(keys):
            return keys
    return {index: quote(os.fsencode(name), safe="") for index, name in names.items()}


def order_recordings(origin: SpeechOrigin) -> list[int]:
    """List the indices of the fully labelled recordings, and then those of the others.

    The others are sorted by their keys in the CTM and the archive, as Kaldi's tools require.
    """
    keys = _choose_keys(origin)
    return sorted(range(len(origin.recordings)), key=lambda index: keys.get(index, ""))


def _group_suggestions(origin: SpeechOrigin, rows: np.ndarray) -> dict[int, list[Segment]]:
    spans, by_recording = origin.describe_rows(rows), defaultdict(list)
    for number, index in enumerate(origin.store.find_recordings(origin.frames[rows]).tolist()):
        start, end = float(spans["start"][number]), float(spans["end"][number])
        by_recording[index].append(Segment(start, end, f"{SUGGESTION}{number + 1}"))
    return by_recording


def _save_posteriors(
    folder: Path, labelled: LabelledRecording, key: str, probabilities: np.ndarray
) -> None:
    if labelled.origin.posteriors == "npy":
        np.save(folder / f"{labelled.recording.name}.npy", probabilities)
    elif labelled.origin.posteriors == "ark":
        from kaldiio import save_ark  # The source has checked that it is installed.

        save_ark(str(folder / "posteriors.ark"), {key: probabilities}, append=True)


def _write_files(
    folder: Path, origin: SpeechOrigin, label: LabelRecording, suggested: np.ndarray
) -> None:
    """Write the files of each recording, and its lines of the CTM and of the table, in UTF-8."""
    keys, suggestions = _choose_keys(origin), _group_suggestions(origin, suggested)
    order = order_recordings(origin)
    blocks = row_blocks(len(order), RECORDINGS_PER_BLOCK)
    for block in track_progress(blocks, "writing labels", len(blocks)):
        parts: list[Columns] = []
        lines = []
        for index in order[block]:
            labelled, probabilities = label(index)
            parts += list_segments(labelled)
            if not len(predicted := labelled.predicted):
                continue
            recording = labelled.recording
            path = folder / f"{recording.name}.TextGrid"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_textgrid(path, labelled, Segments.from_rows(sorted(suggestions[index])))
            channel = recording.channel if isinstance(recording.channel, int) else 0
            lines.append(format_ctm(keys[index], predicted, channel))
            _save_posteriors(folder, labelled, keys[index], probabilities)
        _append(folder / TABLE_FILE, format_table(make_table(parts), header=block.start == 0))
        if keys:
            _append(folder / "phones.ctm", "".join(lines))


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def write_predictions(
    folder: Path,
    origin: SpeechOrigin,
    classes: np.ndarray,
    label: LabelRecording,
    suggested: np.ndarray,
) -> Path:
    """Write all files, and mark the `suggested` rows in the TextGrids. Returns the folder."""
    folder, encoding = folder.resolve(), origin.style.encoding
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
        draft = Path(parent, "predictions")
        draft.mkdir()
        _write_files(draft, origin, label, suggested)
        for path in (draft / TABLE_FILE, draft / "phones.ctm"):
            if path.exists() and encoding not in ("ascii", "utf-8"):
                write_text(path, path.read_text("utf-8"), encoding)
        if origin.wanted:
            names = "".join(" ".join(str(name).split()) + "\n" for name in classes)
            write_text(draft / "classes.txt", names, encoding)
        if origin.aligned:
            write_table(draft / "transcripts.csv", dict(origin.aligned.doubts_frame()), encoding)
        _move_into(draft, folder)
    return folder

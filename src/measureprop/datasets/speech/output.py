"""Writing a model's labels for recordings: TextGrids, CTM lines and posteriors."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._checks import import_extra
from measureprop._progress import tracked
from measureprop.datasets.dataset import Labelling
from measureprop.datasets.speech.frames import FrameStore
from measureprop.features.framing import STEP_SECONDS, frame_centres
from measureprop.speech.segments import ScoredSegment, ctm_lines, merge_frames, write_textgrid

SUGGESTED_SECONDS = 0.5


@dataclass
class SpeechOrigin:
    store: FrameStore
    frames: np.ndarray  # the frame of each row, ascending
    wanted: list[int]  # the recordings to label
    min_duration: float = 0.03
    posteriors: str = "npy"

    def labelled(self, index: int, labelling: Labelling) -> tuple[np.ndarray, list[ScoredSegment]]:
        """A recording's posteriors and segments. Frames that aren't rows have zeros and no segment."""
        first, stop = self.store.offsets[index : index + 2]
        rows = slice(*np.searchsorted(self.frames, [first, stop]))
        present, centres = self.frames[rows] - first, self.store.centres(index)
        posteriors = np.zeros((stop - first, len(labelling.classes)), np.float32)
        if not len(present):
            return posteriors, []
        posteriors[present] = labelling.probabilities(rows)
        segments, shortest = [], int(np.ceil(self.min_duration / STEP_SECONDS - 1e-6))
        for run in np.split(present, np.flatnonzero(np.diff(present) > 1) + 1):
            start = round(float(centres[run[0]]) - STEP_SECONDS / 2, 4) if run[0] else 0.0
            end = float(
                self.store.durations[index]
                if run[-1] == len(centres) - 1
                else centres[run[-1]] + STEP_SECONDS / 2
            )
            segments += merge_frames(
                posteriors[run], labelling.classes, centres[run], (start, end), shortest
            )
        return posteriors, segments

    def write_predictions(self, folder: Path, labelling: Labelling) -> Path | None:
        if not self.wanted:
            return None
        folder = folder / "predictions"
        folder.mkdir(exist_ok=True)
        (folder / "classes.txt").write_text(
            "".join(f"{name}\n" for name in labelling.classes), "utf-8"
        )
        names = [Path(self.store.recordings[index].name) for index in self.wanted]
        stems_suffice = len({name.name for name in names}) == len(names)
        with (folder / "phones.ctm").open("w", encoding="utf-8") as ctm:
            for index, name in tracked(
                zip(self.wanted, names, strict=True), "writing labels", len(names)
            ):
                posteriors, segments = self.labelled(index, labelling)
                if not segments:
                    continue
                key = "_".join((name.name if stems_suffice else "_".join(name.parts)).split())
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_textgrid(folder / f"{name}.TextGrid", segments)
                ctm.write(ctm_lines(key, segments))
                if self.posteriors == "npy":
                    np.save(folder / f"{name}.npy", posteriors)
                elif self.posteriors == "ark":
                    kaldiio = import_extra(
                        "kaldiio", extra="kaldi", purpose="dataset.posteriors=ark"
                    )
                    kaldiio.save_ark(str(folder / "posteriors.ark"), {key: posteriors}, append=True)
        return folder

    def describe_rows(self, rows: np.ndarray) -> dict[str, Any]:
        frames = self.frames[rows]
        index = np.searchsorted(self.store.offsets, frames, side="right") - 1
        within = frames - self.store.offsets[index]
        centres = frame_centres(int(within.max(initial=0)) + 1, self.store.features.sample_rate)[
            within
        ]
        return {
            "recording": [self.store.recordings[i].name for i in index],
            "start": np.maximum(centres - SUGGESTED_SECONDS / 2, 0).round(3),
            "end": np.minimum(centres + SUGGESTED_SECONDS / 2, self.store.durations[index]).round(
                3
            ),
        }

"""What a run has found and written so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from measureprop._progress import stage
from measureprop.app import plots
from measureprop.datasets.dataset import Dataset
from measureprop.propagation import Progress


@dataclass
class Report:
    """`findings` are further parts of result.json; `files` go to MLflow too."""

    folder: Path
    dataset: Dataset
    with_pictures: bool
    metrics: dict[str, float] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)
    curve: list[Progress] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        labels = {"count": 0, "missed_classes": []}
        self.findings = {"graph": None, "chosen": {}, "grid": [], "labels": labels, "notes": []}

    def picture(self, name: str, title: str, draw: Callable[[], Figure]) -> None:
        if not self.with_pictures:
            return
        with stage("plots"):
            path = self.folder / f"{name}.png"
            plots.save(draw(), path, f"{title}, {self.dataset.title}", self.dataset.caveat)
        self.files.append(path)

"""The options of `Labeller.fit`, such as how many of the labels the method is given."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from measureprop.core.dataset import POOL, UNLABELED, Dataset, draw_labelled, given_labels
from measureprop.utils.checks import InputError, check_choice, check_number, setting


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keyword arguments of `Labeller.fit`, for experiments. The defaults suit labelling.

    Parameters
    ----------
    fraction : float
        The share of the labels that the scored fit is given, apart from those that are held out.
    labels_per_class : int, optional
        The number of labels to draw for each class, in place of `fraction`.
    draw : {"rows", "utterances"}
        Whether `fraction` draws single rows, or whole recordings or groups.
    supervised_baseline : bool
        Whether to score a quick supervised model on the same labels.
    cross_validate : bool
        Whether to report `cv_accuracy` for data that has no dev rows.
    refit : bool
        Whether to fit again on all labels after scoring, if the data has rows to label.
    for_new_rows : bool
        Whether to calibrate the confidences of new rows too. They need a calibration of their own.
    output_dir : Path, optional
        Where the predictions and the model will go, so that its free space is checked up front.
    """

    fraction: float = 1.0
    labels_per_class: int | None = None
    draw: str = "rows"
    supervised_baseline: bool = True
    cross_validate: bool = False
    refit: bool = True
    for_new_rows: bool = True
    output_dir: Path | None = None

    def __post_init__(self) -> None:
        check_number("fraction", self.fraction, above=0, at_most=1)
        per_class = self.labels_per_class
        check_number("labels_per_class", per_class, at_least=1, whole=True, optional=True)
        check_choice("draw", self.draw, ("rows", "utterances"))
        if self.draw == "utterances" and self.labels_per_class:
            draw = setting("draw", "utterances")
            raise InputError(f"{draw} goes with fraction, not with labels_per_class.")

    def labels_the_rest(self, dataset: Dataset) -> bool:
        """Return whether the run ends with predictions from all labels, and not only a score."""
        return self.refit and dataset.origin.exports

    def needs_refit(self, dataset: Dataset, y: np.ndarray) -> bool:
        """Return whether a fit on `y` must be followed by a final fit on more labels."""
        return self.labels_the_rest(dataset) and self.max_labels(dataset) > int(np.sum(y >= 0))

    def max_labels(self, dataset: Dataset) -> int:
        """Return the largest number of labels that any fit will be given."""
        if self.labels_the_rest(dataset):
            return int(np.sum(dataset.split != UNLABELED))
        if self.labels_per_class:
            return self.labels_per_class * len(dataset.classes)
        return int(self.fraction * np.sum(dataset.split == POOL))

    def draw_labels(self, dataset: Dataset, seed: int) -> np.ndarray:
        """Draw the labels of the scored fit. Returns each row's class code, or -1."""
        rows = draw_labelled(
            dataset,
            fraction=self.fraction,
            labels_per_class=self.labels_per_class,
            seed=seed,
            whole_groups=self.draw == "utterances",
        )
        return given_labels(dataset, rows)

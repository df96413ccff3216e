"""The options of `Labeller.fit`, such as how many of the labels the method is given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from measureprop.core.dataset import POOL, UNLABELED, Dataset, draw_labelled, given_labels
from measureprop.utils.checks import InputError, check_choice, check_number, setting
from measureprop.workflow.draws import add_label_noise, check_draw, read_draws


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
    draws : str or Path, optional
        A file that lists the rows to draw for each seed, in place of a random draw.
    label_noise : float
        The share of the drawn labels that are changed to another class, for the scored fit only.
    supervised_baseline : bool
        Whether to score a quick supervised model on the same labels.
    cross_validate : bool
        Whether to report `cv_accuracy` for data that has no dev rows.
    one_test_set : bool
        Whether to score on one held-out set, even where few labels would be cross-validated.
    score_method : bool
        Whether to fit and score the method even if transcripts cover all that is to be labelled.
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
    draws: str | Path | None = None
    label_noise: float = 0.0
    supervised_baseline: bool = True
    cross_validate: bool = False
    one_test_set: bool = False
    score_method: bool = False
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
        check_number("label_noise", self.label_noise, at_least=0, at_most=1)

    @cached_property
    def _rows_by_seed(self) -> dict[int, np.ndarray]:
        return read_draws(self.draws) if self.draws else {}

    def get_listed_rows(self, seed: int) -> np.ndarray:
        """Return the rows that the file `draws` lists for this seed."""
        if seed not in (seeds := self._rows_by_seed):
            raise InputError(
                f"{self.draws} has no draw for seed {seed}. It has {len(seeds)}, for seeds "
                f"from {min(seeds)} to {max(seeds)}."
            )
        return seeds[seed]

    @property
    def gives_all_labels(self) -> bool:
        """Whether the scored fit gets every label that is not held out, and gets it unchanged."""
        return self.fraction == 1 and not (self.labels_per_class or self.draws or self.label_noise)

    def labels_the_rest(self, dataset: Dataset) -> bool:
        """Return whether the run ends with predictions from all labels, and not only a score."""
        return self.refit and dataset.origin.exports

    def needs_refit(self, dataset: Dataset, y: np.ndarray) -> bool:
        """Return whether a fit on `y` must be followed by a final fit on all true labels."""
        return self.labels_the_rest(dataset) and (
            self.label_noise > 0 or self.max_labels(dataset) > int(np.sum(y >= 0))
        )

    def max_labels(self, dataset: Dataset) -> int:
        """Return the largest number of labels that any fit will be given."""
        if self.labels_the_rest(dataset):
            return int(np.sum(dataset.split != UNLABELED))
        if self.draws:
            return max(map(len, self._rows_by_seed.values()))
        if self.labels_per_class:
            return self.labels_per_class * len(dataset.classes)
        return int(self.fraction * np.sum(dataset.split == POOL))

    def draw_labels(self, dataset: Dataset, seed: int) -> np.ndarray:
        """Draw the labels of the scored fit. Returns each row's class code, or -1."""
        if self.draws:
            rows = self.get_listed_rows(seed)
            name = f"The draw of seed {seed} in {self.draws}"
            check_draw(dataset, rows, self.labels_per_class, name)
        else:
            rows = draw_labelled(
                dataset,
                fraction=self.fraction,
                labels_per_class=self.labels_per_class,
                seed=seed,
                whole_groups=self.draw == "utterances",
            )
        y = given_labels(dataset, rows)
        if self.label_noise:
            y = add_label_noise(y, self.label_noise, len(dataset.classes), seed)
        if len(np.unique(y[rows])) < 2:
            raise InputError(f"The {len(rows)} labels of seed {seed} are all of one class.")
        return y

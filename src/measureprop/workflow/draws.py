"""Label draws that come from a file, and noise in the drawn labels."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED, Dataset
from measureprop.utils.checks import InputError

FORMATS = (
    "an npz file with an array of row numbers named seed_N for each seed, or a text file with a "
    "line of row numbers for each seed"
)
NOISE_STREAM = 1  # This second seed makes the noise independent of the label draw.


def read_draws(path: str | Path) -> dict[int, np.ndarray]:
    """Return the row numbers for each seed. The first line of a text file is that of seed 0."""
    file = Path(path).expanduser()
    try:
        if zipfile.is_zipfile(file):
            with np.load(file, allow_pickle=False) as stored:
                names = (name for name in stored.files if re.fullmatch(r"seed_[0-9]+", name))
                draws = {
                    int(name.removeprefix("seed_")): np.asarray(stored[name]) for name in names
                }
        else:
            lines = re.sub(r"[,;]", " ", file.read_text("utf-8-sig")).rstrip().splitlines()
            # The numbers are parsed as floats, since np.savetxt writes 5 as 5.0e+00.
            draws = {seed: np.array(line.split(), float) for seed, line in enumerate(lines)}
    except (OSError, ValueError, OverflowError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Can't read the draws in {path}: {error}. Expected {FORMATS}.") from None
    if not draws:
        raise InputError(f"{path} holds no draws. Expected {FORMATS}.")
    for seed, rows in draws.items():
        is_list = rows.ndim == 1 and len(rows) and rows.dtype.kind in "iuf"
        if not (is_list and (np.abs(rows) < 2**53).all() and (rows == rows.round()).all()):
            raise InputError(f"The draw of seed {seed} in {path} is not a list of row numbers.")
    return {seed: np.sort(rows).astype(np.int64) for seed, rows in draws.items()}


def check_draw(dataset: Dataset, rows: np.ndarray, labels_per_class: int | None, name: str) -> None:
    """Raise unless these sorted rows may be training labels. `name` starts each message."""

    def refuse(is_wrong: np.ndarray, reason: str) -> None:
        if is_wrong.any():
            raise InputError(f"{name} has row {rows[is_wrong][0]}, which {reason}.")

    last = len(dataset.labels) - 1
    refuse((rows < 0) | (rows > last), f"is not among the rows 0 to {last} of {dataset.title}")
    refuse(np.append(False, rows[1:] == rows[:-1]), "is listed twice")
    roles, labels = dataset.split[rows], dataset.labels[rows]
    refuse(roles == DEV, "is a dev row")
    refuse(roles == TEST, "is a test row")
    refuse((roles == UNLABELED) | (labels < 0), "has no label")
    refuse((roles == SPARE) & dataset.is_speech, "is in a duplicate of another recording")
    if labels_per_class:  # Otherwise a sweep over it would show one draw under several budgets.
        counts = np.bincount(labels, minlength=len(dataset.classes))
        in_pool = np.bincount(dataset.labels[dataset.split == POOL], minlength=len(counts))
        if (counts > labels_per_class).any() or (counts < in_pool.clip(max=labels_per_class)).any():
            raise InputError(
                f"{name} has {counts.min()} to {counts.max()} labels in each class, but "
                f"labels_per_class is {labels_per_class}."
            )


def add_label_noise(y: np.ndarray, share: float, n_classes: int, seed: int) -> np.ndarray:
    """Change this share of the labels in `y`, each to one of the other classes at random.

    For one seed and draw, a larger share includes all the changes of a smaller one.
    """
    rng = np.random.default_rng([seed, NOISE_STREAM])
    rows = rng.permutation(np.flatnonzero(y >= 0))
    shifts = rng.integers(1, n_classes, len(rows))
    count, noisy = round(share * len(rows)), y.copy()
    noisy[rows[:count]] = (y[rows[:count]] + shifts[:count]) % n_classes
    return noisy

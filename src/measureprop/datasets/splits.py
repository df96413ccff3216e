"""What each row is for."""

from __future__ import annotations

import logging

import numpy as np

POOL = 0  # its label may be given to the method
DEV = 1  # its label chooses among settings
TEST = 2  # its label scores the result
UNLABELED = 3
LEAST_HELD_OUT = 5
logger = logging.getLogger(__name__)


def split_with_holdout(labels: np.ndarray, holdout: float, seed: int) -> np.ndarray:
    """Holds out the same share of each class, and never a class's last label."""
    split = np.where(labels < 0, np.int8(UNLABELED), np.int8(POOL))
    shuffled = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(labels >= 0))
    classes = labels[shuffled]
    held = [shuffled[:0]]
    for label in np.unique(classes):
        members = shuffled[classes == label]
        held.append(members[: min(round(holdout * len(members)), len(members) - 1)])
    held_out = np.concatenate(held)
    if len(held_out) >= LEAST_HELD_OUT:
        split[held_out] = TEST
    elif holdout and len(shuffled):
        logger.warning(
            "%d labels are too few to hold some out, so no accuracy is reported.", len(shuffled)
        )
    return split

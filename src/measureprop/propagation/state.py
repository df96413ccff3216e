"""The state of an iterative solver, and the names under which checkpoints store it."""

from typing import Any, ClassVar, NamedTuple

import numpy as np


class Outcome(NamedTuple):
    """The result of one iteration."""

    met_tol: bool
    objective: float | None = None
    gap: float | None = None
    has_stalled: bool = False  # Only rounding errors keep the iteration from meeting the tolerance.


class Checkpointed:
    """An object whose scalar attributes are saved in checkpoints."""

    # Maps each key of the checkpoint format to an attribute. The keys must never change.
    CHECKPOINT_KEYS: ClassVar[dict[str, str]] = {}

    @property
    def scalars(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for key, name in self.CHECKPOINT_KEYS.items()}
        return {key: v.scalars if isinstance(v, Checkpointed) else v for key, v in values.items()}

    @scalars.setter
    def scalars(self, saved: dict[str, Any]) -> None:
        for key, name in self.CHECKPOINT_KEYS.items():
            if isinstance(part := getattr(self, name), Checkpointed):
                part.scalars = saved[key]
            else:
                setattr(self, name, saved[key])


class Iteration(Checkpointed):
    """An iterative solver. The keys of `arrays` belong to the checkpoint format as well."""

    arrays: dict[str, np.ndarray]  # The first array is the iterate.

    @property
    def iterate(self) -> np.ndarray:
        return next(iter(self.arrays.values()))

    def advance(self) -> Outcome:
        raise NotImplementedError

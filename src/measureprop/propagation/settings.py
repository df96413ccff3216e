"""The solvers' settings. Their fields are part of a checkpoint's key."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from measureprop.utils.checks import InputError, check_choice, check_flag, check_number

STORAGE_TYPES = ("float32", "float64", "int16")
# Rounding to int16 changes rows by nearly this much, so `tol` is at least this.
MIN_INT16_TOL = 5e-4
DEFAULT_TOL = 1e-5


def _check_dtype(dtype: DTypeLike | None) -> str:
    try:
        name = np.dtype(np.float32 if dtype is None else dtype).name
    except TypeError:
        name = ""
    if name not in STORAGE_TYPES:
        raise InputError(f"dtype must be one of {', '.join(STORAGE_TYPES)}; got {dtype!r}.")
    return name


@dataclass(frozen=True, kw_only=True)
class SolverSettings:
    """When a solve ends, and in what precision it runs."""

    tol: float
    max_iter: int
    dtype: str
    mean_tol: float = 0.0  # It is not in a checkpoint's key, as a solve can resume with any value.

    def __post_init__(self) -> None:
        check_number("tol", self.tol, at_least=0)
        check_number("mean_tol", self.mean_tol, at_least=0)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Pick the settings from an estimator's parameters, or from a function's arguments."""
        own = {part.name: parameters[part.name] for part in fields(cls) if part.name in parameters}
        own["dtype"] = _check_dtype(own["dtype"])
        return cls(**own)

    @property
    def node_tol(self) -> float:
        """`tol`, raised to what the storage type can meet."""
        return max(float(self.tol), MIN_INT16_TOL if self.dtype == "int16" else 0.0)

    @property
    def is_accelerated(self) -> bool:
        """False for the paper's plain iterations, whose steps are small even far from the end."""
        return True

    @property
    def n_arrays(self) -> int:
        """The number of arrays of nodes x classes that the solver keeps."""
        raise NotImplementedError

    def in_float64(self) -> Self:
        return replace(self, dtype="float64")


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(SolverSettings):
    """The settings of `measure_propagation`."""

    mu: float
    nu: float
    alpha: float
    momentum: bool
    stop: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("mu", self.mu, above=0)
        check_number("nu", self.nu, at_least=0)
        check_number("alpha", self.alpha, at_least=0)
        check_flag("momentum", self.momentum)
        check_choice("stop", self.stop, ("nodes", "gap"))
        if self.stop == "gap" and self.dtype != "float64":
            raise InputError(
                "stop='gap' needs dtype='float64': in lower precision the gap is rounding noise."
            )

    @property
    def is_accelerated(self) -> bool:
        return self.momentum

    @property
    def n_arrays(self) -> int:
        return 3 if self.momentum else 2


@dataclass(frozen=True, kw_only=True)
class SquaredLossSettings(SolverSettings):
    """The settings of `squared_loss`."""

    mu: float
    nu: float
    solver: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("mu", self.mu, above=0)
        check_number("nu", self.nu, at_least=0)
        check_choice("solver", self.solver, ("cg", "jacobi"))
        if self.solver == "cg" and self.dtype == "int16":
            raise InputError(
                "Conjugate gradients need more than 16 bits: use solver='jacobi' or float32."
            )

    @property
    def is_accelerated(self) -> bool:
        return self.solver == "cg"

    @property
    def n_arrays(self) -> int:
        return 4 if self.solver == "cg" else 2


@dataclass(frozen=True, kw_only=True)
class PoissonSettings(SolverSettings):
    """The settings of Poisson learning, which has no weights to set."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("dtype", self.dtype, ("float32", "float64"))

    @property
    def n_arrays(self) -> int:
        return 4

"""The small sets that come with scikit-learn."""

from __future__ import annotations

from dataclasses import dataclass

from sklearn.datasets import load_breast_cancer, load_digits, make_moons

from measureprop._checks import check_number
from measureprop.datasets.dataset import Context, Dataset, fully_labelled


@dataclass(frozen=True)
class Digits:
    """`dataset=digits`."""

    def load(self, context: Context) -> Dataset:
        X, y = load_digits(return_X_y=True)
        return fully_labelled(X, y, "UCI handwritten digits", context)


@dataclass(frozen=True)
class BreastCancer:
    """`dataset=breast_cancer`."""

    def load(self, context: Context) -> Dataset:
        X, y = load_breast_cancer(return_X_y=True)
        return fully_labelled(X, y, "Wisconsin breast cancer", context)


@dataclass(frozen=True)
class Moons:
    """`dataset=moons`."""

    n_samples: int = 500
    noise: float = 0.05

    def __post_init__(self) -> None:
        check_number("n_samples", self.n_samples, at_least=4, whole=True)
        check_number("noise", self.noise, at_least=0)

    def load(self, context: Context) -> Dataset:
        X, y = make_moons(self.n_samples, noise=self.noise, random_state=0)
        return fully_labelled(X, y, "Two moons (generated)", context)

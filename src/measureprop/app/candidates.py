"""The settings of `method=auto`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from measureprop._checks import InputError
from measureprop.app.components import Node, validated
from measureprop.app.method import Method


class _Keys(BaseModel):
    """conf/method/auto.yaml explains each."""

    model_config = ConfigDict(extra="forbid")
    name: str
    supervised: None = None
    class_weight: Literal["balanced"] | None
    few_labels: str
    candidates: dict[str, Node | None]


@dataclass(frozen=True)
class Candidates:
    """`few_labels` is the one to take where none can be tried."""

    methods: list[Method]
    few_labels: Method
    balanced: bool  # every class counts the same, however rare

    @classmethod
    def of(cls, node: Node, seed: int) -> Self:
        keys = validated(_Keys, node, "method.")
        methods = {
            name: Method(candidate | {"name": name}, seed)
            for name, candidate in keys.candidates.items()
            if candidate is not None
        }
        if keys.few_labels not in methods:
            raise InputError(
                f"method.few_labels must be one of the candidates ({', '.join(methods)}); "
                f"got {keys.few_labels!r}."
            )
        for name, method in methods.items():
            try:
                method.check()
            except InputError as error:
                raise InputError(f"method.candidates.{name}: {error}") from None
        return cls(list(methods.values()), methods[keys.few_labels], bool(keys.class_weight))

    def stand_in(self, name: str) -> Method:
        """What a run is planned for, before it has chosen. It takes the graph if any does."""
        method = next(
            (m for m in (self.few_labels, *self.methods) if m.takes_graph), self.few_labels
        )
        return Method(method.node | {"name": name}, method.seed)

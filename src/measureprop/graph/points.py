"""The first step of a graph: the distinct points among the rows, and their coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from measureprop._rows import Rows, some_rows
from measureprop._storage import Entry, Writer
from measureprop.graph.copies import Copies, find_copies
from measureprop.graph.csr import inverse
from measureprop.graph.space import Space


def write_points(rows: Rows, metric: str, covariance: str, writer: Writer) -> None:
    """What `Points.from_entry` reads."""
    copies = find_copies(rows, by_direction=metric == "cosine" and covariance == "none")
    distinct = some_rows(rows, copies.first)
    space = Space.fit(distinct, metric, covariance)
    has_direction = space.has_direction(distinct)
    order = np.argsort(~has_direction, kind="stable")
    arrays = {"origin": space.origin, "transform": space.transform}
    writer.save(**{name: array for name, array in arrays.items() if array is not None})
    writer.save(first=copies.first[order], of_row=inverse(order)[copies.of_row])
    writer.info.update(
        unit_length=space.unit_length,
        sparse=space.sparse,
        n_searched=max(int(has_direction.sum()), 1),
        duplicates=copies.n_repeated,
        zero_rows=int(np.sum(~has_direction[copies.of_row])),
    )


@dataclass(frozen=True, kw_only=True)
class Points:
    """Points without a direction come last, and are left out of the search."""

    space: Space
    copies: Copies
    searched: np.ndarray  # the first rows of the others
    notes: dict[str, float]

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        arrays, info = entry.arrays, entry.info
        space = Space(
            origin=arrays.get("origin"),
            transform=arrays.get("transform"),
            unit_length=info["unit_length"],
            sparse=info["sparse"],
        )
        return cls(
            space=space,
            copies=Copies(arrays["first"], arrays["of_row"]),
            searched=arrays["first"][: info["n_searched"]],
            notes={"duplicates": info["duplicates"], "zero_rows": info["zero_rows"]},
        )

"""The first step of a graph: the distinct points among the rows, and their coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from measureprop._rows import Rows, some_rows
from measureprop._storage import Entry, Writer
from measureprop.graph.copies import Copies, find_copies
from measureprop.graph.csr import inverse
from measureprop.graph.near_copies import copy_radius, first_of_groups
from measureprop.graph.search.exact import Neighbors
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space


def write_points(
    rows: Rows,
    settings: GraphSettings,
    column_scales: np.ndarray | None,
    n_threads: int,
    writer: Writer,
) -> None:
    """What `Points.from_entry` reads."""
    copies = find_copies(
        rows,
        by_direction=settings.metric == "cosine" and settings.covariance == "none",
        columns=None if column_scales is None else np.flatnonzero(column_scales),
    )
    distinct = some_rows(rows, copies.first)
    space = Space.fit(distinct, settings.metric, settings.covariance, column_scales)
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
        copy_radius=copy_radius(some_rows(rows, copies.first[has_direction]), space, n_threads),
    )


@dataclass(frozen=True, kw_only=True)
class Points:
    """Points without a direction come last, and are left out of the search."""

    space: Space
    copies: Copies
    searched: np.ndarray  # the first rows of the others
    notes: dict[str, float]
    copy_radius: float  # within which points are still to be merged; 0 if none are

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
            copy_radius=info["copy_radius"],
        )

    def merged(self, neighbors: Neighbors) -> Points:
        """With each group of near copies as one point. `neighbors` are of the searched points."""
        first = np.arange(len(self.copies.first))
        first[: len(self.searched)] = first_of_groups(neighbors, self.copy_radius)
        groups = Copies.by_first(first)
        copies = Copies(self.copies.first[groups.first], groups.of_row[self.copies.of_row])
        return Points(
            space=self.space,
            copies=copies,
            searched=copies.first[groups.first < len(self.searched)],
            notes=self.notes | {"duplicates": copies.n_repeated},
            copy_radius=0.0,
        )

"""A workspace whose rows are divided among MPI ranks."""

from __future__ import annotations

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from measureprop._storage import mapped_zeros
from measureprop._threads import row_blocks
from measureprop.graph.csr import Csr
from measureprop.propagation.driver import Workspace


@dataclass(kw_only=True)
class MpiWorkspace(Workspace):
    """Each rank updates one stretch of the ordered graph, and keeps copies of the rows that border on it.

    `common` is a folder that all ranks see; the finished rows are put together there.
    """

    comm: Any
    common: Path
    bytes_sent: int = 0

    def take_part(self, edges: Csr) -> Csr:
        self.own = self._stretch(edges, self.comm.rank)
        first, last = edges.indptr[self.own.start], edges.indptr[self.own.stop]
        indices = np.array(edges.indices[first:last])
        foreign = (indices < self.own.start) | (indices >= self.own.stop)
        border, slots = np.unique(indices[foreign], return_inverse=True)
        indices -= self.own.start
        indices[foreign] = self.n_own + slots
        self.n_held, self._n_nodes = self.n_own + len(border), edges.n_rows

        starts = self.from_all(self.own.start)
        wanted = np.split(border, np.searchsorted(border, starts[1:]))
        asked = self.comm.alltoall(wanted)
        self._outgoing = np.concatenate(asked) - self.own.start
        self._buffer: np.ndarray = np.empty(0)
        self._sent_counts, self._received_counts = ([len(rows) for rows in asked], [len(rows) for rows in wanted])
        return Csr.of(edges.indptr[self.own.start : self.own.stop + 1] - first, indices, edges.data[first:last])

    def _stretch(self, edges: Csr, rank: int) -> slice:
        """Equal work, where a row costs about as much as ten edges."""
        places = np.unique(np.linspace(0, edges.n_rows, 100_001).astype(np.int64))
        work = edges.indptr[places] + 10 * places
        start, stop = places[np.searchsorted(work, [work[-1] * k // self.comm.size for k in (rank, rank + 1)])]
        return slice(int(start), int(stop))

    def exchange(self, rows: np.ndarray) -> None:
        from mpi4py import MPI

        row = MPI.BYTE.Create_contiguous(rows.shape[1] * rows.shape[2] * rows.itemsize).Commit()
        if self._buffer.shape[1:] != rows.shape[1:] or self._buffer.dtype != rows.dtype:
            self._buffer = np.empty((len(self._outgoing), *rows.shape[1:]), rows.dtype)
        outgoing = rows.take(self._outgoing, axis=0, out=self._buffer, mode="clip")  # "raise" would copy twice
        self.comm.Alltoallv([outgoing, self._sent_counts, row], [rows[self.n_own :], self._received_counts, row])
        row.Free()
        self.bytes_sent += outgoing.nbytes

    def from_all(self, value: Any) -> list[Any]:
        return self.comm.allgather(value)

    def assemble(self, rows: np.ndarray) -> np.ndarray:
        path = self.common / f"{self.comm.bcast(uuid.uuid4().hex)}.npy"
        shape = (self._n_nodes, *rows.shape[1:])
        if self.comm.rank == 0:
            self.common.mkdir(parents=True, exist_ok=True)
            mapped_zeros(path, shape, rows.dtype)
        self.comm.barrier()
        # Written, not mapped: on a network disk, ranks that share a page would overwrite one another.
        with path.open("r+b") as file:
            file.seek(-(self._n_nodes - self.own.start) * shape[1] * shape[2] * rows.itemsize, os.SEEK_END)
            for block in row_blocks(self.n_own, 1 << 20):
                file.write(rows[block].data)
            file.flush()
            os.fsync(file.fileno())
        self.comm.barrier()
        return np.asarray(np.load(path, mmap_mode="c"))

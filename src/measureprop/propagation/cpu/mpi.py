"""A workspace whose rows are divided among MPI ranks."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from measureprop.graph.csr import Csr
from measureprop.graph.partition import split_by_work
from measureprop.propagation.cpu.halo import copy_rows, find_edge_range, renumber_locally
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.runtime.storage import map_array, mapped_zeros, remove_temporary
from measureprop.runtime.threads import row_blocks

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

MESSAGE_BYTES = 1 << 24  # This bounds the send buffer. Smaller messages are slower.
Value = TypeVar("Value")


@dataclass(kw_only=True)
class MpiWorkspace(Workspace):
    """Each rank updates one part of the ordered graph, and keeps copies of the rows of its halo.

    `common` is a folder that all ranks can access. The finished rows are assembled there.
    """

    comm: Intracomm
    common: Path

    def find_own_nodes(self, edges: Csr) -> slice:
        return split_by_work(edges, self.comm.size)[self.comm.rank]

    def _extract_own_edges(self, edges: Csr) -> Csr:
        span = find_edge_range(edges, self.own)
        targets = self.allocate((span.stop - span.start,), np.int32)
        halo = renumber_locally(
            edges, self.own, first_own=0, first_copy=self.n_own, renumbered=targets
        )
        self.n_stored += len(halo)
        self._buffer = np.empty(MESSAGE_BYTES, np.uint8)
        cuts = np.searchsorted(halo, self.allgather(self.own.start)[1:])
        self._incoming = self.n_own + np.array([0, *cuts, len(halo)])  # each rank's first copy
        requested = self.comm.alltoall(np.split(halo, cuts))
        self._outgoing = [nodes - self.own.start for nodes in requested]
        indptr = edges.indptr[self.own.start : self.own.stop + 1] - span.start
        return Csr.from_arrays(indptr, targets, edges.data[span])

    def exchange_halo(self, rows: np.ndarray) -> None:
        from mpi4py import MPI

        length = MESSAGE_BYTES // (rows.shape[1] * rows.shape[2] * rows.itemsize)
        buffer: np.ndarray = np.ndarray((length, *rows.shape[1:]), rows.dtype, self._buffer)
        for shift in range(1, self.comm.size):
            target = (self.comm.rank + shift) % self.comm.size
            source = (self.comm.rank - shift) % self.comm.size
            outgoing = self._outgoing[target]
            copies = rows[self._incoming[source] : self._incoming[source + 1]]
            for start in range(0, max(len(outgoing), len(copies)), length):
                sent = outgoing[start : start + length]
                received = copies[start : start + length]
                message = copy_rows(rows, sent, buffer[: len(sent)])
                self.comm.Sendrecv(
                    [message, MPI.BYTE],
                    target if len(sent) else MPI.PROC_NULL,
                    recvbuf=[received, MPI.BYTE],
                    source=source if len(received) else MPI.PROC_NULL,
                )
                self.bytes_sent += message.nbytes
        super().exchange_halo(rows)

    def allgather(self, value: Value) -> list[Value]:
        return self.comm.allgather(value)

    def compute_on_root(self, compute: Callable[[], Value]) -> Value:
        return self.comm.bcast(compute() if self.comm.rank == 0 else None)

    def assemble(self, own_rows: np.ndarray) -> np.ndarray:
        name = self.comm.bcast(uuid.uuid4().hex)
        counts = self.allgather(len(own_rows))
        # Each rank opens the file under a name of its own, and removes that once it has mapped it.
        # A network disk keeps a removed file only for the machine that removed it.
        paths = [self.common / f"{name}.{rank}.npy" for rank in range(self.comm.size)]
        if self.comm.rank == 0:
            self.common.mkdir(parents=True, exist_ok=True)
            mapped_zeros(paths[0], (sum(counts), *own_rows.shape[1:]), own_rows.dtype)
            for path in paths[1:]:
                path.hardlink_to(paths[0])
        self.comm.barrier()
        path = paths[self.comm.rank]
        # On a network disk, ranks that wrote to one mapped page would overwrite one another.
        with path.open("r+b") as file:
            row_bytes = int(np.prod(own_rows.shape[1:])) * own_rows.itemsize
            file.seek(-sum(counts[self.comm.rank :]) * row_bytes, os.SEEK_END)
            for block in row_blocks(len(own_rows), 1 << 20):
                file.write(own_rows[block].data)
            file.flush()
            os.fsync(file.fileno())
        self.comm.barrier()
        rows = map_array(path, "c")
        remove_temporary(path)
        return rows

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
from measureprop.graph.partition import stretches
from measureprop.propagation.cpu.borders import copy_rows, edge_range, localise
from measureprop.propagation.cpu.workspace import Workspace

MESSAGE_BYTES = 1 << 24  # bounds the buffer; smaller messages are slower


@dataclass(kw_only=True)
class MpiWorkspace(Workspace):
    """Each rank updates one stretch of the ordered graph, and keeps copies of the rows that border on it.

    `common` is a folder that all ranks see; the finished rows are put together there.
    """

    comm: Any
    common: Path
    bytes_sent: int = 0

    def own_nodes(self, edges: Csr) -> slice:
        return stretches(edges, self.comm.size)[self.comm.rank]

    def _own_edges(self, edges: Csr) -> Csr:
        span = edge_range(edges, self.own)
        targets = self.allocate((span.stop - span.start,), np.int32)
        border = localise(edges, self.own, 0, self.n_own, targets)
        self.n_held += len(border)
        self._buffer = np.empty(MESSAGE_BYTES, np.uint8)
        cuts = np.searchsorted(border, self.from_all(self.own.start)[1:])
        self._incoming = self.n_own + np.array(
            [0, *cuts, len(border)]
        )  # where each rank's rows are kept
        self._outgoing = [
            asked - self.own.start for asked in self.comm.alltoall(np.split(border, cuts))
        ]
        return Csr.of(
            edges.indptr[self.own.start : self.own.stop + 1] - span.start, targets, edges.data[span]
        )

    def exchange(self, rows: np.ndarray) -> None:
        from mpi4py import MPI

        length = MESSAGE_BYTES // (rows.shape[1] * rows.shape[2] * rows.itemsize)
        buffer = np.ndarray((length, *rows.shape[1:]), rows.dtype, self._buffer)
        rank, size = self.comm.rank, self.comm.size
        for shift in range(1, size):
            target, source = (rank + shift) % size, (rank - shift) % size
            outgoing, copies = (
                self._outgoing[target],
                rows[slice(*self._incoming[source : source + 2])],
            )
            for start in range(0, max(len(outgoing), len(copies)), length):
                sent, received = outgoing[start : start + length], copies[start : start + length]
                message = copy_rows(rows, sent, buffer[: len(sent)])
                self.comm.Sendrecv(
                    [message, MPI.BYTE],
                    target if len(sent) else MPI.PROC_NULL,
                    recvbuf=[received, MPI.BYTE],
                    source=source if len(received) else MPI.PROC_NULL,
                )
                self.bytes_sent += message.nbytes
        super().exchange(rows)

    def from_all(self, value: Any) -> list[Any]:
        return self.comm.allgather(value)

    def assemble(self, own_rows: np.ndarray) -> np.ndarray:
        path, counts = (
            self.common / f"{self.comm.bcast(uuid.uuid4().hex)}.npy",
            self.from_all(len(own_rows)),
        )
        if self.comm.rank == 0:
            self.common.mkdir(parents=True, exist_ok=True)
            mapped_zeros(path, (sum(counts), *own_rows.shape[1:]), own_rows.dtype)
        self.comm.barrier()
        # Written, not mapped: on a network disk, ranks that share a page would overwrite one another.
        with path.open("r+b") as file:
            row_bytes = int(np.prod(own_rows.shape[1:])) * own_rows.itemsize
            file.seek(-sum(counts[self.comm.rank :]) * row_bytes, os.SEEK_END)
            for block in row_blocks(len(own_rows), 1 << 20):
                file.write(own_rows[block].data)
            file.flush()
            os.fsync(file.fileno())
        self.comm.barrier()
        return np.asarray(np.load(path, mmap_mode="c"))

"""The MPI ranks that share a run, if it was started by mpiexec or srun."""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from measureprop.utils.checks import InputError, import_extra

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def _is_under_mpi_launcher() -> bool:
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    if "PMIX_RANK" in os.environ:
        names.append("SLURM_STEP_NUM_TASKS")
    return any(os.environ.get(name, "1") != "1" for name in names)


@dataclass(frozen=True)
class Cluster:
    """This process's rank among the others. The default is a single process."""

    comm: Intracomm | None = None
    rank: int = 0
    size: int = 1
    # the number of ranks that share this rank's cores, itself included
    ranks_sharing_cores: int = 1

    @staticmethod
    @cache
    def join() -> Cluster:
        """Return this process's cluster. mpi4py is imported only under a launcher."""
        if not _is_under_mpi_launcher():
            return Cluster()
        mpi = import_extra("mpi4py.MPI", extra="mpi", purpose="Running on several ranks")
        world = mpi.COMM_WORLD
        if world.size == 1:
            raise InputError(
                "Several ranks were started, but mpi4py sees one: "
                "it was built for another MPI than the launcher."
            )
        host = world.Split_type(mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        n_sharing = sum(bool(cores & others) for others in host.allgather(cores))
        return Cluster(world, world.rank, world.size, n_sharing)

    def refuse(self, what: str) -> None:
        """Raise if there are several ranks, because `what` runs only in a single process."""
        if self.size > 1:
            raise InputError(f"{what} can't be divided among MPI ranks. Run it without mpiexec.")

    def wait_for_all(self) -> None:
        """Wait for all ranks by polling and sleeping, because MPI's barrier busy-waits."""
        if self.comm:
            arrival = self.comm.Ibarrier()
            while not arrival.Test():
                time.sleep(0.02)

    @contextmanager
    def abort_all_on_error(self) -> Iterator[None]:
        """Abort all ranks if this one fails, since they would otherwise wait for it for ever."""
        try:
            yield
        except BaseException as error:
            if self.comm and getattr(error, "code", 1) not in (0, None):  # not a clean SystemExit
                if not isinstance(error, SystemExit):
                    traceback.print_exc()
                sys.stderr.flush()
                # Give the launcher time to forward the message, and rank 0 to record the failure.
                time.sleep(1)
                self.comm.Abort(1)
            raise


SINGLE_PROCESS = Cluster()

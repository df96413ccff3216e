"""Dividing the machine among the jobs that one of Hydra's launchers starts."""

import time
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.conf import HydraConf

from measureprop.app.config.schema import Options
from measureprop.runtime.progress import show_progress
from measureprop.runtime.threads import thread_count


def _wait_for_slot(folder: Path, n_slots: int) -> AbstractContextManager[object]:
    """Take one of `n_slots` locks, because submitit's local launcher starts all jobs at once."""
    while True:
        for slot in range(n_slots):
            with suppress(Timeout):
                return FileLock(folder / f".slot-{slot}.lock").acquire(blocking=False)
        time.sleep(0.2)


def share_cores(stack: ExitStack, launch: HydraConf, options: Options, folder: Path) -> None:
    """Give a job its launcher's share of the cores, or show its progress if it runs alone."""
    launcher = launch.launcher["_target_"]
    if "submitit" in launcher and launcher.endswith("LocalLauncher"):
        options.threads = options.threads or launch.launcher.cpus_per_task or 1
        stack.enter_context(_wait_for_slot(folder, thread_count(None) // options.threads or 1))
    if launcher.endswith("BasicLauncher"):
        stack.enter_context(show_progress())

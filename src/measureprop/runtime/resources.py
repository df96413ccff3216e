"""The memory and the disk space that a machine has, and the memory that a job takes."""

import platform
import re
import shutil
import socket
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Self

import joblib
import psutil

from measureprop.runtime.plan import format_size
from measureprop.runtime.settings import Runtime
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import InputError, choose_wording

SAMPLE_SECONDS = 0.02


class MemoryMeter:
    """Records this process's peak memory by polling. `anonymous` excludes memory-mapped files."""

    def __init__(self) -> None:
        self.resident = self.anonymous = 0
        self._process = psutil.Process()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def sample(self) -> None:
        memory = self._process.memory_info()
        self.resident = max(self.resident, memory.rss)
        self.anonymous = max(self.anonymous, memory.rss - getattr(memory, "shared", 0))

    def peaks(self) -> dict[str, float]:
        self.sample()
        return {"peak_memory_mb": self.resident / 1e6, "peak_anonymous_mb": self.anonymous / 1e6}

    def _watch(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            self.sample()

    def __enter__(self) -> Self:
        self.sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


def machine_memory(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Return the machine's memory in bytes, or less if a cgroup (version 1 or 2) grants less."""
    limits = [psutil.virtual_memory().total]
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group[1:]), *Path(group[1:]).parents):
            with suppress(OSError, ValueError):  # The file is missing, or says "max".
                limits.append(int((root / controller / folder / name).read_text()))
    return min(limits)


def count_stored_bytes(folder: Path | None) -> int:
    """Return the size of the stored arrays in a folder and its subfolders."""
    total = 0
    for path in folder.rglob("*.npy") if folder else ():
        with suppress(OSError):  # another process may be replacing it
            total += path.stat().st_size
    return total


def check_disk(*needs: tuple[Path, int], advice: str = "") -> None:
    """Raise unless each folder has room for its bytes. Folders on one disk are summed."""
    by_device: dict[int, int] = defaultdict(int)
    for folder, n_bytes in needs:
        folder.mkdir(parents=True, exist_ok=True)
        by_device[folder.stat().st_dev] += max(n_bytes, 0)
    for folder, _ in needs:
        needed = by_device[folder.stat().st_dev]
        free = shutil.disk_usage(folder).free
        if needed > free:
            folders = choose_wording(python="the runtime's cache_dir", command="results_dir")
            raise InputError(
                f"This run needs about {format_size(needed)} of disk, but {folder} has "
                f"{format_size(free)} free. Free some, or move {folders}. {advice}".strip()
            )


def memory_per_rank(runtime: Runtime) -> int:
    """Return the minimum memory over the ranks, so that all ranks arrive at the same plan."""
    if runtime.comm is None:
        return machine_memory()
    host = socket.gethostname()
    own = machine_memory() // runtime.comm.allgather(host).count(host)
    return min(runtime.comm.allgather(own))


def count_physical_cores(n_threads: int) -> int:
    """Return the number of physical cores that `n_threads` threads can use."""
    return min(n_threads, joblib.cpu_count(only_physical_cores=True))


def describe_hardware() -> str:
    """Name the processor, and give the number of its cores and the size of the memory."""
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    n_threads = thread_count(None)
    n_cores = count_physical_cores(n_threads)
    cores = "1 core" if n_cores == 1 else f"{n_cores} cores"
    if n_threads > n_cores:
        cores += f" ({n_threads} hardware threads)"
    return f"{cores} of {name[1] if name else platform.machine()} with {memory:.0f} GiB"

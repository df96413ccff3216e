"""A disk cache with file locks, through which several processes also share out work."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from filelock import FileLock

from measureprop.runtime import Runtime
from measureprop.runtime.progress import track_progress
from measureprop.runtime.storage import (
    DamagedEntry,
    Entry,
    Writer,
    digest,
    read_entry,
    remove_temporary,
    write_entry,
)
from measureprop.runtime.threads import row_blocks

CACHE_VERSION = 1
FILE_OVERHEAD_BYTES = 8192  # a file's overhead on disk: its last block, and its directory entry
logger = logging.getLogger(__name__)
Item = TypeVar("Item")
Arrays = dict[str, np.ndarray]
Compute = Callable[[slice], Arrays]  # from a block of rows to arrays with a row for each


@dataclass(frozen=True)
class Cache:
    """A store of entries by key. Without a `root`, they are built in memory and not kept.

    `size` processes may build an entry in parts. Each builds its own share first, and then any
    parts that are still missing.
    """

    root: Path | None
    rank: int = 0
    size: int = 1
    _used: set[Path] = field(default_factory=set, compare=False)

    @classmethod
    def from_runtime(cls, runtime: Runtime) -> Self:
        return cls(runtime.cache_path, runtime.rank, runtime.n_ranks)

    @classmethod
    @contextmanager
    def open(cls, runtime: Runtime, *, on_disk: bool) -> Iterator[Self]:
        """Yield the runtime's cache, or a temporary one if it has none and files are needed."""
        if runtime.cache_dir is not None or not on_disk:
            yield cls.from_runtime(runtime)
            return
        runtime.scratch_path.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=runtime.scratch_path))
        try:
            yield cls(folder)
        finally:
            remove_temporary(folder)

    def _folder(self, kind: str, key: object) -> Path:
        assert self.root is not None
        return self.root / f"v{CACHE_VERSION}" / kind / digest(key)

    def has(self, kind: str, key: object) -> bool:
        return self.root is not None and self._folder(kind, key).exists()

    def get(self, kind: str, key: object, build: Callable[[Writer], None]) -> Entry:
        """Return the entry of this key, which `build` writes if it is missing or damaged."""
        if self.root is None:
            entry = Entry()
            build(entry)
            return entry
        folder = self._folder(kind, key)
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._used.add(folder)
        with FileLock(folder.with_suffix(".lock")):
            if folder.exists():
                try:
                    return read_entry(folder, kind, CACHE_VERSION)
                except DamagedEntry as error:
                    logger.warning("%s Rebuilding it.", error)
            with write_entry(folder, kind, CACHE_VERSION) as writer:
                build(writer)
            return read_entry(folder, kind, CACHE_VERSION)

    def used_bytes(self) -> int:
        """Return the disk space of the entries that this object was asked for."""
        files = [path for folder in self._used for path in folder.glob("*")]
        return sum(path.stat().st_size + FILE_OVERHEAD_BYTES for path in files)

    def discard(self, kind: str, key: object) -> None:
        folder = self._folder(kind, key)
        if folder.exists():
            with FileLock(folder.with_suffix(".lock")):
                shutil.rmtree(folder, ignore_errors=True)

    def parts_folder(self, kind: str) -> Path:
        """Return the folder that holds the unfinished work of `get_in_parts`."""
        return self._folder(f"{kind}-part", None).parent

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return the items that fall to this process, by round robin."""
        return items[self.rank :: self.size]

    def get_in_parts(
        self,
        kind: str,
        key: object,
        blocks: list[slice],
        compute: Compute,
        finish: Callable[[Arrays, Writer], None] | None = None,
    ) -> Entry:
        """Concatenate the arrays of consecutive blocks of rows. `finish` may add to the entry.

        Each block is cached until the entry is complete, so that interrupted work can resume.
        """

        def part_key(block: slice) -> list[object]:
            return [key, block.start, block.stop]

        def get_part(block: slice) -> Entry:
            return self.get(f"{kind}-part", part_key(block), lambda to: to.save(**compute(block)))

        def concatenate(writer: Writer) -> None:
            arrays: Arrays = {}
            # Without a root nothing is kept, so each part is computed only here.
            for block in (
                blocks if self.root else track_progress(blocks, f"{kind}, in parts", len(blocks))
            ):
                for name, values in get_part(block).arrays.items():
                    if name not in arrays:
                        shape = (blocks[-1].stop, *values.shape[1:])
                        arrays[name] = writer.allocate(name, shape, values.dtype)
                    arrays[name][block] = values
            if finish:
                finish(arrays, writer)

        own = self.share(blocks) if self.root else []
        for block in track_progress(own, f"{kind}, in parts", len(own)):
            if not self.has(kind, key):
                get_part(block)
        whole = self.get(kind, key, concatenate)
        for block in own:
            self.discard(f"{kind}-part", part_key(block))
        return whole

    def get_by_rows(
        self, kind: str, key: object, n_rows: int, max_rows: int, compute: Compute
    ) -> Entry:
        """Call `get_in_parts` with blocks of at most `max_rows`, and enough for all processes."""
        blocks = row_blocks(n_rows, min(max_rows, -(-n_rows // self.size)))
        return self.get_in_parts(kind, key, blocks, compute)

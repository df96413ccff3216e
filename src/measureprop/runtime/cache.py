"""A disk cache with file locks, through which several processes also share out work."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from filelock import FileLock

from measureprop.runtime import Runtime
from measureprop.runtime.progress import tracked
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


@dataclass(frozen=True)
class Cache:
    """A store of entries by key. Without a `root`, they are built in memory and not kept.

    Each of `size` processes builds its own share of the parts first, and then any that are missing.
    """

    root: Path | None
    rank: int = 0
    size: int = 1
    _used: set[Path] = field(default_factory=set, compare=False)

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        return cls(runtime.cache_path, runtime.rank, runtime.n_ranks)

    @classmethod
    @contextmanager
    def opened(cls, runtime: Runtime, *, on_disk: bool) -> Iterator[Self]:
        """Yield the runtime's cache, or a temporary one if it has none and files are needed."""
        if runtime.cache_dir is not None or not on_disk:
            yield cls.of(runtime)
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
        n_parts: int,
        build_part: Callable[[int, Writer], None],
        merge: Callable[[Iterator[Entry], Writer], None],
    ) -> Entry:
        """Build an entry from parts that are cached too, so that interrupted work can resume."""

        def get_part(number: int) -> Entry:
            return self.get(f"{kind}-part", [key, number, n_parts], partial(build_part, number))

        if self.root is None:  # Nothing is kept, so each part is built as the merge reaches it.
            numbers = tracked(range(n_parts), f"{kind}, in parts", n_parts)
            return self.get(kind, key, lambda writer: merge(map(get_part, numbers), writer))
        own = self.share(range(n_parts))
        for number in tracked(own, f"{kind}, in parts", len(own)):
            if not self.has(kind, key):
                get_part(number)
        whole = self.get(kind, key, lambda writer: merge(map(get_part, range(n_parts)), writer))
        for number in own:
            self.discard(f"{kind}-part", [key, number, n_parts])
        return whole

    def get_by_rows(
        self,
        kind: str,
        key: object,
        n_rows: int,
        max_rows: int,
        compute: Callable[[slice], dict[str, np.ndarray]],
    ) -> Entry:
        """Build arrays of `n_rows` rows, of which `compute` gives at most `max_rows` at a time."""
        blocks = row_blocks(n_rows, min(max_rows, -(-n_rows // self.size)))

        def merge(parts: Iterator[Entry], writer: Writer) -> None:
            arrays: dict[str, np.ndarray] = {}
            for block, part in zip(blocks, parts, strict=True):
                for name, values in part.arrays.items():
                    if name not in arrays:
                        shape = (n_rows, *values.shape[1:])
                        arrays[name] = writer.allocate(name, shape, values.dtype)
                    arrays[name][block] = values

        def build_part(number: int, writer: Writer) -> None:
            writer.save(**compute(blocks[number]))

        return self.get_in_parts(kind, key, len(blocks), build_part, merge)

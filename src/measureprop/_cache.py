"""Results that are built once, however many processes ask, and work that processes share over a common disk."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from measureprop._progress import tracked
from measureprop._storage import (
    FORMAT_VERSION,
    DamagedEntry,
    Entry,
    EntryWriter,
    digest,
    read_entry,
    write_entry,
)
from measureprop._threads import row_blocks

logger = logging.getLogger(__name__)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Cache:
    """Process `rank` of `size` builds its share first, then whatever nobody has begun."""

    root: Path
    rank: int = 0
    size: int = 1

    def _folder(self, kind: str, key: Any) -> Path:
        return self.root / f"v{FORMAT_VERSION}" / kind / digest(key)

    def has(self, kind: str, key: Any) -> bool:
        return self._folder(kind, key).exists()

    def get(self, kind: str, key: Any, build: Callable[[EntryWriter], None]) -> Entry:
        folder = self._folder(kind, key)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if folder.exists():
                try:
                    return read_entry(folder, kind)
                except DamagedEntry as error:
                    logger.warning("%s Rebuilding it.", error)
            with write_entry(folder, kind) as writer:
                build(writer)
            return read_entry(folder, kind)

    def _discard(self, kind: str, key: Any) -> None:
        if (folder := self._folder(kind, key)).exists():
            with FileLock(folder.with_suffix(".lock")):
                shutil.rmtree(folder, ignore_errors=True)

    def parts_folder(self, kind: str) -> Path:
        return self._folder(f"{kind}-part", None).parent

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def get_in_parts(
        self,
        kind: str,
        key: Any,
        n_parts: int,
        build_part: Callable[[int, EntryWriter], None],
        merge: Callable[[Iterator[Entry], EntryWriter], None],
    ) -> Entry:
        """Each part is an entry until the whole is there, so killed work keeps its progress."""

        def part(number: int) -> Entry:
            return self.get(f"{kind}-part", [key, number, n_parts], partial(build_part, number))

        own = self.share(range(n_parts))
        for number in tracked(own, f"{kind}, in parts", len(own)):
            if not self.has(kind, key):
                part(number)
        whole = self.get(kind, key, lambda writer: merge(map(part, range(n_parts)), writer))
        for number in own:
            self._discard(f"{kind}-part", [key, number, n_parts])
        return whole

    def get_by_rows(
        self,
        kind: str,
        key: Any,
        n_rows: int,
        most_rows: int,
        compute: Callable[[slice], dict[str, np.ndarray]],
    ) -> Entry:
        """Arrays of `n_rows` rows, of which `compute` gives at most `most_rows` at a time."""
        blocks = row_blocks(n_rows, min(most_rows, -(-n_rows // self.size)))

        def merge(parts: Iterator[Entry], writer: EntryWriter) -> None:
            arrays: dict[str, np.ndarray] = {}
            for block, part in zip(blocks, parts, strict=True):
                for name, values in part.arrays.items():
                    if name not in arrays:
                        arrays[name] = writer.allocate(
                            name, (n_rows, *values.shape[1:]), values.dtype
                        )
                    arrays[name][block] = values

        def build_part(number: int, writer: EntryWriter) -> None:
            writer.save(**compute(blocks[number]))

        return self.get_in_parts(kind, key, len(blocks), build_part, merge)

"""The on-disk format of caches, checkpoints and models: .npy arrays plus versioned JSON."""

import hashlib
import json
import mmap
import os
import shutil
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from measureprop.utils.checks import InputError

MANIFEST = "manifest.json"
HIDDEN_ON_WINDOWS = ("thumbs.db", "desktop.ini")
# See `read_entry`. Windows can't replace a mapped file, so it has no limit.
MAX_DETACHED_BYTES = float("inf") if os.name == "nt" else 1 << 26
_pending_removals: set[Path] = set()  # temporary paths that could not be removed yet
# np.load parses a file's header with `ast`, which some releases of Python 3.11 and 3.12 can't run
# in two threads at once (CPython's gh-106905).
_load_lock = threading.Lock()


class DamagedEntry(InputError):
    """A stored folder is incomplete or has changed since it was written."""


def digest(*parts: object) -> str:
    """Return a cache key for arrays and JSON-like settings."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
    return hashed.hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            value = zlib.crc32(chunk, value)
    return value


def is_hidden(path: Path) -> bool:
    """Return whether this is a dotfile, or a file that Windows Explorer creates and hides."""
    return path.name.startswith(".") or path.name.lower() in HIDDEN_ON_WINDOWS


def map_array(path: Path, mode: Literal["r", "c"] = "r") -> np.ndarray:
    """Map a .npy file into memory, read-only or copy-on-write."""
    with _load_lock:
        array = np.load(path, mmap_mode=mode, allow_pickle=False)
    weakref.finalize(array.base, _retry_removals)
    return np.asarray(array)


def remove_temporary(path: Path) -> None:
    """Remove a temporary file or folder that may still be mapped. Its name must not be reused.

    Most systems can delete a mapped file at once. Windows can't, so the removal is tried again
    whenever an array from `map_array` is freed.
    """
    _pending_removals.add(path)
    _retry_removals()


def _retry_removals() -> None:
    for path in list(_pending_removals):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            _pending_removals.discard(path)


def mapped_zeros(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Create a .npy file of zeros, and map it into memory."""
    array = np.lib.format.open_memmap(path, mode="w+", dtype=dtype, shape=tuple(map(int, shape)))
    # Allocate the space now. Writing to a memory map on a full disk kills the process by SIGBUS.
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return np.asarray(array)


def scratch_zeros(folder: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Memory-map zeros from an unlinked file, so that even a killed run leaves nothing behind."""
    folder.mkdir(parents=True, exist_ok=True)
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    if size == 0:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapping = mmap.mmap(file.fileno(), size)
    with suppress(AttributeError, OSError):  # Linux only: far fewer page faults, and larger reads
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, dtype).reshape(shape)


@dataclass
class Entry:
    """Named arrays with JSON metadata. An entry that is built in memory is its own `Writer`."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)

    def save(self, **arrays: np.ndarray) -> None:
        self.arrays.update(arrays)

    def allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Add an array of zeros to the entry, and return it to be filled in place."""
        self.arrays[name] = np.zeros(shape, dtype)
        return self.arrays[name]


class FolderWriter:
    """The `Writer` of an entry on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info: dict[str, Any] = {}

    def save(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            # np.save is avoided, because its error on a full disk doesn't name the cause.
            array = np.require(array, requirements="C")
            header = np.lib.format.header_data_from_array_1_0(array)
            with (self.folder / f"{name}.npy").open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.write(array.reshape(-1).view(np.uint8).data)

    def allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return mapped_zeros(self.folder / f"{name}.npy", shape, dtype)


Writer = Entry | FolderWriter  # receives the arrays and the JSON of an entry that is being built


@contextmanager
def write_entry(folder: Path, kind: str, version: int) -> Iterator[Writer]:
    """Write an entry atomically, through a draft beside `folder`. There must be only one writer.

    Hidden files in the folder are kept. The caller must release every array from `allocate` before
    the `with` block ends, because Windows can't move a mapped file.
    """
    draft = folder.with_name(f".{folder.name}.draft")
    replaced = folder.with_name(f".{folder.name}.replaced")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        writer = FolderWriter(draft)
        yield writer
        paths = [path for path in sorted(draft.glob("*.npy")) if not is_hidden(path)]
        manifest = {
            "kind": kind,
            "format_version": version,
            "arrays": {path.stem: _checksum(path) for path in paths},
            "info": writer.info,
        }
        manifest["checksum"] = digest(manifest)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        if folder.exists():
            shutil.rmtree(replaced, ignore_errors=True)
            folder.rename(replaced)
        draft.rename(folder)
        for hidden in list(filter(is_hidden, replaced.glob("*"))):
            hidden.replace(folder / hidden.name)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _read_array(path: Path, detach: bool) -> np.ndarray:
    if not detach or path.stat().st_size > MAX_DETACHED_BYTES:
        return map_array(path)
    array = np.array(map_array(path))
    array.flags.writeable = False  # like a mapped array, so that the same kernels serve both
    return array


def read_entry(folder: Path, kind: str, newest_version: int, *, detach: bool = False) -> Entry:
    """Verify an entry's checksums, and memory-map its arrays.

    With `detach`, arrays up to MAX_DETACHED_BYTES are read into memory instead, so that the folder
    can be replaced while they are in use.
    """
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8-sig"))
        version = manifest["format_version"]
        if version > newest_version:
            raise ValueError(f"its format version {version} needs a newer measureprop")
        if manifest.pop("checksum") != digest(manifest):
            raise ValueError(f"{MANIFEST} has changed since it was written")
        if manifest["kind"] != kind:
            raise ValueError(f"it holds a {manifest['kind']}")
        paths = {name: folder / f"{name}.npy" for name in manifest["arrays"]}
        for name, path in paths.items():
            if _checksum(path) != manifest["arrays"][name]:
                raise ValueError(f"{path.name} has changed since it was written")
        arrays = {name: _read_array(path, detach) for name, path in paths.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedEntry(f"{folder} is not a readable {kind}: {error}.") from error
    return Entry(arrays, manifest["info"])

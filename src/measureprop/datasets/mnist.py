"""MNIST: the four IDX files under a root, or else OpenML's copy."""

import gzip
import math
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sklearn

from measureprop.core.dataset import Dataset
from measureprop.datasets.small import make_benchmark
from measureprop.features.loading import Context, Source, existing_folder
from measureprop.utils.checks import InputError, check_number, setting

PARTS = ("train", "t10k")
EXPECTED = "a folder with MNIST's four IDX files, such as train-images-idx3-ubyte.gz"


def _read_idx(root: Path, part: str, kind: str, n_dimensions: int) -> np.ndarray:
    paths = sorted(filter(Path.is_file, root.rglob(f"{part}-{kind}?idx{n_dimensions}-ubyte*")))
    if not paths:
        raise InputError(
            f"{root} has no {part}-{kind}-idx{n_dimensions}-ubyte. Expected {EXPECTED}."
        )
    try:
        data = paths[0].read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, *shape = struct.unpack_from(f">{1 + n_dimensions}I", data)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"Can't read {paths[0]}: {error}") from error
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * n_dimensions)
    if magic != 2048 + n_dimensions or math.prod(shape) != len(values):
        raise InputError(
            f"{paths[0]} is damaged: its header claims the shape {shape}, "
            f"but {len(values):,} values follow."
        )
    return values.reshape(shape[0], -1)


def read_mnist(root: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels (uint8) and the digits, with the training images first."""
    root_is_given = bool(root)
    if root := root or os.environ.get("MNIST_ROOT"):
        folder = existing_folder(root, "dataset.root" if root_is_given else "MNIST_ROOT", EXPECTED)
        X = np.concatenate([_read_idx(folder, part, "images", 3) for part in PARTS])
        y = np.concatenate([_read_idx(folder, part, "labels", 1) for part in PARTS])
        if len(X) != len(y):
            raise InputError(f"{folder} holds {len(X):,} images but {len(y):,} labels.")
        return X, y.ravel().astype(int)
    try:
        X, y = sklearn.datasets.fetch_openml(
            "mnist_784", version=1, return_X_y=True, as_frame=False, n_retries=1
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't fetch MNIST from OpenML. Set {setting('dataset.root')} or MNIST_ROOT "
            f"to {EXPECTED}."
        ) from error
    return X.astype(np.uint8), y.astype(int)


@dataclass(frozen=True)
class Mnist(Source):
    """The source of `dataset=mnist`."""

    root: str | None = None
    n_samples: int | None = None

    def __post_init__(self) -> None:
        check_number("n_samples", self.n_samples, at_least=2, whole=True, optional=True)

    def load(self, context: Context) -> Dataset:
        X, y = (array[: self.n_samples] for array in read_mnist(self.root))
        return make_benchmark(X, y, f"MNIST ({len(y):,} images)")

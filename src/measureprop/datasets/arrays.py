"""A user's own rows in a .npy file, which is memory-mapped and so may be larger than memory."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, is_zipfile

import numpy as np
import scipy.sparse as sp

from measureprop.core.dataset import Dataset, checked_groups, split_by_label
from measureprop.core.holdout import Holdout, HoldoutShare, check_holdout
from measureprop.core.labels import encode_labels
from measureprop.core.rows import Matrix, check_rows, iter_blocks
from measureprop.features.loading import Context, Source
from measureprop.runtime.storage import file_digest
from measureprop.tables.edges import EdgeList
from measureprop.tables.labels import map_labels_to_classes
from measureprop.tables.output import ArrayOrigin
from measureprop.utils.checks import InputError, check_flag, choose_wording, setting
from measureprop.utils.text import escape_name


def _map_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise InputError(
                f"{path} is not a .npy file from numpy.save, or a sparse matrix from "
                "scipy.sparse.save_npz. Read other npz files, CSV and Parquet with "
                f"{choose_wording(python='read_table', command='dataset=table')}."
            )
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError) as error:
        has_objects = "objects" in str(error)
        cause = "Save numbers or text, as with astype(str)." if has_objects else "Is it cut short?"
        raise InputError(f"Can't read {path}: {str(error).rstrip('.')}. {cause}") from error


def _read_matrix(path: Path) -> Matrix:
    """Read a .npy file, or a sparse matrix that `scipy.sparse.save_npz` wrote."""
    if is_zipfile(path):
        with suppress(ValueError, KeyError, BadZipFile):
            return sp.csr_array(sp.load_npz(path))
    return _map_array(path)


def _read_text_labels(labels: np.ndarray, unlabeled: int | str | None) -> np.ndarray:
    """Read text labels as a table's are read, with "" for the unlabelled ones."""
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="backslashreplace")
    spellings, codes = np.unique(labels, return_inverse=True)
    # NumPy turns the markers NaN and -1 into text.
    markers = ("nan", "-1") if unlabeled == -1 else ("nan",)
    cells = ["" if text in markers else text.strip() for text in spellings.tolist()]
    counts: Counter[str] = Counter()
    for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
        counts[cell] += count
    marker = "" if unlabeled is None else unlabeled
    meanings = map_labels_to_classes(counts, None if marker == -1 else marker)
    return np.array([meanings[cell] for cell in cells])[codes]


def _read_rows(path: Path) -> Matrix:
    rows = _read_matrix(path)
    if sp.issparse(rows):
        return check_rows(rows)
    if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "fiub":
        raise InputError(
            f"{path} must hold real numbers as rows x features; it holds {rows.dtype} {rows.shape}."
        )
    for where, block in iter_blocks(rows):
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(
                f"{path} has NaN or infinity, first at row {where.start + row}, column {column}."
            )
    return rows


@dataclass(frozen=True, kw_only=True)
class UserArrays(Source):
    """The source of `dataset=arrays`: rows, labels, and any edges or groups, each in a file."""

    path: str | None = None
    labels: str | None = None
    unlabeled: int | str | None = -1
    holdout: HoldoutShare = "auto"
    edges: str | None = None
    groups: str | None = None
    probabilities: bool = False

    def __post_init__(self) -> None:
        check_flag("probabilities", self.probabilities)
        check_holdout(self.holdout)

    def _read_labels(self, path: Path, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes, and each row's class code or -1."""
        given = _map_array(path)
        if given.shape not in ((n_rows,), (n_rows, 1)) or given.dtype.kind not in "fiubUS":
            raise InputError(
                f"{path} must hold a number or text for each of {n_rows:,} rows; "
                f"it holds {given.dtype} {given.shape}."
            )
        given = given.reshape(n_rows)
        if given.dtype.kind in "US":
            return encode_labels(_read_text_labels(given, self.unlabeled), None, n_rows)
        marker = self.unlabeled if isinstance(self.unlabeled, int) else None
        classes, labels = encode_labels(given, marker, n_rows)
        if classes.dtype.kind == "f":
            if (fractional := classes != np.round(classes)).any():
                raise InputError(
                    f"{path} holds {classes[fractional][0]}, but classes are whole numbers or text."
                )
            classes = classes.astype(np.int64)
        return classes, labels

    def require_labels(self) -> None:
        if not self.path or not self.labels:
            raise InputError(
                f"Set {setting('dataset.path', 'X.npy')} and {setting('dataset.labels', 'y.npy')}."
            )

    def load(self, context: Context) -> Dataset:
        if not self.path:
            raise InputError(f"Set {setting('dataset.path', 'X.npy')}.")
        path = Path(self.path).expanduser()
        rows = _read_rows(path)
        n_rows, groups = rows.shape[0], None
        classes, labels = encode_labels(None, None, n_rows)
        if self.labels:
            classes, labels = self._read_labels(Path(self.labels).expanduser(), n_rows)
        if self.groups:
            groups = checked_groups(_map_array(Path(self.groups).expanduser()), n_rows, self.groups)
        title = escape_name(path.name)
        dataset = Dataset(
            rows=rows,
            labels=labels,
            classes=classes,
            split=split_by_label(labels),
            fingerprint=file_digest(path),
            groups=groups,
            holdout=Holdout(self.holdout, context.seed),
            origin=ArrayOrigin(title=title, exports=True, probabilities=self.probabilities),
        ).with_test_rows()
        if not self.edges:
            return dataset
        path = Path(self.edges).expanduser()
        if path.suffix.lower() in (".npy", ".npz"):
            return dataset.with_edges(_read_matrix(path), str(path))
        return dataset.with_edges(EdgeList(path).build_weights(np.arange(n_rows), None, "auto"))

"""The matrix products of the exact search, on a GPU or any other torch device."""

import numpy as np
import torch
from torch.nn.functional import pad

from measureprop.runtime.devices import annotate_gpu_memory_errors
from measureprop.runtime.progress import track_progress
from measureprop.runtime.threads import row_blocks

MAX_POINT_VALUES = 1 << 26  # limits the size of a block of points or of queries on the device
MAX_PRODUCTS = 1 << 28  # limits the size of a matrix of query-point products on the device
GROUP_SIZE = 64  # the number of columns that `_select_smallest` reduces to one minimum
ALIGNMENT = 8  # Matrix products are fastest on rows whose length is a multiple of this.
PROBE_SIZE = 256  # the side of the matrices that test the precision of float32 products


def _full_precision_dtype(device: str) -> torch.dtype:
    """Return float32 if its matrix products currently have full precision, or else float64.

    TF32, bfloat16 and autocast round the factors of float32 products, which changes the neighbours.
    Several settings and environment variables turn them on, and most are shared by all threads. So
    this function tries a product, and neither reads nor changes those settings.
    """
    identity = torch.eye(PROBE_SIZE, dtype=torch.float32, device=device)
    values = torch.full_like(identity, 1 + torch.finfo(torch.float32).eps)
    return torch.float32 if torch.equal((values @ identity.T).float(), values) else torch.float64


def _upload(rows: np.ndarray, last_column: np.ndarray, device: str) -> torch.Tensor:
    """Copy rows to the device, append `last_column`, and zero-pad to a multiple of ALIGNMENT."""
    parts = [torch.tensor(part, device=device) for part in (rows, last_column[:, None])]
    return pad(torch.hstack(parts), (0, -(rows.shape[1] + 1) % ALIGNMENT))


def _select_smallest(keys: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's `size` smallest keys and their columns.

    To avoid a top-k over all columns, they are divided into groups. The smallest keys must lie in
    the `size` groups with the smallest minima, or in the columns left over after the last group.
    """
    n_rows, n_columns = keys.shape
    n_groups = n_columns // GROUP_SIZE
    if n_groups <= 4 * size:
        return keys.topk(min(size, n_columns), largest=False)
    # Group g holds the columns g, g + n_groups, ..., so that the minimum is vectorised.
    n_grouped = GROUP_SIZE * n_groups
    minima = keys[:, :n_grouped].unflatten(1, (GROUP_SIZE, n_groups)).amin(dim=1)
    groups = minima.topk(size, largest=False, sorted=False).indices
    members = groups[:, :, None] + torch.arange(0, n_grouped, n_groups, device=keys.device)
    rest = torch.arange(n_grouped, n_columns, device=keys.device).expand(n_rows, -1)
    columns = torch.hstack([members.flatten(1), rest])
    smallest, slots = keys.gather(1, columns).topk(size, largest=False)
    return smallest, columns.gather(1, slots)


@annotate_gpu_memory_errors()
def find_shortlists(
    device: str, queries: np.ndarray, points: np.ndarray, half_norms: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the `size` smallest keys |p|^2 / 2 - q.p of each query. Returns indices and keys."""
    dtype = _full_precision_dtype(device)
    indices = np.full((len(queries), size), -1, np.int32)
    keys = np.full((len(queries), size), np.inf, queries.dtype)
    max_rows = max(MAX_POINT_VALUES // (points.shape[1] + 4 * size), 1)
    point_blocks, query_blocks = (row_blocks(len(each), max_rows) for each in (points, queries))
    for rows in track_progress(query_blocks, "neighbours", len(query_blocks)):
        # The product of (-q, 1) and (p, |p|^2 / 2) is the key, so no second pass adds the norms.
        query_block = _upload(-queries[rows], np.ones_like(queries[rows, 0]), device).to(dtype)
        best_indices = torch.tensor(indices[rows], device=device)
        best_keys = torch.tensor(keys[rows], device=device, dtype=dtype)
        for columns in point_blocks:
            point_block = _upload(points[columns], half_norms[columns], device).to(dtype)
            for part in row_blocks(len(query_block), MAX_PRODUCTS // len(point_block)):
                more_keys, more = _select_smallest(query_block[part] @ point_block.T, size)
                both = torch.hstack([best_indices[part], (columns.start + more).int()])
                merged = torch.hstack([best_keys[part], more_keys]).topk(size, largest=False)
                best_keys[part], best_indices[part] = merged.values, both.gather(1, merged.indices)
        indices[rows], keys[rows] = best_indices.cpu().numpy(), best_keys.cpu().numpy()
    return indices, keys

"""Cora's public split, with 140 labels, and the accuracy on its 1,000 test papers. Settings were
chosen on its 500 dev papers. Our time is that of the whole command, from an empty cache. The peer
is the two-layer graph convolutional network of Kipf and Welling (2017) in torch, with their
settings and the weights of its best epoch on dev. Its accuracy is a mean over five seeds, and its
time is that of one, with the import of torch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from benchmarks.harness import Bench, Row, run_command, run_in_fresh_process
from benchmarks.mnist import score_row
from experiments.timing import timed
from measureprop.core.dataset import DEV, POOL, TEST
from measureprop.datasets.cora import Cora
from measureprop.features.loading import Context
from measureprop.runtime.cache import Cache
from measureprop.utils.checks import import_extra


def gcn_accuracy(seed: int) -> float:
    torch = import_extra("torch", extra="wav2vec2", purpose="This benchmark")
    functions, cora = torch.nn.functional, Cora().load(Context(Cache(None)))
    torch.manual_seed(seed)

    def tensor(matrix: sp.sparray) -> Any:
        entries = sp.coo_array(matrix, dtype=np.float32)
        parts = (np.array(entries.coords), entries.data, entries.shape)
        return torch.sparse_coo_tensor(*parts, check_invariants=True).coalesce()

    adjacency = cora.weights + sp.eye_array(len(cora.labels))
    scale = sp.diags_array(adjacency.sum(axis=1) ** -0.5)
    step, words = tensor(scale @ adjacency @ scale), tensor(normalize(cora.rows, "l1"))
    shapes = ((words.shape[1], 16), (16, len(cora.classes)))
    first, second = (torch.nn.init.xavier_uniform_(torch.empty(s)).requires_grad_() for s in shapes)
    groups = [{"params": [first], "weight_decay": 5e-4}, {"params": [second]}]
    optimizer, truth = torch.optim.Adam(groups, lr=0.01), torch.tensor(cora.labels).long()

    def logits(is_training: bool) -> Any:
        dropped = words.clone()
        functions.dropout(dropped.values(), 0.5, is_training, inplace=True)
        hidden = functions.dropout((step @ (dropped @ first)).relu(), 0.5, is_training)
        return step @ (hidden @ second)

    epochs, is_given = [], cora.split == POOL
    for _ in range(200):
        optimizer.zero_grad()
        functions.cross_entropy(logits(True)[is_given], truth[is_given]).backward()
        optimizer.step()
        is_right = (logits(False).argmax(1) == truth).numpy()
        epochs.append([is_right[cora.split == part].mean() for part in (DEV, TEST)])
    return float(max(epochs, key=lambda epoch: epoch[0])[1])


def measure(bench: Bench) -> Iterator[Row]:
    for method in ("auto", "smoothed", "mp_smoothed", "mp"):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            time, (outcome, _) = timed(
                run_command, Path(folder), "dataset=cora", f"method={method}"
            )
        chosen = "".join(f", which takes {name}" for name in outcome["chosen"].values())
        yield score_row(f"`method={method}`{chosen}", time, outcome["metrics"]["test_accuracy"])
    time, first = timed(run_in_fresh_process, gcn_accuracy, 0)
    others = map(gcn_accuracy, range(1, 1 if bench.quick else 5))
    yield score_row("a graph convolutional network", time, float(np.mean([first, *others])))

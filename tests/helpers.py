import re
import shutil
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import rel_entr, softmax

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data" / "timit-sample"
DATA = ROOT / "tests" / "data"
FAULTS = DATA / "faults"  # files as people really save them
V1 = DATA / "v1"  # what the first release wrote, and its inputs


def code_blocks(page):
    """The language and the text of each fenced block of a Markdown file."""
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def weights_of(edges, n):
    i, j, w = np.array(edges).T
    upper = sp.csr_array((w, (i.astype(int), j.astype(int))), shape=(n, n))
    return upper + upper.T


def random_problem(seed, n=40, n_classes=3, density=0.15):
    rng = np.random.default_rng(seed)
    upper = sp.triu(sp.random_array((n, n), density=density, rng=rng), 1)
    R = np.zeros((n, n_classes))
    R[:n_classes] = np.eye(n_classes)
    R[n_classes : n_classes + 2] = rng.dirichlet(np.ones(n_classes), 2)
    return sp.csr_array(upper + upper.T), R


def path_graph(n):
    return sp.diags_array([np.ones(n - 1)] * 2, offsets=[1, -1], format="csr")


def few_labels(truth, per_class, seed=0):
    order = np.random.default_rng(seed).permutation(len(truth))
    rows = np.concatenate([order[truth[order] == label][:per_class] for label in np.unique(truth)])
    y = np.full(len(truth), -1)
    y[rows] = truth[rows]
    return y


def textbook_iteration(W, R, mu, nu, prior, n_iter, alpha=1.0):
    """The paper's updates on dense probabilities. Returns q and its p-step."""
    V = W.toarray() + alpha * np.eye(len(R))
    degree = V.sum(axis=1, keepdims=True)
    q = np.full(R.shape, 1 / R.shape[1])
    for step in range(n_iter + 1):
        p = softmax((nu * np.log(prior) + mu * V @ np.log(q)) / (nu + mu * degree), axis=1)
        if step < n_iter:
            q = (R + mu * V @ p) / (R.sum(axis=1, keepdims=True) + mu * degree)
    return p, q


def objective(W, R, p, q, mu, nu, prior):
    V = W.toarray() + np.eye(len(R))
    return (
        rel_entr(R, q).sum()
        + mu * (V * rel_entr(p[:, None], q[None]).sum(axis=2)).sum()
        + nu * rel_entr(p, prior).sum()
    )


def speech_tree(folder, speakers=("dr1-fvmh0", "dr1-mcpm0"), n_labelled=5):
    """Sample utterances as a user's own corpus: each speaker's first few keep their labels."""
    for speaker in speakers:
        (folder / speaker).mkdir(parents=True)
        for number, audio in enumerate(sorted((SAMPLE / speaker).glob("*.flac"))):
            shutil.copy(audio, folder / speaker)
            if number < n_labelled:
                shutil.copy(audio.with_suffix(".phn"), folder / speaker)
    return folder


def damaged_copies(path, folder, count):
    """The file cut short, or with a few bytes changed, dropped or repeated."""
    rng = np.random.default_rng(0)
    content = path.read_bytes()
    copy = folder / path.name
    for _ in range(count):
        start = rng.integers(len(content))
        stop = start + rng.integers(1, 12)
        middles = [b"", rng.bytes(stop - start), content[start:stop] * 2, b'"', b"\n", b"e999"]
        middle = middles[rng.integers(len(middles))]
        copy.write_bytes(content[:start] + (middle + content[stop:]) * int(rng.random() < 0.8))
        yield copy

"""Generated tables for the benchmarks of time. Their accuracy says nothing about real data."""

import numpy as np
import pandas as pd

from measureprop.datasets.banking77 import QUESTIONS

N_LABELLED_TEXTS = 1000
N_COMMUNITIES = 10
SHARE_WITHIN_COMMUNITY = 0.7  # of the edges


def generate_texts(n_rows: int, seed: int = 0) -> pd.DataFrame:
    """Return texts that each join halves of two questions of one intent in BANKING77."""
    questions = pd.read_csv(QUESTIONS)
    rng, words = np.random.default_rng(seed), questions.text.str.split()
    members = questions.groupby("category").indices
    first = rng.integers(len(questions), size=n_rows)
    truth = questions.category.to_numpy()[first]
    pairs = ((words[i], words[rng.choice(members[c])]) for i, c in zip(first, truth, strict=True))
    texts = [" ".join(a[: len(a) // 2 + 1] + b[len(b) // 2 :]) for a, b in pairs]
    labels = np.where(np.arange(n_rows) < N_LABELLED_TEXTS, truth, "")
    return pd.DataFrame({"text": texts, "label": labels})


def generate_clusters(n_classes: int, seed: int) -> pd.DataFrame:
    """Return 20 rows of 32 numbers around each class's centre. Five of them are labelled."""
    rng = np.random.default_rng(seed)
    classes = np.tile(np.arange(n_classes), 20)
    rows = rng.normal(size=(n_classes, 32))[classes] + rng.normal(0, 0.8, (len(classes), 32))
    table = pd.DataFrame(rows.round(3)).add_prefix("x")
    return table.assign(label=pd.Series(classes[: 5 * n_classes]).map("class {}".format))


def generate_network(n_edges: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the nodes and edges of a graph with communities, whose degrees follow a power law.

    There is a node for every five edges, and one node in a hundred is labelled.
    """
    rng, size = np.random.default_rng(seed), n_edges // 5 // N_COMMUNITIES
    popularity = rng.permutation(np.arange(1, size + 1) ** -0.75)
    ranks = rng.choice(size, (n_edges, 2), p=popularity / popularity.sum())
    communities = rng.integers(N_COMMUNITIES, size=(n_edges, 2))
    is_within = rng.random(n_edges) < SHARE_WITHIN_COMMUNITY
    communities[is_within, 1] = communities[is_within, 0]
    ends = communities * size + ranks
    names = np.array([f"n{node}" for node in range(N_COMMUNITIES * size)])
    edges = pd.DataFrame(names[ends[ends[:, 0] != ends[:, 1]]], columns=["source", "target"])
    labels = pd.Series(np.arange(len(names)) // size).map("community {}".format)
    nodes = pd.DataFrame({"id": names}).assign(label=labels.sample(frac=0.01, random_state=seed))
    return nodes, edges

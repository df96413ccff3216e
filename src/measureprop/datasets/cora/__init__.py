"""The Cora citation graph, with the public split of Yang, Cohen and Salakhutdinov (2016)."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset
from measureprop.features.loading import Context, Source


@dataclass(frozen=True)
class Cora(Source):
    """The source of `dataset=cora`."""

    def load(self, context: Context) -> Dataset:
        with np.load(Path(__file__).with_name("cora.npz")) as stored:
            words, topics = sp.csr_array(stored["X"]), stored["y"]
            dataset = Dataset.from_arrays(words, topics, edges=stored["e"], title="Cora")
            dataset.split[:] = SPARE
            for part, name in ((POOL, "tr"), (DEV, "va"), (TEST, "te")):
                dataset.split[stored[name]] = part
        return replace(dataset, holdout=None)

"""The Cora citation graph, with the public split of Yang, Cohen and Salakhutdinov (2016)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset
from measureprop.features.loading import Context


@dataclass(frozen=True)
class Cora:
    """The source of `dataset=cora`."""

    def load(self, context: Context) -> Dataset:
        context.refuse_features()
        with np.load(Path(__file__).with_name("cora.npz")) as stored:
            words, topics = sp.csr_array(stored["X"]), stored["y"]
            dataset = Dataset.from_arrays(words, topics, edges=stored["e"], title="Cora")
            dataset.split[:], dataset.tests_on_hidden = SPARE, False
            for part, name in ((POOL, "tr"), (DEV, "va"), (TEST, "te")):
                dataset.split[stored[name]] = part
        return dataset

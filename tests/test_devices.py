"""The code that runs on a GPU. To torch, "cpu:0" is a device too, so it takes the same path."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop import InputError, Runtime
from measureprop.features.loading import Context
from measureprop.features.wav2vec2 import Wav2Vec2
from measureprop.graph import Graph
from measureprop.graph.search import exact
from measureprop.runtime.cache import Cache
from measureprop.speech import read_corpus
from tests.helpers import FAULTS

torch = pytest.importorskip("torch")
DEVICES = ["cpu:0", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_the_exact_search_finds_the_same_neighbours(monkeypatch, device, offset):
    X = np.random.default_rng(0).normal(size=(900, 20))
    X[::2] += offset  # Float32 then can't tell the neighbours apart.
    usual = Graph.build(X[:700])
    nearest = usual.nearest(X[700:], 5, Runtime())
    monkeypatch.setattr(exact, "DEVICE_COLUMNS", 345)  # The last block is shorter than a list.
    monkeypatch.setattr(exact, "DEVICE_PRODUCTS", 30_000)
    devices, through_torch = [], exact._shortlists_on
    monkeypatch.setattr(
        exact, "_shortlists_on", lambda *given: devices.append(given[0]) or through_torch(*given)
    )
    graph = Graph.build(X[:700], runtime=Runtime(device=device))
    assert (graph.weights != usual.weights).nnz == 0
    assert_array_equal(graph.nearest(X[700:], 5, Runtime(device=device)), nearest)
    assert devices == [device, device]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_an_encoder_gives_the_same_features(monkeypatch, device):
    pytest.importorskip("transformers")
    moves, move_to = [], Wav2Vec2.move_to
    monkeypatch.setattr(
        Wav2Vec2, "move_to", lambda *given: moves.append(given[1]) or move_to(*given)
    )
    recipe = Wav2Vec2(layer=1, n_components=None)
    corpus = read_corpus(FAULTS / "trees/plain")
    usual, moved = (
        corpus.load(Context(Cache(None), recipe, device=name)).rows[:] for name in ("cpu", device)
    )
    assert moves[-1] == device
    np.testing.assert_allclose(moved, usual, atol=0.05)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(InputError, match=f"{device}.* can't be used here"):
        Runtime(device=device)

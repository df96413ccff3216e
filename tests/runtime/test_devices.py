"""The code that runs on a GPU. To torch, "cpu:0" is a device too, so it takes the same path."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from measureprop import InputError, Runtime
from measureprop.app.report.console import explain_error
from measureprop.features.loading import Context
from measureprop.features.wav2vec2 import Wav2Vec2
from measureprop.graph import Graph
from measureprop.graph.search.exact import exact_search
from measureprop.runtime.cache import Cache
from measureprop.speech import read_corpus
from tests.helpers import FAULTS
from tests.speech.encoding import encode, tiny_whisper

torch = pytest.importorskip("torch")
on_device = pytest.importorskip("measureprop.graph.search.on_device")
DEVICES = ["cpu:0", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_the_exact_search_finds_the_same_neighbours(monkeypatch, device, offset):
    X = np.random.default_rng(0).normal(size=(900, 20))
    X[::2] += offset  # Float32 then can't tell the neighbours apart.
    usual = Graph.build(X[:700])
    nearest = usual.nearest(X[700:], 5, Runtime())
    # Blocks have 345 points, so that the last one is shorter than a list.
    monkeypatch.setattr(on_device, "MAX_POINT_VALUES", 345 * (20 + 4 * 17))
    monkeypatch.setattr(on_device, "MAX_PRODUCTS", 30_000)
    devices, through_torch = [], on_device.find_shortlists
    monkeypatch.setattr(
        on_device,
        "find_shortlists",
        lambda *given: devices.append(given[0]) or through_torch(*given),
    )
    graph = Graph.build(X[:700], runtime=Runtime(device=device))
    assert (graph.weights != usual.weights).nnz == 0
    assert_array_equal(graph.nearest(X[700:], 5, Runtime(device=device)), nearest)
    assert devices == [device, device]


@pytest.mark.parametrize("device", DEVICES)
def test_the_exact_search_finds_neighbours_in_any_column_of_a_wide_block(device):
    points = np.random.default_rng(0).normal(size=(6037, 13))
    queries = points[::-20]  # The first ones lie after the last whole group of columns.
    found, expected = (exact_search(queries, points, 11, 1, name) for name in (device, "cpu"))
    assert_array_equal(found.indices, expected.indices)


@contextmanager
def matmul_precision(level):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(level)
    try:
        yield
        assert torch.get_float32_matmul_precision() == level
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("setting", ["high", "medium", "autocast"])
def test_reduced_precision_in_torch_does_not_change_the_neighbours(device, setting):
    """On a GPU, "high" is TF32. On some processors "medium" is bfloat16, and autocast is on all."""
    X = make_blobs(2000, 32, centers=5, cluster_std=0.1, random_state=0)[0]
    is_autocast = setting == "autocast"
    with torch.autocast(torch.device(device).type) if is_autocast else matmul_precision(setting):
        found = exact_search(X, X, 11, 1, device)
    assert_array_equal(found.indices, exact_search(X, X, 11, 1).indices)


@pytest.mark.parametrize("device", DEVICES)
def test_the_search_uses_float32_under_the_default_settings(device):
    assert on_device._full_precision_dtype(device) == torch.float32


@pytest.fixture(params=DEVICES)
def full_device(request, monkeypatch):
    """Yield a device without free memory. On the processor, torch's error is imitated."""
    device = request.param
    Runtime(device=device)

    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1e-6)
        yield device
        torch.cuda.set_per_process_memory_fraction(1.0)
    else:
        monkeypatch.setattr(torch.Tensor, "topk", fail)
        monkeypatch.setattr(torch.nn.Conv1d, "forward", fail)
        yield device


def test_a_search_without_gpu_memory_gets_a_message(full_device):
    X = np.random.default_rng(0).normal(size=(5000, 20))
    with pytest.raises(torch.OutOfMemoryError, match="The GPU ran out of memory") as raised:
        Graph.build(X, runtime=Runtime(device=full_device))
    assert explain_error(raised.value).startswith("The GPU ran out of memory")


@pytest.mark.slow
def test_an_encoder_without_gpu_memory_gets_a_message(full_device, encoder):
    context = Context(Cache(None), device=full_device)
    with pytest.raises(torch.OutOfMemoryError, match="The GPU ran out of memory"):
        encode(read_corpus(FAULTS / "trees/plain", skip_unreadable=True), context, encoder)


@pytest.fixture(params=["wav2vec2", "whisper"])
def encoder(request, tmp_path):
    """Return the features of a small encoder with random weights, which needs no download."""
    if request.param == "whisper":
        return tiny_whisper(tmp_path)
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 2}
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**sizes)).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    return Wav2Vec2(model=str(tmp_path), layer=1, n_components=None)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_an_encoder_gives_the_same_features(monkeypatch, device, encoder):
    devices, prepare = [], type(encoder).prepare
    monkeypatch.setattr(
        type(encoder), "prepare", lambda *given: devices.append(given[1]) or prepare(*given)
    )
    corpus = read_corpus(FAULTS / "trees/plain")
    fitted = encode(corpus, Context(Cache(None)), encoder)
    # The principal components are kept, since rounding can rotate those of similar variance.
    moved = fitted.origin.encoder.transform(corpus, Context(Cache(None), device=device))
    assert devices[-1] == device
    np.testing.assert_allclose(moved.rows[:], fitted.rows[:], atol=0.05)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_an_unavailable_device_is_refused_by_name(device):
    with pytest.raises(InputError, match=f"{device}.* can't be used here"):
        Runtime(device=device)

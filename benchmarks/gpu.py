"""This compares `device=cuda` with all the CPU cores of the same machine. The search finds 10
neighbours of every MFCC frame of librispeech-mini, with the columns standardised. The speech
encoders are timed from that corpus's audio files to its cached features. The sentence encoder gets
30,000 texts that each join two questions of BANKING77. The encoders have random weights, in the
shapes of wav2vec2-base, whisper-base and all-MiniLM-L6-v2, so that nothing is downloaded. Every
stage is warmed up on a small input, and then timed once."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Row, format_duration, result_row, time_row
from experiments.timing import timed
from measureprop.core.rows import Rows
from measureprop.datasets.banking77 import QUESTIONS
from measureprop.features import Mfcc, Wav2Vec2, Whisper
from measureprop.features.choice import Features
from measureprop.features.loading import Context
from measureprop.features.recipes import FrameFeatures
from measureprop.features.texts import SentenceEncoder, encode_texts
from measureprop.graph import nearest_neighbors
from measureprop.graph.search.exact import exact_search
from measureprop.graph.space import Space
from measureprop.runtime.cache import Cache
from measureprop.runtime.devices import CPU, check_device
from measureprop.runtime.threads import thread_count
from measureprop.speech import read_corpus
from measureprop.speech.encoder import SpeechEncoder
from measureprop.utils.checks import import_extra

GPU = "cuda"
N_TEXTS = 30_000
MINILM = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
}
WHISPER_BASE = {
    "d_model": 512,
    "encoder_ffn_dim": 2048,
    "encoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
}


def compare(what: str, compute: Callable[[str], np.ndarray]) -> Row:
    """Time `compute(device)` on the processor and on the GPU, and compare what it returns."""
    (on_cpu, expected), (on_gpu, found) = timed(compute, CPU), timed(compute, GPU)
    difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    cells = {
        "processor": format_duration(on_cpu),
        "GPU": format_duration(on_gpu),
        "speed-up": f"{on_cpu / on_gpu:.1f}",
        "relative difference of the results": f"{difference:.1g}",
    }
    return Row(what, cells)


def time_search(points: np.ndarray) -> Row:
    def search(device: str, rows: np.ndarray = points) -> np.ndarray:
        return exact_search(rows, rows, 11, thread_count(None), device).distances

    for device in CPU, GPU:
        search(device, points[:5000])
    return compare(f"exact search, {len(points):,} frames of {points.shape[1]} numbers", search)


def make_wav2vec2(folder: Path) -> Wav2Vec2:
    import transformers

    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return Wav2Vec2(model=str(folder), n_components=None)


def make_whisper(folder: Path) -> Whisper:
    import transformers

    transformers.WhisperModel(transformers.WhisperConfig(**WHISPER_BASE)).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return Whisper(model=str(folder))


def time_speech_encoder(what: str, features: Wav2Vec2 | Whisper, root: Path) -> Row:
    for device in CPU, GPU:
        features.prepare(device)
        features.extract(np.random.default_rng(0).uniform(-1, 1, 160_000), thread_count(None))

    def encode(device: str) -> np.ndarray:
        cache = Cache(Path(f"{features.model}-cache-{device}"))
        context = Context(cache, n_threads=thread_count(None), device=device)
        rows = encode_corpus(root, features, context)[:2000]
        return rows @ rows.T  # Rounding can rotate principal components, but not these products.

    return compare(what, encode)


def time_sentence_encoder(n_texts: int, folder: Path) -> Row:
    import transformers

    questions = pd.read_csv(QUESTIONS).text
    words = sorted(set(questions.str.lower().str.findall(r"\w+|[^\w\s]").explode()))
    transformers.BertModel(transformers.BertConfig(**MINILM)).save_pretrained(folder)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (folder / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    transformers.BertTokenizer.from_pretrained(folder, model_max_length=256).save_pretrained(folder)
    pairs = np.random.default_rng(0).choice(questions, (n_texts, 2))
    texts = np.array([" ".join(pair) for pair in pairs], object)

    def encode(device: str, rows: np.ndarray = texts) -> np.ndarray:
        context = Context(Cache(None), n_threads=thread_count(None), device=device)
        return encode_texts(SentenceEncoder.from_name(str(folder)), rows, context)

    for device in CPU, GPU:
        encode(device, texts[:100])
    return compare("sentence encoder", encode)


def encode_corpus(root: Path, recipe: FrameFeatures, context: Context) -> Rows:
    corpus = read_corpus(root, transcripts="none")
    return SpeechEncoder(Features(recipe)).fit_transform(corpus, context).rows


def measure(bench: Bench) -> Iterator[Row]:
    check_device(GPU)
    import_extra("sentence_transformers", extra="text", purpose="This benchmark")
    import torch

    torch.manual_seed(0)
    root = bench.speech()
    context = Context(bench.cache, n_threads=thread_count(None))
    frames = encode_corpus(root, Mfcc(), context)
    points = Space.fit(frames, covariance="diagonal").embed(frames[: bench.size(frames.shape[0])])
    yield time_search(points)
    with tempfile.TemporaryDirectory(dir=bench.folder, ignore_cleanup_errors=True) as folder:
        yield time_speech_encoder("speech encoder", make_wav2vec2(Path(folder, "wav2vec2")), root)
        yield time_speech_encoder("Whisper", make_whisper(Path(folder, "whisper")), root)
        yield time_sentence_encoder(bench.size(N_TEXTS), Path(folder, "text"))
    nearest_neighbors(points[:20_000], search="approximate")
    approximate = timed(nearest_neighbors, points, search="approximate")[0]
    yield time_row("approximate search of the same frames, on the processor", approximate)
    yield result_row("peak GPU memory, GiB", torch.cuda.max_memory_allocated() / 2**30, 1)
    yield result_row("the GPU", f"{torch.cuda.get_device_name()}, with torch {torch.__version__}")

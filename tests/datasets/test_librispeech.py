"""Mini LibriSpeech, tested on noise that has the names and lengths of the corpus's files."""

import hashlib
import shutil
import socket
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile

from benchmarks.harness import Bench
from measureprop import InputError
from measureprop.core.dataset import DEV, POOL, TEST, UNLABELED
from measureprop.datasets.librispeech import LibriSpeech, LibriSpeechUtterances, download, source
from measureprop.runtime.progress import _listener
from tests.speech.encoding import encode

TABLE = pd.read_csv(source.ALIGNMENTS, sep="\t")
LENGTHS = TABLE.groupby("utterance").end_sample.max().sort_values()


def find_shortest(speaker, count=1):
    return LENGTHS[LENGTHS.index.str.startswith(f"{speaker}-")][:count].to_dict()


def count_frames(lengths):
    return sum((length - 400) // 160 + 1 for length in lengths.values())


TRAIN_LENGTHS, DEV_LENGTHS, TEST_LENGTHS = (
    find_shortest(1088, 4),
    find_shortest(32),
    find_shortest(19),
)
UNALIGNED = {"1088-1-0000": 16_000}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("corpus") / "LibriSpeech", np.random.default_rng(0)
    others = {
        "19-1-0000": 16_000,
        "9999-1-0000": 16_000,
    }  # of a test speaker, and of an unknown one
    for name, length in (TRAIN_LENGTHS | DEV_LENGTHS | TEST_LENGTHS | UNALIGNED | others).items():
        folder = root.joinpath("train-clean-5", *name.split("-")[:2])
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{name}.flac", rng.uniform(-0.1, 0.1, length), 16_000)
    return root


def test_the_shipped_alignments_are_complete():
    assert (len(LENGTHS), len(TABLE)) == (925, 114_047)
    assert sorted(set(TABLE.phone)) == source.PHONES


def test_speakers_have_their_roles(root, context):
    dataset = encode(LibriSpeech(root=str(root)), context)
    counts = np.bincount(dataset.split)[[POOL, DEV, UNLABELED]]
    assert counts.tolist() == [
        count_frames(TRAIN_LENGTHS),
        count_frames(DEV_LENGTHS),
        count_frames(UNALIGNED),
    ]
    (name,) = TEST_LENGTHS
    phones = TABLE[TABLE.utterance == name]
    centres = 200 + 160 * np.arange(count_frames(TEST_LENGTHS))
    expected = phones.phone.to_numpy()[phones.end_sample.searchsorted(centres)]
    assert dataset.classes[dataset.outside.labels].tolist() == expected.tolist()
    assert (
        "forced alignments" in dataset.origin.caveat
        and "8 utterances in place" in dataset.origin.caveat
    )


def test_the_labelled_minutes_and_the_unlabelled_share_limit_the_recordings(root, context):
    def load(**settings):
        return encode(LibriSpeechUtterances(root=str(root), holdout=0, **settings), context).details

    assert (load()["labelled_recordings"], load()["unlabelled_recordings"]) == (6, 2)
    few = load(labelled_minutes=0.01, unlabeled_fraction=0.5)
    assert (few["labelled_recordings"], few["unlabelled_recordings"]) == (1, 4)


def test_seeds_can_share_their_test_recordings(root, context):
    def splits(**settings):
        data = LibriSpeechUtterances(root=str(root), holdout=0.34, **settings)
        return np.array([encode(data, replace(context, seed=seed)).split for seed in range(4)])

    free, fixed = splits(), splits(test_seed=0)
    assert len(np.unique(free == TEST, axis=0)) > 1
    assert len(np.unique(fixed == TEST, axis=0)) == 1 < len(np.unique(fixed == DEV, axis=0))
    assert (fixed[0] == free[0]).all()


def test_the_benchmarks_write_their_listed_subset(root, tmp_path, monkeypatch):
    corpus = shutil.copytree(root, tmp_path / "corpus")
    for audio in list(corpus.rglob("*.flac")):
        with audio.with_name("chapter.trans.txt").open("a") as file:
            file.write(f"{audio.stem} SOME WORDS\n")
    first, second = list(TRAIN_LENGTHS)[:2]
    subset = tmp_path / "subset.tsv"
    subset.write_text(f"utterance\tpart\n{first}\tlabelled\n{second}\tunlabelled\n")
    monkeypatch.setattr("benchmarks.librispeech.SUBSET", subset)
    monkeypatch.setenv("LIBRISPEECH_ROOT", str(corpus))
    for whole, n_recordings in (False, 2), (True, 8):
        tree = Bench(tmp_path, None, quick=False).speech(whole=whole)
        assert len(list(tree.rglob("*.flac"))) == n_recordings
        assert {path.read_text() for path in tree.rglob("*.txt")} == {"SOME WORDS\n"}
        (labels,) = tree.rglob("*.phn")
        assert labels.read_text().split()[2::3] == TABLE.phone[TABLE.utterance == first].tolist()


def test_a_wrong_root_is_named(root, context, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRISPEECH_ROOT", str(tmp_path))
    with pytest.raises(InputError, match="none of the aligned"):
        encode(LibriSpeech(), context)
    with pytest.raises(InputError, match="test speakers are missing"):
        encode(LibriSpeech(root=str(root / "train-clean-5" / "1088")), context)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(download.pooch, "os_cache", lambda name: tmp_path / name)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "measureprop"


@pytest.fixture
def server(root, tmp_path):
    """The address of the archive on a server of our own, and its file."""
    archive = shutil.make_archive(tmp_path / "site" / "a", "gztar", root.parent, root.name)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as httpd:
        Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{httpd.server_port}/a.tar.gz", tmp_path / archive
        httpd.shutdown()


def test_the_corpus_is_downloaded_once(server, cache, context, root, monkeypatch):
    url, archive = server
    monkeypatch.setattr(
        download, "CHECKSUM", f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    )
    reports = []
    token = _listener.set(lambda what, *_: reports.append(what))
    fetched = encode(LibriSpeech(url=url), context)
    _listener.reset(token)
    assert "download, MB" in reports
    archive.unlink()
    again, local = (
        encode(LibriSpeech(url=url), context),
        encode(LibriSpeech(root=str(root)), context),
    )
    assert fetched.fingerprint == again.fingerprint == local.fingerprint


def test_a_busy_server_and_a_truncated_download_are_retried(server, cache, monkeypatch):
    url, archive = server
    content = archive.read_bytes()
    monkeypatch.setattr(download, "CHECKSUM", f"md5:{hashlib.md5(content).hexdigest()}")
    answers = [(503, b""), (200, content[:100]), (200, content)]

    def answer(handler):
        status, body = answers.pop(0)
        handler.send_response(status)
        handler.send_header("Content-Length", len(content) * bool(body))
        handler.end_headers()
        handler.wfile.write(body)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", answer)
    assert list(download.download_corpus(url).rglob("*.flac")) and not answers


def test_a_failed_download_names_its_cause_and_leaves_nothing(server, cache):
    url, _ = server
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        offline = f"http://127.0.0.1:{not_listening.getsockname()[1]}/a.tar.gz"
        for address, cause in (url, "checksum"), (f"{url}x", "404"), (offline, "no connection"):
            with pytest.raises(InputError, match=f"{cause}.*LIBRISPEECH_ROOT"):
                download.download_corpus(address)
    assert not [path for path in cache.iterdir() if path.suffix != ".lock"]

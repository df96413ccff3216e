"""Records what a release offers and writes, for the tests beside this file.

    PYTHONPATH=RELEASE/src python -m tests.promises.record RELEASE tests/data/v1

RELEASE is a checkout of that release. The stored inputs are generated, so no licence applies.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from sklearn.datasets import make_moons

from tests.promises.interface import command_line, signatures

TRAIN_TABLE = "dataset=table dataset.path=inputs/train.csv dataset.label_column=kind"
NEW_TABLE = "dataset=table dataset.path=inputs/new.csv"
TRAIN_SPEECH = "dataset=speech dataset.root=inputs/train dataset.holdout=0"
NEW_SPEECH = "dataset=speech dataset.root=inputs/new"
SMALL_PRIOR = "method=mp_prior +method.prior.hidden_units=16"
TABLE_MODELS = {
    **{
        name: f"method={name}"
        for name in ("mp", "mp_no_entropy", "sq_loss", "poisson", "bnsm", "s3pcm")
    },
    "mlp": "method=mlp method.hidden_units=16",
    "mp_prior": SMALL_PRIOR,
    "mp_logistic_prior": "method=mp_prior "
    "method.prior._target_=sklearn.linear_model.LogisticRegression",
    "mp_int16_ordered": "method=mp method.dtype=int16 graph.ordering=rcm "
    "graph.covariance=full graph.bandwidth=rms",
}
SPEECH_MODELS = {
    "mfcc": "features=mfcc",
    "plp": "features=plp features.n_components=6 method=s3pcm",
    "wav2vec2": "features=wav2vec2 features.n_components=6 features.layer=1",
}
# Each model's name, the command that fitted it, and the command that applies it.
MODELS = [(name, f"{TRAIN_TABLE} {method}", NEW_TABLE) for name, method in TABLE_MODELS.items()]
MODELS += [
    (name, f"{TRAIN_SPEECH} {features}", NEW_SPEECH) for name, features in SPEECH_MODELS.items()
]
ENDLESS = f"{TRAIN_TABLE} export=false method.tol=0 method.max_iter=300"
INTERRUPTED = {name: f"{ENDLESS} method={name}" for name in ("mp", "sq_loss", "poisson")}
TONES = {"low": 300, "mid": 900, "high": 2500}


def write_tones(path, names, labelled):
    rng = np.random.default_rng(len(path.stem))
    seconds = np.arange(3200) / 16000
    samples = np.concatenate([0.3 * np.sin(2 * np.pi * TONES[name] * seconds) for name in names])
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples + rng.normal(scale=0.02, size=len(samples)), 16000)
    if labelled:
        lines = [
            f"{3200 * place} {3200 * (place + 1)} {name}\n" for place, name in enumerate(names)
        ]
        path.with_suffix(".phn").write_text("".join(lines))


def write_inputs(folder):
    write_tones(folder / "train/a.flac", ["low", "mid", "high"], labelled=True)
    write_tones(folder / "train/bb.flac", ["high", "low", "mid"], labelled=False)
    write_tones(folder / "new/ccc.flac", ["mid", "high", "low"], labelled=False)
    X, truth = make_moons(160, noise=0.08, random_state=0)
    kinds = np.where(np.arange(160) < 30, np.array(["upper", "lower"])[truth], "")
    table = pd.DataFrame(
        {"id": np.arange(160), "a": X[:, 0].round(4), "b": X[:, 1].round(4), "kind": kinds}
    )
    table[:120].to_csv(folder / "train.csv", index=False)
    table[120:].drop(columns="kind").to_csv(folder / "new.csv", index=False)


def record(release, work):
    def line(overrides):
        return [sys.executable, str(release / "run.py"), *overrides.split()]

    def run(overrides):
        subprocess.run(line(overrides), cwd=work, check=True)

    write_inputs(work / "inputs")
    for name, fitting, applying in MODELS:
        run(f"{fitting} save_model=models/{name} results_dir=other hydra.run.dir=fitted/{name}")
        run(f"{applying} load_model=models/{name} results_dir=other hydra.run.dir=applied/{name}")
    for name, overrides in INTERRUPTED.items():
        with subprocess.Popen(
            line(f"{overrides} results_dir={name} checkpoint_seconds=0"), cwd=work
        ) as process:
            while process.poll() is None and not list(
                work.glob(f"{name}/cache/checkpoints/*/[1-9]?")
            ):
                time.sleep(0.001)
            process.kill()
        shutil.copytree(work / name / "cache/checkpoints", work / "checkpoints" / name)
    run(f"{TRAIN_TABLE} hydra.run.dir=results/runs/table")
    run("-m dataset=digits method=sq_loss seed=0,1 hydra.sweep.dir=results/runs/sweep")
    run("method=mp dataset=timit fraction=0.05 results_dir=other hydra.run.dir=main")
    (work / "interface.json").write_text(
        json.dumps({"signatures": signatures(), "keys": command_line()}, indent=1)
    )


def keep(work, target):
    unwanted = shutil.ignore_patterns(".*", "*.png", "*.lock", "*.yaml", "cache", "scratch")
    for name in ("inputs", "models", "checkpoints", "results"):
        shutil.copytree(work / name, target / name, ignore=unwanted)
    for name in ("fitted", "applied"):
        shutil.copytree(
            work / name, target / name, ignore=shutil.ignore_patterns(".*", "*.png", "result.json")
        )
    # An MLflow store is mostly empty pages.
    shutil.make_archive(target / "results", "gztar", target, "results")
    shutil.rmtree(target / "results")
    shutil.copy(work / "main/result.json", target / "main-result.json")
    shutil.copy(work / "interface.json", target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), Path(folder))
        keep(Path(folder), Path(sys.argv[2]))

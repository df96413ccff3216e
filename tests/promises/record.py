"""Record what a release writes, and the examples of its manual, for the tests beside this file.

    python -m tests.promises.record CHECKOUT_OF_THE_RELEASE v4

Add the release to releases.py first. The inputs in tests/data/v1/inputs are generated: two moons,
and tones of three pitches. recorded_inputs.py generated those in tests/data/v4/inputs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.helpers import DATA, code_blocks
from tests.promises.releases import INTERRUPTED, RELEASES


def record(checkout, release, work):
    def start(overrides):
        line = [sys.executable, str(checkout / "run.py"), *overrides.split()]
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        return subprocess.Popen(line, cwd=work, env=environment)

    def run(overrides):
        assert start(overrides).wait() == 0

    for name in ("v1/inputs", "v4/inputs", "faults"):
        shutil.copytree(DATA / name, work / name)
    for name, (fitting, applying) in release.models.items():
        run(f"{fitting} save_model=models/{name} results_dir=other")
        run(f"{applying} load_model=models/{name} results_dir=other hydra.run.dir=applied/{name}")
    for name, overrides in INTERRUPTED.items():
        with start(f"{overrides} results_dir={name} checkpoint_seconds=0") as process:
            while process.poll() is None and not any(work.glob(f"{name}/cache/check*/*/[1-9]?")):
                time.sleep(0.001)
            process.kill()
        shutil.copytree(work / name / "cache/checkpoints", work / "checkpoints" / name)
    for name, overrides in release.runs.items():
        mode = "sweep" if overrides.startswith("-m") else "run"
        run(f"{overrides} hydra.{mode}.dir=results/runs/{name}")


def copy_to_test_data(checkout, work, target):
    unwanted = (".*", "*.png", "*.lock", "*.yaml", "cache", "scratch")
    for name in ("models", "checkpoints", "results"):
        shutil.copytree(work / name, target / name, ignore=shutil.ignore_patterns(*unwanted))
    # The JSON files and transcripts.csv describe a run in words, so they aren't compared.
    no_answers = shutil.ignore_patterns(*unwanted, "*.json", "transcripts.csv")
    shutil.copytree(work / "applied", target / "applied", ignore=no_answers)
    (target / "results/trials").mkdir()
    for path in checkout.glob("results/trials/theory.*"):
        shutil.copy(path, target / "results/trials")
    shutil.make_archive(
        target / "results", "gztar", target, "results"
    )  # SQLite's empty pages compress well.
    shutil.rmtree(target / "results")

    pages = ["README.md", "data/README.md", *sorted(checkout.glob("docs/*.md"))]
    manual = {
        (checkout / page).relative_to(checkout).as_posix(): code_blocks(checkout / page)
        for page in pages
    }
    (target / "manual.json").write_text(json.dumps(manual, indent=1) + "\n")


if __name__ == "__main__":
    checkout, name = Path(sys.argv[1]).resolve(), sys.argv[2]
    with tempfile.TemporaryDirectory() as folder:
        record(checkout, RELEASES[name], Path(folder))
        copy_to_test_data(checkout, Path(folder), DATA / name)

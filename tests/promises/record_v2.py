"""Save models of format 2 with the release that wrote it, and record their answers.

From the checkout: python -m tests.promises.record_v2 CHECKOUT_OF_044a186
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import FAULTS, V1

V2 = V1.with_name("v2")
MIXED = f"dataset=table dataset.path={FAULTS}/tables/gaps_and_categories.csv"
CATEGORIES = f"dataset=table dataset.path={FAULTS}/defaults/cats.csv"
SPEECH = f"dataset=speech dataset.root={V1}/inputs"
OTHERS = ("mp", "sq_loss", "poisson", "mbo", "logistic", "forest_logistic")
FOREST_ALONE = " ".join(f"method.candidates.{name}=null" for name in OTHERS)
FOREST_ALONE += " method.few_labels=forest +method.candidates.forest.n_estimators=5"
# Each model's name, the command that fitted it, and the command that applies it.
MODELS = {
    "mp": (f"{CATEGORIES} dataset.label_column=kind", CATEGORIES),
    "auto": (f"{MIXED} dataset.label_column=status method=auto", MIXED),
    "forest": (f"{MIXED} dataset.label_column=status method=auto {FOREST_ALONE}", MIXED),
    "speech": (f"{SPEECH}/train dataset.holdout=0", f"{SPEECH}/new"),
}


def record(release, work):
    def run(overrides):
        line = [sys.executable, str(release / "run.py"), *overrides.split()]
        subprocess.run(
            line, cwd=work, env=os.environ | {"PYTHONPATH": f"{release}/src"}, check=True
        )

    for name, (fitting, applying) in MODELS.items():
        run(f"{fitting} save_model=models/{name}")
        run(f"{applying} load_model=models/{name} hydra.run.dir=applied/{name}")
    for folder in ("models", "applied"):
        unwanted = shutil.ignore_patterns(".*", "*.png", "result.json")
        shutil.copytree(work / folder, V2 / folder, ignore=unwanted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), Path(folder))

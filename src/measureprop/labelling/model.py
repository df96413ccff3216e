"""A fitted model without its training state, and the folder that it is saved as."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock

from measureprop.core.calibration import Calibration
from measureprop.core.coverage import Coverage
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior, without_answers
from measureprop.estimators.method import Method
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.propagation_base import is_classifier
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.features.choice import Features
from measureprop.hmm.decoder import Decoder
from measureprop.labelling.training import Trained
from measureprop.model_selection.best_of import BestOf
from measureprop.runtime.settings import Runtime
from measureprop.runtime.storage import MANIFEST, is_hidden, write_entry
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.encoder import SpeechEncoder
from measureprop.storage.codecs import COVERAGE, DECODER, MODEL_VERSION, encode
from measureprop.storage.disclosure import describe_contents
from measureprop.storage.row_encoder import decode_row_encoder, encode_row_encoder
from measureprop.storage.skops_archives import dump_archive
from measureprop.storage.speech_encoder import decode_speech_encoder, encode_speech_encoder
from measureprop.storage.upgrade import read_model
from measureprop.tables.row_encoder import RowEncoder
from measureprop.utils.checks import InputError
from measureprop.utils.text import printable

logger = logging.getLogger(__name__)


def _files_of_model(folder: Path) -> set[str]:
    """Return the names of the files that belong to the model in this folder, if it has one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_text("utf-8-sig"))
        if manifest["kind"] == "model":
            return {MANIFEST, *(f"{name}.npy" for name in manifest["arrays"])}
    return set()


def check_destination(path: str | Path) -> Path:
    """Refuse a folder that holds anything besides an earlier model and hidden files."""
    folder = Path(path).expanduser().resolve()
    if folder.is_file():
        raise InputError(f"{path} is a file. To save a model, name a new folder.")
    others = {file.name for file in folder.glob("*") if not is_hidden(file)}
    if others := others - _files_of_model(folder):
        raise InputError(
            f"{path} holds other files, such as {printable(min(others))}. To save a model, name a "
            "new folder or an earlier model."
        )
    return folder


def check_takes_new_rows(dataset: Dataset) -> None:
    if dataset.weights is not None:
        raise InputError(
            "A model on given edges can't find the neighbours of new rows, so it can't be saved "
            "or applied to other data."
        )


def check_savable(method: Method) -> None:
    """Raise before any work if a model of this method, or of a candidate, could not be saved."""
    estimator = method.estimator
    if isinstance(estimator, BestOf):
        for candidate in estimator.methods():
            check_savable(candidate)
    third_party = getattr(estimator, "prior", None) if method.is_ours else estimator
    if is_classifier(third_party) and not isinstance(third_party, SupervisedMLP | SmoothedFeatures):
        dump_archive(third_party)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A predictor, and all that new data needs to get the columns that it was fitted on."""

    method: str
    predictor: Predictor
    classes: np.ndarray
    n_columns: int
    features: Features
    encoder: RowEncoder | SpeechEncoder
    decoder: Decoder | None
    calibration: Calibration | None
    coverage: Coverage | None
    aligner: Aligner | None

    @classmethod
    def of(cls, trained: Trained, method: str, features: Features) -> Self:
        task = trained.learner.task
        dataset = task.dataset
        check_takes_new_rows(dataset)
        graph = task.graph_settings.updated(trained.learner.graph_changes)
        # Speech is normalised by speaker, and under the cosine metric a row's size means nothing.
        has_units = features.recipe is None and graph.metric != "cosine"
        return cls(
            method=method,
            predictor=trained.fitted.predictor,
            classes=trained.fitted.posterior.classes,
            n_columns=int(dataset.rows.shape[1]),
            features=features,
            encoder=dataset.origin.encoder,
            decoder=trained.decoder,
            calibration=trained.calibrations.of_new_rows,
            coverage=Coverage.fit(dataset.rows, dataset) if has_units else None,
            aligner=trained.aligning.aligner if trained.aligning else None,
        )

    def posterior_of(self, dataset: Dataset, runtime: Runtime) -> Posterior:
        """Predict new rows. Those that are unlike any training row are marked as not reached."""
        rows = dataset.rows
        if rows.shape[1] != self.n_columns:
            raise InputError(
                f"The model was fitted on rows of {self.n_columns} numbers, "
                f"but these have {rows.shape[1]}."
            )
        is_far = self.coverage.find_far_rows(dataset) if self.coverage else None
        posterior = self.predictor.posterior(rows, self.classes, runtime)
        if self.calibration:
            posterior = self.calibration.apply(posterior)
        return without_answers(
            without_answers(posterior, is_far), getattr(dataset.origin, "lacks_features", None)
        )

    def save(self, path: str | Path) -> Path:
        """Write the model's folder, and log which of the user's data it holds."""
        folder = check_destination(path)
        folder.parent.mkdir(parents=True, exist_ok=True)
        recipe = self.features.recipe
        content = {
            "predictor": self.predictor,
            "classes": self.classes,
            "learnt": encode_row_encoder(self.encoder)
            if isinstance(self.encoder, RowEncoder)
            else encode_speech_encoder(self.encoder),
            "decoder": self.decoder and DECODER.split(self.decoder),
            "calibration": self.calibration,
            "coverage": self.coverage and COVERAGE.split(self.coverage),
            "aligner": self.aligner,
        }
        lock = FileLock(folder.with_name(f".{folder.name}.lock"))
        with lock, write_entry(folder, "model", MODEL_VERSION) as writer:
            writer.info.update(
                content=encode(content, writer),
                n_columns=self.n_columns,
                method=self.method,
                features=self.features.settings | (recipe.pinned_settings() if recipe else {}),
                features_code=self.features.code,
            )
        has_dictionary = self.aligner is not None and bool(self.aligner.lexicon.dictionary)
        logger.info("%s", describe_contents(writer.info, has_dictionary))
        return folder

    @classmethod
    def read(cls, path: str | Path, build_features: Callable[[dict[str, Any]], Features]) -> Self:
        """Open a model of any format version. `build_features` gets its stored settings."""
        info, content = read_model(Path(path).expanduser())
        features = build_features(info["features"])
        if features.code and info["features_code"] not in (None, features.code):
            logger.warning("The code of the model's features has changed since it was fitted.")
        return cls(
            method=info["method"],
            predictor=content["predictor"],
            classes=content["classes"],
            n_columns=info["n_columns"],
            features=features,
            encoder=decode_speech_encoder(content["learnt"], features)
            if features.recipe
            else decode_row_encoder(content["learnt"]),
            decoder=DECODER.build(content["decoder"]) if content["decoder"] else None,
            calibration=content["calibration"],
            coverage=COVERAGE.build(content["coverage"]) if content["coverage"] else None,
            aligner=content["aligner"],
        )

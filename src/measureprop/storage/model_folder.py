"""Saving a `Model` as a folder of arrays and JSON, and loading it."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.propagation_base import is_classifier
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.features.choice import Features
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.calibration import Calibrations
from measureprop.runtime.storage import MANIFEST, is_hidden, write_entry
from measureprop.speech.encoder import SpeechEncoder
from measureprop.speech.predictions import SpeechOutput
from measureprop.storage.codecs import COVERAGE, DECODER, MODEL_VERSION, encode
from measureprop.storage.disclosure import describe_contents
from measureprop.storage.row_encoder import decode_row_encoder, encode_row_encoder
from measureprop.storage.skops_archives import dump_archive
from measureprop.storage.speech_encoder import decode_speech_encoder, encode_speech_encoder
from measureprop.storage.upgrade.model import read_model
from measureprop.tables.predictions import RowOutput
from measureprop.tables.row_encoder import RowEncoder
from measureprop.utils.checks import InputError
from measureprop.utils.text import escape_name
from measureprop.workflow.model import Model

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
            f"{path} holds other files, such as {escape_name(min(others))}. To save a model, name "
            "a new folder or an earlier model."
        )
    return folder


def check_savable(estimator: PartlyLabelledClassifier, transformer: Any = None) -> None:
    """Raise before any work if this estimator, a candidate or the features could not be saved."""
    if transformer is not None:
        dump_archive(transformer)
    if isinstance(estimator, BestOf):
        for candidate in estimator.make_candidates().values():
            check_savable(candidate)
    # A transductive classifier is not saved itself, but only its answers.
    if isinstance(estimator, Method) and not estimator.is_transductive:
        dump_archive(estimator.estimator)
    prior = getattr(estimator, "prior", None)
    if is_classifier(prior) and not isinstance(prior, SupervisedMLP | SmoothedFeatures):
        dump_archive(prior)


def _split_stages(model: Model) -> dict[str, Any]:
    """Return the stored parts of the model's encoder and output stage. Unused parts are None."""
    encoder, output = model.encoder, model.output
    parts: dict[str, Any] = dict.fromkeys(
        ("learnt", "decoder", "calibration", "coverage", "aligner", "retimer")
    )
    if isinstance(encoder, SpeechEncoder) and isinstance(output, SpeechOutput):
        return parts | {
            "learnt": encode_speech_encoder(encoder),
            "decoder": output.decoder and DECODER.split(output.decoder),
            "aligner": output.aligner,
            "retimer": output.retimer,
        }
    assert isinstance(encoder, RowEncoder) and isinstance(output, RowOutput)
    return parts | {
        "learnt": encode_row_encoder(encoder),
        "calibration": output.calibrations.of_new_rows,
        "coverage": output.coverage and COVERAGE.split(output.coverage),
    }


def _build_stages(content: dict[str, Any], features: Features) -> dict[str, Any]:
    """Return the encoder and the output stage that these stored parts describe."""
    if features.recipe is not None:
        decoder = content["decoder"] and DECODER.build(content["decoder"])
        return {
            "encoder": decode_speech_encoder(content["learnt"], features),
            "output": SpeechOutput(decoder, content["aligner"], retimer=content["retimer"]),
        }
    coverage = content["coverage"] and COVERAGE.build(content["coverage"])
    return {
        "encoder": decode_row_encoder(content["learnt"]),
        "output": RowOutput(Calibrations(of_new_rows=content["calibration"]), coverage),
    }


def save_model(model: Model, path: str | Path) -> Path:
    """Write the model's folder, and log which of the user's data it holds."""
    folder = check_destination(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    features = model.encoder.features if isinstance(model.encoder, SpeechEncoder) else Features()
    pinned = features.recipe.pinned_settings() if features.recipe else {}
    content = {"predictor": model.predictor, "classes": model.classes} | _split_stages(model)
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    with lock, write_entry(folder, "model", MODEL_VERSION) as writer:
        writer.info.update(
            content=encode(content, writer),
            n_columns=model.n_columns,
            method=model.method,
            features=features.settings | pinned,
            features_code=features.code,
        )
    aligner: Any = content["aligner"]
    logger.info("%s", describe_contents(writer.info, bool(aligner and aligner.lexicon.dictionary)))
    return folder


def load_model(path: str | Path, build_features: Callable[[dict[str, Any]], Features]) -> Model:
    """Open a model of any format version. `build_features` gets the features' stored settings."""
    info, content = read_model(Path(path).expanduser())
    features = build_features(info["features"])
    if features.code and info["features_code"] not in (None, features.code):
        logger.warning("The code of the model's features has changed since it was fitted.")
    return Model(
        method=info["method"],
        predictor=content["predictor"],
        classes=content["classes"],
        n_columns=info["n_columns"],
        **_build_stages(content, features),
    )

"""Translating the configuration in an earlier release's result.json, so that its run repeats."""

from typing import Any

# This maps a key and value that an earlier release stored to their replacement, or to None.
RENAMED_SETTINGS: dict[tuple[str, object], tuple[str, object] | None] = {
    ("_target_", "measureprop.datasets.speech.Speech"): ("_target_", "measureprop.speech.Corpus"),
    ("_target_", "measureprop.datasets.table.UserTable"): ("_target_", "measureprop.tables.Table"),
    ("ordering", "rcm"): ("ordering", "multilevel"),
    ("balance_classes", False): None,
    ("balance_classes", True): ("class_proportions", "labels"),
}
# A run that lacks one of these keys behaved as if it had this value, which is not today's default.
ADDED_TO_GRAPH = {"one_sided": 1.0, "discriminant_axes": 0}
ADDED_TO_DATASETS: dict[str, dict[str, Any]] = {
    "measureprop.tables.Table": {"text_columns": []},
    "measureprop.speech.Corpus": {"transcripts": "none", "canonical_phones": True},
}
# Up to release 0.2, this was S3PCM's default `sigma_factor`, and it left the basis to the data.
# Today None does that, and any number selects the Gaussian basis.
FORMER_SIGMA_FACTOR = 0.35


def _rename_settings(node: Any) -> Any:
    """Translate a stored configuration, or a part of one, to the current keys and values."""
    if not isinstance(node, dict):
        return node
    kept, replaced = {}, {}
    for key, value in node.items():
        choices = value if isinstance(value, list) else [value]  # A list is a grid's values.
        former = [(key, one) for one in choices if isinstance(one, str | bool)]
        if not any(pair in RENAMED_SETTINGS for pair in former):
            kept[key] = _rename_settings(value)
            continue
        pairs = [RENAMED_SETTINGS.get((key, one), (key, one)) for one in choices]
        values = [pair and pair[1] for pair in pairs]
        if new := next(filter(None, pairs), None):
            replaced[new[0]] = values if isinstance(value, list) else values[0]
    return kept | replaced


def _is_s3pcm(node: dict[str, Any]) -> bool:
    target = str(node.get("_target_"))
    return target.startswith("measureprop.") and target.endswith(".S3PCM")


def _unset_sigma_factor(node: Any) -> Any:
    """Replace the former default by None in every S3PCM within a method's settings."""
    if isinstance(node, list):
        return [_unset_sigma_factor(item) for item in node]
    if not isinstance(node, dict):
        return node
    if _is_s3pcm(node) and node.get("sigma_factor") == FORMER_SIGMA_FACTOR:
        return node | {"sigma_factor": None}
    return {key: _unset_sigma_factor(value) for key, value in node.items()}


def _upgrade_sigma_factor(config: dict[str, Any]) -> dict[str, Any]:
    """Keep the basis that S3PCM chose, as the method, within it, or in each cell of a grid."""
    method, grid = config["method"], config["tune"].get("method") or {}
    config = config | {"method": _unset_sigma_factor(method)}
    chooses_basis = _is_s3pcm(method) and "auto" in grid.get("basis", [method.get("basis", "auto")])
    if chooses_basis and "sigma_factor" in grid:
        factors = [None if one == FORMER_SIGMA_FACTOR else one for one in grid["sigma_factor"]]
        config["tune"] = config["tune"] | {"method": grid | {"sigma_factor": factors}}
    return config


def upgrade_features(settings: dict[str, Any]) -> dict[str, Any]:
    """Up to release 0.2, `Wav2Vec2` padded the input of a Whisper model to 30 s."""
    target = str(settings.get("_target_"))
    is_ours = target.startswith("measureprop.") and target.endswith(".Wav2Vec2")
    return {"full_window": True} | settings if is_ours else settings


def upgrade_config(result: dict[str, Any]) -> dict[str, Any]:
    """Return the configuration that makes today's command do what the run of a result.json did."""
    config = _rename_settings(result["config"])
    if "commits" not in result:  # Only the results of releases after 0.2 have this key.
        config = _upgrade_sigma_factor(config)
    added_to_dataset = ADDED_TO_DATASETS.get(config["dataset"].get("_target_"), {})
    return config | {
        "graph": ({} if "_target_" in config["graph"] else ADDED_TO_GRAPH) | config["graph"],
        "features": upgrade_features(config["features"]),
        "dataset": added_to_dataset | config["dataset"],
    }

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
ADDED_TO_GRAPH = {"one_sided": 1.0}
ADDED_TO_DATASETS: dict[str, dict[str, Any]] = {
    "measureprop.tables.Table": {"text_columns": []},
    "measureprop.speech.Corpus": {"transcripts": "none"},
}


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


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the configuration that makes today's command do what a stored run did."""
    config = _rename_settings(stored)
    added_to_dataset = ADDED_TO_DATASETS.get(config["dataset"].get("_target_"), {})
    return config | {
        "graph": ADDED_TO_GRAPH | config["graph"],
        "dataset": added_to_dataset | config["dataset"],
    }

"""Converting overrides, as people type them, into the form that Hydra's grammar needs."""

import argparse
import re
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from measureprop.app.config import CONFIG_DIR
from measureprop.utils.checks import InputError

PATH_KEYS = (
    *("results_dir", "out", "cache_dir", "save_model", "load_model", "draws"),
    *("dataset.path", "dataset.root", "dataset.labels", "dataset.edges"),
    *("dataset.segments", "dataset.stp_root", "dataset.dictionary", "dataset.groups"),
)
# The values of these keys are text, even if they look like numbers or lists.
TEXT_KEYS = (
    *PATH_KEYS,
    *("dataset.label_column", "dataset.sheet", "dataset.tier", "dataset.empty_label"),
    *("dataset.edge_weight", "dataset.split_column", "dataset.group_column", "dataset.text_model"),
    *("dataset.caveat", "dataset.encoding", "features.model", "hydra.run.dir", "hydra.sweep.dir"),
)
LABEL_MAP = "dataset.label_map"
WINDOWS_PATH = re.compile(r"\\\\[^\\]+\\|[A-Za-z]:\\|\.\.?\\")  # \\server\, C:\, .\ or ..\
METHOD_ADVICE = "Add method=mp, or another method. Tables and arrays use auto by default."


def _parse(argument: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None


def _quote_text(value: str) -> str:
    """Quote a value, unless Hydra already reads it as the same text or as null."""
    parsed = None if WINDOWS_PATH.match(value) else _parse(f"key={value}")
    if parsed and not parsed.is_sweep_override() and isinstance(parsed.value(), str | None):
        return value
    return QuotedString(value, Quote.single).with_quotes()


def _quote_each(values: str) -> str:
    return ",".join(_quote_text(value.strip()) for value in values.split(","))


def _quote_class_mapping(value: str) -> str:
    """Quote a mapping whose keys Hydra would refuse, as in {Föhre:5}, or change, as in {1.10:5}."""
    parsed = _parse(f"key={value}")
    mapping = parsed.value() if parsed else None
    if isinstance(mapping, dict) and all(type(name) in (str, int) for name in mapping):
        return value
    return _quote_text(value)


def _is_parsed_as_meant(parsed: Override | None, *, is_text: bool, is_sweep: bool) -> bool:
    """Return whether Hydra has parsed an override as the user meant it."""
    if parsed is None:
        return False
    if not is_text:
        return True
    if parsed.is_sweep_override():
        return is_sweep  # In a single run, the comma is part of the text.
    return isinstance(parsed.value(), str | None)


def quote_override(argument: str, *, is_sweep: bool = False) -> str:
    """Quote a value that Hydra would refuse, such as données.csv, or take for a number."""
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if not equals or key.startswith(("-", "~")):
        return argument
    # Hydra's grammar would take the backslashes of a Windows path for escapes.
    has_path = any(map(WINDOWS_PATH.match, value.removeprefix("[").split(",")))
    parsed = None if has_path and not value.startswith(("'", '"')) else _parse(argument)
    if name.startswith(LABEL_MAP):  # Users may add its keys without a `+`.
        key = f"++{name}"
        argument = f"{key}={value}"
    if name.startswith("method.class_") and value.startswith("{"):
        mappings = re.split(r"(?<=\}),(?=\{)|,(?![^{]*\})", value) if is_sweep else [value]
        return f"{key}={','.join(map(_quote_class_mapping, mappings))}"
    is_text = name in TEXT_KEYS or (name == "dataset.transcript_tier" and not value.startswith("["))
    if _is_parsed_as_meant(parsed, is_text=is_text, is_sweep=is_sweep):
        return argument
    if not is_text and value.startswith("[") and value.endswith("]"):
        return f"{key}=[{_quote_each(value[1:-1])}]"
    if is_sweep and not value.startswith("{"):
        return f"{key}={_quote_each(value)}"
    return f"{key}={_quote_text(value)}"


def check_auto_keys(arguments: list[str]) -> None:
    """Reject a key such as method.nu under method=auto, for which Hydra would advise a `+`."""
    given = dict(argument.partition("=")[::2] for argument in arguments)
    method = given.get("method")
    for path in CONFIG_DIR.glob("dataset/*.yaml"):  # A data set's file may choose the method.
        if method is None and path.stem == given.get("dataset"):
            method = OmegaConf.select(OmegaConf.load(path), "defaults.0.override /method")
    if method != "auto":
        return
    known = OmegaConf.load(CONFIG_DIR / "method" / "auto.yaml").method
    for key in given:
        group, _, name = key.lstrip("+").partition(".")
        if group == "method" and name and name.partition(".")[0] not in known:
            raise InputError(f"method=auto has no setting {key.lstrip('+')}. {METHOD_ADVICE}")


def make_paths_absolute(config: DictConfig, start: str) -> None:
    """Resolve relative paths against `start`, the folder that hydra.job.chdir=true leaves."""
    for key in (*PATH_KEYS, LABEL_MAP):
        value = OmegaConf.select(config, key, throw_on_resolution_failure=False)
        if isinstance(value, str) and not value.startswith("{"):
            OmegaConf.update(config, key, str(start / Path(value).expanduser()))


@cache
def patch_argparse_for_hydra() -> None:
    """Let Hydra 1.3 pass a lazy object as a help text, which argparse rejects in Python 3.14."""
    add_argument = argparse.ArgumentParser.add_argument

    def add_then_set_help(*arguments: Any, **options: Any) -> argparse.Action:
        if isinstance(options.get("help"), str | None):
            return add_argument(*arguments, **options)
        lazy_help = options.pop("help")
        action = add_argument(*arguments, **options)
        action.help = lazy_help
        return action

    argparse.ArgumentParser.add_argument = add_then_set_help  # type: ignore[method-assign]

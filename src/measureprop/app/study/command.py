"""`measureprop study=NAME`: run or resume a study, and write its table, figure and report."""

import re
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import Timeout

from measureprop.app import startup
from measureprop.app.config import CONFIG_DIR
from measureprop.app.study import folder as files
from measureprop.app.study.results import (
    draw_recorded,
    redraw,
)
from measureprop.app.study.runner import run_trials
from measureprop.app.study.spec import Request, find_study, read_study
from measureprop.utils.checks import InputError, check_number

# The command reads these keys itself, and does not pass them to the jobs.
COMMAND_KEYS = ("study", "repeat", "results_dir", "force", "draw_only")

if TYPE_CHECKING:
    from measureprop.app.tracking.store import Store


def _parse_arguments(arguments: list[str]) -> Request:
    request, words = Request(arguments, {}, [], [], []), iter(arguments)
    for word in words:
        key, equals, value = word.partition("=")
        if key in ("--config-dir", "-cd"):
            folder = Path(value if equals else next(words, "")).expanduser().resolve()
            if not folder.is_dir():
                raise InputError(f"--config-dir is {folder}, which is not a folder.")
            request.config_dirs.append(folder)
        elif key.lstrip("+") in COMMAND_KEYS:
            request.keys[key.lstrip("+")] = value
        elif key.lstrip("+") == "out":
            raise InputError(
                "out names one run's folder. A study writes to results_dir/studies/NAME, so set "
                "results_dir or study.name."
            )
        elif key == "minutes":  # It becomes the deadline after which no trial starts.
            minutes = pd.to_numeric(value, errors="coerce")
            check_number("minutes", minutes, at_least=0)
            request.hydra_overrides.append(f"deadline={time.time() + 60 * minutes}")
        elif key.lstrip("+~").startswith(("hydra.", "hydra/")):
            request.hydra_overrides.append(word)
        elif word not in ("-m", "--multirun"):
            request.overrides.append(word)
    return request


def run_study(
    arguments: list[str], open_store: "Callable[[Path], Store]" = startup.open_store
) -> Path:
    """Do what `measureprop` does with these arguments, and return the study's folder.

    One of the arguments is study=NAME, or repeat= with the folder of a study.
    """
    request = _parse_arguments(arguments)
    studies = Path(request.keys.get("results_dir", "results")).expanduser().resolve() / "studies"
    given_path = Path(request.keys.get("repeat") or request.keys["study"]).expanduser().resolve()
    if (given_path / files.ABOUT_FILE).is_file():
        if request.is_set("draw_only"):
            redraw(given_path, request.overrides)
            return given_path
        if "repeat" not in request.keys:
            raise InputError(
                f"{given_path} holds a study's results. Add draw_only=true to draw them, or run "
                "the study again with repeat=."
            )
        about = files.read_json(given_path / files.ABOUT_FILE)
        study = read_study(
            given_path / files.STUDY_FILE,
            [],
            [f"study.name={about['name']}_repeat", *request.overrides],
        )
        request.config_dirs.extend(
            path for path in map(Path, about["config_dirs"]) if path.is_dir()
        )
        path, past = study.path, given_path
        working_dir = about["working_dir"] if Path(about["working_dir"]).is_dir() else "."
    else:
        path, past, working_dir = find_study(request.keys["study"], request.config_dirs), None, "."
        # The user's methods lie beside the study file or, if that is in study/, one level up.
        config_dir = path.parents[1] if path.parent.name == "study" else path.parent
        if config_dir not in (CONFIG_DIR, *request.config_dirs):
            request.config_dirs.append(config_dir)
        study = read_study(path, request.config_dirs, request.overrides)

    if not re.fullmatch(r"\w[^/\\]*", study.name):
        raise InputError(f"study.name={study.name} can't be the name of a folder.")
    folder = studies / study.name
    previous_file = Path(files.read_json(folder / files.ABOUT_FILE).get("file", path))
    if previous_file != path and previous_file.is_file():
        raise InputError(
            f"{folder} holds the results of {previous_file}. Choose another folder for {path} with "
            "study.name=NAME."
        )
    if not request.is_set("draw_only"):
        try:
            with chdir(working_dir):
                run_trials(study, request, folder, past, open_store)
        except Timeout:
            raise InputError(f"Another process is running the study in {folder}.") from None
    elif (folder / files.ABOUT_FILE).is_file():
        redraw(folder, [word for word in request.overrides if not word.startswith("study.name=")])
    else:
        draw_recorded(study, folder)
    return folder

"""The entry point of `measureprop` and `run.py`. Slow imports are deferred to keep --help fast."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.conf import HydraConf
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.arguments import (
    check_auto_keys,
    make_paths_absolute,
    patch_argparse_for_hydra,
    quote_override,
)
from measureprop.app.config.composition import enable_composition_cache
from measureprop.app.config.out import prepare_out_folder
from measureprop.app.config.user_code import list_user_folders
from measureprop.app.report import console
from measureprop.app.startup import (
    defer_imports,
    open_no_store,
    pause_gc,
    prepare_store,
    reduce_gc,
    reuse_freed_memory,
)
from measureprop.runtime.cluster import Cluster
from measureprop.runtime.progress import show_progress
from measureprop.utils.checks import InputError

if TYPE_CHECKING:
    from measureprop.app.sweep import Sweep

MIN_FREE_BYTES = 1 << 20  # This is ample for the files that Hydra writes before a job starts.

# conf/config.yaml uses this to expand a ~ in a folder's name. A second argument is the default.
OmegaConf.register_new_resolver(
    "measureprop.expanduser",
    lambda path, default=None: str(Path(str(path or default)).expanduser()),
    replace=True,
)


def _check_free_space(config: DictConfig) -> None:
    """Check that the disk has room for Hydra's own files, or Hydra would print a traceback."""
    folder = OmegaConf.select(config, "results_dir", throw_on_resolution_failure=False)
    if isinstance(folder, str):
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(MIN_FREE_BYTES))


class SweepHook(Callback):
    """The callbacks that Hydra calls before a single run, and before a multirun's first job."""

    sweep: Sweep | None = None  # Hydra owns the instance, so `main` finds the sweep here.

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with console.exit_on_user_error():
            if not Cluster.join().rank:
                prepare_out_folder(config)
            _check_free_space(config)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with pause_gc():
            from measureprop.app.sweep import Sweep

        with console.exit_on_user_error():
            Cluster.join().refuse("A sweep")
            if any(word.lstrip("+").startswith("out=") for word in sys.argv) or config.get("out"):
                raise InputError("out names one run's folder. For a sweep, set hydra.sweep.dir.")
            _check_free_space(config)
        try:
            with console.exit_on_user_error(status=1):
                SweepHook.sweep = Sweep.start(config)
        except Exception:  # Hydra would only warn, and then launch jobs that all fail.
            sys.exit(traceback.format_exc())


def _is_tracked(config: DictConfig) -> bool:
    """Return whether a run is recorded in MLflow.

    By default a run with `load_model` is not, as importing MLflow takes longer than the run itself.
    Setting MLFLOW_TRACKING_URI changes that default.
    """
    track, model = (
        OmegaConf.select(config, key, throw_on_resolution_failure=False)
        for key in ("track", "load_model")
    )
    if track is None:
        return not model or bool(os.environ.get("MLFLOW_TRACKING_URI"))
    return bool(track)


def _run_once(config: DictConfig, launch: HydraConf) -> None:
    """Do a single run, on all MPI ranks if there are several, and print its summary."""
    cluster = Cluster.join()
    folder = Path(launch.runtime.output_dir)
    store = prepare_store(may_fork=cluster.size == 1) if _is_tracked(config) else open_no_store()
    with console.exit_on_user_error(), store as open_store:
        with pause_gc(), defer_imports():
            from measureprop.app.config.schema import read_settings
            from measureprop.app.report.summary import print_summary
            from measureprop.app.run import run, run_other_rank
        with pause_gc():
            settings = read_settings(config)
        if cluster.rank:
            run_other_rank(settings, cluster)
            cluster.wait_for_all()
            return
        with show_progress():
            result = run(settings, folder, open_store(settings.results_dir), cluster=cluster)
        cluster.wait_for_all()
    print_summary(result, folder)
    if "unrecorded" in result:
        sys.exit(f"Error: The results are kept in the run folder. {result['unrecorded']}")


def _run_job(config: DictConfig) -> float | None:
    """Run one job, and return what a Hydra sweeper may optimise. That is never a test score."""
    console.set_up_logging()
    launch = HydraConfig.get()
    if launch.job.chdir:
        make_paths_absolute(config, launch.runtime.cwd)
    # The user's folders go last, so that a folder named like a library doesn't shadow it.
    sys.path += [folder for folder in list_user_folders(launch) if folder not in sys.path]
    if launch.mode != RunMode.MULTIRUN:
        _run_once(config, launch)
        return None
    with pause_gc():
        from measureprop.app.sweep import run_sweep_job

    return run_sweep_job(config, launch)


def _add_overrides(*added: str) -> None:
    """Insert overrides before the user's first, as Hydra allows no --option between overrides."""
    positions = [i for i, word in enumerate(sys.argv) if i and "=" in word and word[0] != "-"]
    position = positions[0] if positions else len(sys.argv)
    sys.argv[position:position] = added


def _select_primary_config() -> str:
    """Return the name of the primary config. With repeat=FOLDER, register the past run's."""
    repeats = [argument for argument in sys.argv[1:] if argument.startswith("repeat=")]
    if not repeats:
        return "config"
    from measureprop.app.config.repeat import PastRun

    past = PastRun.read(repeats[-1].removeprefix("repeat="))
    sys.argv = [argument for argument in sys.argv if argument not in repeats]
    ConfigStore.instance().store("repeat", past.build_config())
    working_dir, config_dir = past.find_folders()
    if config_dir and not any(word.startswith(("--config-dir", "-cd")) for word in sys.argv):
        sys.argv.insert(1, f"--config-dir={config_dir}")
    os.chdir(working_dir or ".")
    return "repeat"


def _names_a_study(keys: dict[str, str]) -> bool:
    """Return whether the command runs a study, or repeats the one in a folder."""
    is_repeated = "repeat" in keys and Path(keys["repeat"], "study.json").expanduser().is_file()
    return not {"-h", "--help"} & set(keys) and ("study" in keys or is_repeated)


def _run_study(arguments: list[str], keys: dict[str, str]) -> None:
    console.set_up_logging()
    results_dir = Path(keys.get("results_dir", "results")).expanduser().resolve()
    needs_store = keys.get("draw_only", "false").lower() == "false"
    with console.exit_on_user_error():
        Cluster.join().refuse("A study")
        with prepare_store(may_fork=needs_store, results_dir=results_dir) as open_store:
            with pause_gc():
                from measureprop.app.study.command import run_study
                from measureprop.app.study.results import IncompleteStudy

            try:
                run_study(arguments, open_store)
            except IncompleteStudy as error:
                sys.exit(f"Error: {error}")


def main() -> None:
    reduce_gc()
    reuse_freed_memory()
    console.escape_unencodable()  # Hydra may print before logging is set up.
    if sys.argv[1:2] == ["figure"]:
        with pause_gc():
            from measureprop.app.report import figure

        console.set_up_logging()
        with console.exit_on_user_error():
            figure.main(sys.argv[2:])
        return
    # A scheduler's SIGTERM raises KeyboardInterrupt, so that the run is recorded as killed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keys = dict(argument.lstrip("+").partition("=")[::2] for argument in sys.argv[1:])
    if _names_a_study(keys):
        _run_study(sys.argv[1:], keys)
        return
    with console.exit_on_user_error():
        cluster = Cluster.join()
    if cluster.rank:  # Only the first MPI rank prints messages and has a run folder.
        console.out.quiet = console.err.quiet = True
        _add_overrides("hydra.run.dir=.", "hydra.output_subdir=null")
    has_direction = any("hydra.sweeper.direction=" in word for word in sys.argv)
    if "hydra/sweeper=optuna" in sys.argv and not has_direction:
        _add_overrides("hydra.sweeper.direction=maximize")  # A job returns an accuracy.
    with cluster.abort_all_on_error(), console.exit_on_user_error():
        try:
            primary = _select_primary_config()
            is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(sys.argv))
            sys.argv[1:] = [quote_override(word, is_sweep=is_sweep) for word in sys.argv[1:]]
            check_auto_keys(sys.argv[1:])
            patch_argparse_for_hydra()
            enable_composition_cache()
            hydra.main(str(CONFIG_DIR), primary, version_base="1.3")(_run_job)()
        except BaseException:
            if SweepHook.sweep:
                SweepHook.sweep.finish(interrupted=True)
            raise
        if SweepHook.sweep and not SweepHook.sweep.finish():
            sys.exit(1)

"""The entry point of `measureprop` and `run.py`. Slow imports wait until there is work, so --help is quick."""

from __future__ import annotations

import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from measureprop.app import CONFIG_DIR, console
from measureprop.app.cluster import Cluster


def _check_room(config: DictConfig) -> None:
    """Hydra writes its own files first, and would fail with a traceback."""
    if isinstance(
        folder := OmegaConf.select(config, "results_dir", throw_on_resolution_failure=False), str
    ):
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 20))


class SweepHook(Callback):
    """Hydra calls this before a run, or a multirun's first job."""

    sweep: Any = None

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with console.ending_on_mistakes():
            _check_room(config)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from measureprop.app.sweep import Sweep

        with console.ending_on_mistakes():
            Cluster.join().refuse("A sweep")
            _check_room(config)
            SweepHook.sweep = Sweep.start(config)


def _job(config: DictConfig) -> float | None:
    """Returns the accuracy that a Hydra sweeper may optimise: dev, and never test."""
    console.set_up_logging()
    launch = HydraConfig.get()
    if launch.mode == RunMode.MULTIRUN:
        from measureprop.app.sweep import run_sweep_job

        return run_sweep_job(config, launch)
    from measureprop.app.job import run_job
    from measureprop.app.schema import read_settings

    cluster, folder = Cluster.join(), Path(launch.runtime.output_dir)
    with console.ending_on_mistakes(), console.progress_bars():
        result = run_job(read_settings(config), folder, cluster=cluster)
    if result is None:
        return None
    console.print_summary(result, folder)
    return result["metrics"].get("dev_accuracy")


def main() -> None:
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # so that a scheduler's kill is recorded
    with console.ending_on_mistakes():
        cluster = Cluster.join()
    if cluster.rank:
        console.fall_silent()
        sys.argv += ["hydra.run.dir=.", "hydra.output_subdir=null"]
    with cluster.ending_together(), console.ending_on_mistakes():
        try:
            hydra.main(str(CONFIG_DIR), "config", version_base="1.3")(_job)()
        except BaseException:
            if SweepHook.sweep:
                SweepHook.sweep.finish(interrupted=True)
            raise
        if SweepHook.sweep and not SweepHook.sweep.finish():
            sys.exit(1)

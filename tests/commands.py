"""Running the command line in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import ROOT

TIMEOUT = 300
# Forked from a server that has imported everything, a command starts at once.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["measureprop.app.cli", "measureprop.app.sweep", "mlflow.store.tracking.sqlalchemy_store"]
)


def fresh_command(*arguments, prefix=(), **options):
    """In a new interpreter, exactly as a user starts it."""
    line = [*prefix, sys.executable, str(ROOT / "run.py"), *map(str, arguments)]
    return subprocess.run(
        line, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options
    )


def _main(arguments, cwd, environment, streams):
    from measureprop.app.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["measureprop", *arguments]
    sys.dont_write_bytecode = True  # tests edit modules faster than Python's cache notices
    main()


def command(*arguments, cwd=".", env=None):
    arguments = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, "out"), Path(folder, "err")]
        environment = dict(os.environ) | (env or {})
        process = FORKS.Process(
            target=_main, args=(arguments, Path(cwd).resolve(), environment, streams)
        )
        process.start()
        process.join(TIMEOUT)
        process.kill()
        texts = [path.read_text("utf-8", errors="replace") for path in streams]
    return subprocess.CompletedProcess(arguments, process.exitcode, *texts)

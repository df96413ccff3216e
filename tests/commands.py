"""Running the command line in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests import shortcuts
from tests.helpers import ROOT

TIMEOUT = 300
# Forked from a server that has imported everything, a command starts at once.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.warm_up"])


def fresh_command(*arguments, prefix=(), **options):
    """In a new interpreter, exactly as a user starts it."""
    line = [*prefix, sys.executable, str(ROOT / "run.py"), *map(str, arguments)]
    return subprocess.run(
        line, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options
    )


def _main(arguments, cwd, environment, streams, in_full):
    from measureprop.app.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["measureprop", *arguments]
    sys.dont_write_bytecode = True  # tests edit modules faster than Python's cache notices
    if not in_full:
        shortcuts.copy_empty_stores()
        shortcuts.skip_pictures()
    main()


def command(*arguments, cwd=".", env=None, in_full=False):
    """Only `in_full` draws a run's pictures, and lets MLflow make a new store itself."""
    arguments = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, "out"), Path(folder, "err")]
        environment = dict(os.environ) | (env or {})
        process = FORKS.Process(
            target=_main, args=(arguments, Path(cwd).resolve(), environment, streams, in_full)
        )
        with chdir(ROOT):  # where the server, which starts with the first process, finds `tests`
            process.start()
        process.join(TIMEOUT)
        process.kill()
        texts = [path.read_text("utf-8", errors="replace") for path in streams]
    return subprocess.CompletedProcess(arguments, process.exitcode, *texts)

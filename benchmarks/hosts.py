"""The ordinary command on two MPI ranks that can reach each other only over TCP: each runs in a
network namespace of its own, with its own host name, and a virtual cable joins the two. They share
the machine's disk. The job is the TIMIT sample's recordings, of which 20 keep their labels, with an
approximate search. Its labels are compared with those of one process. It needs Linux and root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Row, result_row
from measureprop import InputError

ROOT = Path(__file__).parents[1]
HOSTS = {"measureprop-a": "10.213.0.1", "measureprop-b": "10.213.0.2"}
JOB = "dataset=speech", "dataset.transcripts=none", "graph.search=approximate"
# mpiexec calls this as it would ssh: with options, a host, and the command to run there.
LAUNCHER = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def ip(*words: str) -> str:
    return subprocess.check_output(["ip", *words], text=True)


def create_linked_hosts() -> ExitStack:
    """Create the network namespaces. Closing the result deletes them."""
    with ExitStack() as stack:
        for host in HOSTS:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        first, second = HOSTS
        ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", second)
        for host, address in HOSTS.items():
            ip("-n", host, "address", "add", f"{address}/30", "dev", "cable")
            for link in "lo", "cable":
                ip("-n", host, "link", "set", link, "up")
        # MPI ignores a link that the kernel has not yet reported as running.
        while not all("state UP" in ip("-n", host, "link", "show", "cable") for host in HOSTS):
            time.sleep(0.1)
        return stack.pop_all()


def predict_labels(launch: list[str], folder: Path) -> np.ndarray:
    job = [*JOB, f"dataset.root={folder.parent}/speech"]
    job += [f"results_dir={folder}", f"hydra.run.dir={folder}/run"]
    command = [*launch, sys.executable, str(ROOT / "run.py"), *job]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=300)
    posteriors = sorted(folder.glob("run/predictions/**/*.npy"))
    return np.concatenate([np.load(path).argmax(axis=1) for path in posteriors])


def measure(bench: Bench) -> Iterator[Row]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not mpiexec or not shutil.which("ip") or os.geteuid() != 0:
        raise InputError("It needs root, iproute2, the 'mpi' extra and the package mpich.")
    first = next(iter(HOSTS))
    with tempfile.TemporaryDirectory(dir=bench.folder) as name, create_linked_hosts():
        speech = shutil.copytree(ROOT / "data/timit-sample", Path(name, "speech"))
        for labels in sorted(speech.glob("*/*.phn"))[20:]:
            labels.unlink()
        (launcher := Path(name, "launcher")).write_text(LAUNCHER, "utf-8")
        launcher.chmod(0o755)
        launch = ["ip", "netns", "exec", first, "env", "FI_PROVIDER=tcp", "UCX_TLS=tcp,self"]
        launch += [mpiexec, "-launcher", "ssh", "-launcher-exec", str(launcher), "-iface", "cable"]
        apart = predict_labels([*launch, "-hosts", ",".join(HOSTS), "-n", "2"], Path(name, "two"))
        (link,) = json.loads(ip("-n", first, "-json", "-stats", "link", "show", "cable"))
        alone = predict_labels([], Path(name, "one"))
    n_bytes = link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]
    yield result_row("sent over the cable", f"{n_bytes / 1e6:.0f} MB")
    yield result_row(
        "frames that differ from one process's", f"{np.sum(apart != alone)} of {len(alone):,}"
    )

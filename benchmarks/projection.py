"""**A projection, not a measurement:** the command's own estimate for the full Switchboard job,
120 million frames of 273 numbers with 10 neighbours and 53 classes, at the default
`memory_limit`. Memory is for each machine; disk is shared, and includes checkpoints and the
frames. [`pipeline`](#pipeline) projects the time."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Bench, Row
from benchmarks.problems import DEFAULTS
from measureprop.propagation.cpu.preparing import estimate_footprint
from measureprop.runtime.plan import Demand, make_plan
from measureprop.speech.corpus.frames import STORED_BYTES_PER_VALUE

N_FRAMES, FRAME_WIDTH, CONTEXT_FRAMES = 120_000_000, 39, 7
CASES = ((1, 128, "float32"), (1, 24, "float32"), (1, 24, "int16"), (8, 32, "int16"))


def measure(bench: Bench) -> Iterator[Row]:
    for machines, gibibytes, dtype in CASES:
        demand = Demand(
            n_rows=N_FRAMES,
            n_columns=FRAME_WIDTH * CONTEXT_FRAMES,
            frame_width=FRAME_WIDTH,
            n_neighbors=10,
            n_classes=53,
            footprint=estimate_footprint(replace(DEFAULTS, dtype=dtype), 53),
            n_ranks=machines,
        )
        plan = make_plan(demand, gibibytes * 2**30 * 3 // 4)
        disk = plan.disk + N_FRAMES * FRAME_WIDTH * STORED_BYTES_PER_VALUE
        sizes = {"memory": plan.memory, "disk": disk, "of which checkpoints": plan.checkpoint_disk}
        cells = {name: f"{n_bytes / 1e9:.0f} GB" for name, n_bytes in sizes.items()}
        yield Row(
            f"{machines} x {gibibytes} GiB, {dtype}", {"solver": plan.solver_location} | cells
        )

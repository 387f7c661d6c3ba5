"""Measures the host's serial work in a fit on several GPUs, and works out what it allows on eight.

Run it under gpusim, with GPUSIM_DEVICES=2. No GPU is timed: the GPUs' speed is an assumption.
"""

import math
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from benchmarks.jobs import Job
from benchmarks.reporting import Target, finish, new_parser, progress
from benchmarks.simulator_clock import Reading, host_clock
from gpuforest.backends.cuda.memory import SMALL_ROWS
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import warm_up
from gpuforest.cli.parsing import at_least
from gpuforest.distributed import tree_scheduler
from gpuforest.distributed.multi_gpu import plan_batches
from gpuforest.estimators.access import fit_spec
from gpuforest.fit.driver import Fit
from gpuforest.tree.forest import join

N_GPUS = 8
TREES = 100, 1000, 2000, 4000
# The simulated job. Down to both of these depths, the trees have large nodes, which the host schedules.
SIMULATED_ROWS, SIMULATED_TREES, SIMULATED_DEPTHS, REPEATS = 60_000, 4, (1, 5), 3
COPIED_BYTES = 1 << 29

# Assumed. One GPU meets the project's goals for an H100: a slower one would scale better.
GPU_SECONDS = {16: 1.0 / 100 / 10e6, None: 3.0 / 100 / 10e6}  # per row and tree, by max_depth
BATCH_ROWS = 500e6  # rows times trees in one batch, in 80 GB
DRIVER_SECONDS = 5e-6  # per launch or copy
UPLOAD_RATE, PEER_RATE = 25e9, 200e9  # bytes a second
COPYING_THREADS = 8
DEEPEST_IN_A_BATCH = 1.25  # the depth of a batch's large nodes, over that of one full-depth tree's
ASSUMPTIONS = f"""Assumed, not measured:

- One GPU grows 100 trees on 10 million rows in 1 s at depth 16, and in 3 s at full depth.
- It holds {BATCH_ROWS / 10e6:.0f} of them at once, the deepest {DEEPEST_IN_A_BATCH} times as deep as one.
- A launch or copy adds {DRIVER_SECONDS * 1e6:.0f} µs in the driver.
- Binning takes two uploads at {UPLOAD_RATE / 1e9:.0f} GB/s, and GPUs exchange {PEER_RATE / 1e9:.0f} GB/s.
- {COPYING_THREADS} threads assemble trees, each as fast as one does here.
- All the host's time in a batch holds the GIL, and leaves that batch's GPU idle.
- The host is no quicker with a real driver, though the simulator empties its caches at each launch."""


class Costs(NamedTuple):
    """The host's measured seconds for one of each thing."""

    batch: float
    level: float  # one depth of large nodes
    simulator_share: float  # not seconds: the simulator's share of all the time, which the others leave out
    copied_byte: float


class Shape(NamedTuple):
    """The size of a table, and of one tree that the CPU grew on all of it."""

    rows: int
    depth: int | None
    levels: int  # how many depths have large nodes, which the host would schedule
    tree_bytes: int
    table_bytes: int
    encoding_seconds: float


def time_a_batch(clock: Callable[[], Reading], depth: int) -> tuple[float, float]:
    """Return the host's and the simulator's seconds for a batch, through the tree scheduler on two GPUs."""
    progress(f"Simulating depth {depth}")
    model, X, y = Job(SIMULATED_ROWS, max_depth=depth).prepare(device=["cuda:0", "cuda:1"])
    n_batches, runs = len(plan_batches(SIMULATED_TREES, SIMULATED_TREES, 2)), []
    with closing(Fit(fit_spec(model), X, {"y": y, "sample_weight": None})) as fit:
        for _ in range(1 + REPEATS):
            before = clock()
            join((part for part, _ in fit.parts(range(SIMULATED_TREES))), SIMULATED_TREES)
            runs.append(np.subtract(clock(), before) / n_batches)
    host, simulator, calls = np.median(runs[1:], axis=0)
    return host + calls * DRIVER_SECONDS, simulator


def measure_costs() -> Costs:
    """Separate the host's cost of a batch from that of a depth, by timing trees of two depths."""
    # Otherwise the scheduler's polling would be counted for as long as the simulator takes.
    tree_scheduler.POLL_SECONDS = 60
    with host_clock() as clock:
        (low, _), (high, simulator) = (time_a_batch(clock, depth) for depth in SIMULATED_DEPTHS)
    level = (high - low) / (SIMULATED_DEPTHS[1] - SIMULATED_DEPTHS[0])
    source = np.ones(COPIED_BYTES, np.uint8)
    copies = timeit.repeat(source.copy, timer=time.process_time, repeat=REPEATS, number=1)
    copied_byte = np.median(copies) / COPIED_BYTES
    return Costs(low - level * SIMULATED_DEPTHS[0], level, simulator / (simulator + high), copied_byte)


def measure_shape(rows: int, depth: int | None) -> Shape:
    progress(f"One tree of depth {depth} on {rows:,} rows, on the CPU")
    model, X, y = Job(rows, max_depth=depth).prepare(device="cpu")
    model = warm_up(model, X, y)
    tree, nodes, levels = model.estimators_[0].tree_, np.zeros(1, int), 0
    while len(nodes := nodes[(tree.n_node_samples[nodes] > SMALL_ROWS) & (tree.children_left[nodes] >= 0)]):
        nodes, levels = np.concatenate([tree.children_left[nodes], tree.children_right[nodes]]), levels + 1
    tree_bytes = sum(array.nbytes for array in model.forest_.arrays)
    return Shape(rows, depth, levels, tree_bytes, X.nbytes, model.stage_seconds_["encode"])


def with_queueing(host: float, gpu: float) -> float:
    """Return one GPU's seconds if the GPUs' threads queue for the GIL, by mean value analysis."""
    waiting = 0.0
    for n_threads in range(1, N_GPUS + 1):
        stay = host * (1 + waiting)
        waiting = n_threads * stay / (stay + gpu)
    return stay + gpu


def model_fit(costs: Costs, shape: Shape, n_trees: int) -> dict[str, Any]:
    """Return the modelled times and scaling of one fit on N_GPUS, as a row of the report."""
    max_trees = max(int(BATCH_ROWS // shape.rows), 1)
    sizes = plan_batches(n_trees, max_trees, N_GPUS)
    batch = costs.batch + costs.level * shape.levels * (1 if shape.depth else DEEPEST_IN_A_BATCH)
    gil, gpu = len(sizes) * batch, GPU_SECONDS[shape.depth] * shape.rows * n_trees
    binning = shape.encoding_seconds + 2 * shape.table_bytes / UPLOAD_RATE
    start = binning + (N_GPUS - 1) * shape.table_bytes / 2 / PEER_RATE
    # Earlier batches are assembled while later ones grow, unless the assembling cannot keep up.
    assembling = n_trees * shape.tree_bytes * costs.copied_byte / COPYING_THREADS
    last_round = N_GPUS / len(sizes)
    end = max(assembling * last_round, assembling - gpu / N_GPUS * (1 - last_round))
    busiest = sum(sizes[::N_GPUS]) / n_trees
    one_gpu = binning + gpu + math.ceil(n_trees / max_trees) * batch
    return {
        "Depth": shape.depth or "full",
        "Trees": n_trees,
        "GPU work, s (assumed)": gpu,
        "Before growing, s": start,
        "Holding the GIL, s": gil,
        "Assembling at the end, s": end,
        "Serial share, %": 100 * (start + gil + end) / (start + gil + end + gpu),
        "GIL busy, %": 100 * gil / (busiest * with_queueing(gil, gpu)),
        "Scaling, %": 100 * one_gpu / N_GPUS / (start + busiest * with_queueing(gil, gpu) + end),
        "Scaling at worst, %": 100 * one_gpu / N_GPUS / (start + gil + busiest * gpu + end),
    }


def main() -> None:
    parser = new_parser("gpu_scaling", __doc__)
    parser.add_argument("--rows", type=at_least(10_000), default=10_000_000)
    arguments = parser.parse_args()
    costs, shapes = measure_costs(), [measure_shape(arguments.rows, depth) for depth in GPU_SECONDS]
    jobs = [model_fit(costs, shape, n_trees) for shape in shapes for n_trees in TREES]
    trees = ", or ".join(
        f"large nodes to depth {shape.levels} and {shape.tree_bytes / 1e6:.1f} MB" for shape in shapes
    )
    measured = (
        f"Measured on the host: {costs.batch * 1e3:.2f} ms a batch and {costs.level * 1e3:.2f} ms a depth "
        f"of large nodes, leaving out the simulator's {costs.simulator_share:.1%} of the time; and "
        f"{1e-9 / costs.copied_byte:.1f} GB/s a thread to assemble trees. "
        f"On {arguments.rows:,} higgs-shaped rows a tree has {trees}"
    )
    reading = (
        f"These are a model's figures for {N_GPUS} GPUs, and not timings. In the first scaling, a thread "
        "that wants the GIL waits its turn while other GPUs work on. In the worst (Amdahl's law), every GPU "
        "stops whenever any thread holds it."
    )
    results = {"costs": costs._asdict(), "shapes": [shape._asdict() for shape in shapes], "jobs": jobs}
    name = "Depth {Depth}, {Trees} trees: scaling, %"
    targets = [Target(name.format_map(job), "at least", 90, job["Scaling, %"], "modelled") for job in jobs]
    tables = [f"{measured}.", ASSUMPTIONS, reading, markdown_table(jobs)]
    finish(arguments.out, results, tables, targets)


if __name__ == "__main__":
    main()

"""Times out-of-core training: a few depth-limited trees on Parquet files, within a memory limit.

The rate per row is compared with that of a smaller table of the same kind in memory: once read from Parquet
too, and once given as a NumPy array. Each fit runs in its own process, so that its peak memory is its own.
The full size is --rows 100000000 --memory-limit 4GB, which needs about 20 GB of disk.
"""

import logging
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest import RandomForestClassifier
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.cli.parsing import at_least
from gpuforest.data.generated import higgs_shaped

FILE_ROWS = 1_000_000
FULL_ROWS = 100_000_000
WARM_UP_ROWS, WARM_UP_LIMIT = 70_000, "3MB"


def write_table(folder: Path, n_rows: int) -> None:
    folder.mkdir()
    for seed, start in enumerate(range(0, n_rows, FILE_ROWS)):
        X, y = higgs_shaped(min(FILE_ROWS, n_rows - start), seed)
        table = pa.table({f"x{index}": column for index, column in enumerate(X.T)} | {"label": y})
        pq.write_table(table, folder / f"{seed:05}.parquet", use_dictionary=["label"])


def measure(name: str, folder: Path, as_array: bool, parameters: dict[str, Any]) -> dict[str, Any]:
    model = RandomForestClassifier(**parameters)
    # A small fit of the same kind loads the compiled kernels first.
    warm_up = folder.with_name("warm-up")
    limit = parameters["memory_limit"] and WARM_UP_LIMIT
    RandomForestClassifier(**parameters).set_params(memory_limit=limit).fit(*inputs(warm_up, as_array))
    X, y = inputs(folder, as_array)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gpuforest").setLevel(logging.INFO)
    start, processor_start = time.perf_counter(), time.process_time()
    model.fit(X, y)
    seconds, processor_seconds = time.perf_counter() - start, time.process_time() - processor_start
    n_rows = sum(pq.read_metadata(path).num_rows for path in folder.iterdir())
    return {
        "Table": name,
        "Rows": n_rows,
        "Fit, s": seconds,
        "Processor, s": processor_seconds,
        **{f"{stage.capitalize()}, s": value for stage, value in model.stage_seconds_.items()},
        "Rows a second": n_rows / seconds,
        "Peak resident, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def inputs(folder: Path, as_array: bool) -> tuple[Any, Any]:
    """Return X and y: the folder and the target's name, or else NumPy arrays read from the folder."""
    if not as_array:
        return str(folder), "label"
    *columns, labels = pq.read_table(folder).columns
    return np.column_stack(columns), labels.to_numpy()


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = new_parser("beyond_memory", __doc__)
    parser.add_argument("--rows", type=at_least(FILE_ROWS), default=5_000_000)
    parser.add_argument("--memory-limit", help="(default: 40 bytes a row, as at the full size)")
    parser.add_argument("--held-rows", type=at_least(FILE_ROWS), help="(default: as many, up to 10,000,000)")
    parser.add_argument("--trees", type=at_least(1), default=4)
    parser.add_argument("--max-depth", type=at_least(1), default=10)
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument("--folder", help="for the Parquet and scratch files (default: the temporary folder)")
    arguments = parser.parse_args()
    n_rows, n_held = arguments.rows, arguments.held_rows or min(arguments.rows, 10_000_000)
    parameters = {
        "n_estimators": arguments.trees,
        "max_depth": arguments.max_depth,
        "random_state": 0,
        "device": "cpu",
        "n_jobs": arguments.n_jobs,
        "memory_limit": None,
        "scratch_dir": arguments.folder,
    }
    limited = parameters | {"memory_limit": arguments.memory_limit or 40 * n_rows}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folders = {WARM_UP_ROWS: Path(name, "warm-up"), n_held: Path(name, "held"), n_rows: Path(name, "all")}
        for size, folder in folders.items():
            progress(f"Writing {size:,} rows")
            # A child inherits its parent's peak memory, so this process must stay small.
            in_new_process(write_table, folder, size)
        streamed, from_files, from_array = fits = [
            in_new_process(measure, "Parquet, streamed", folders[n_rows], False, limited),
            in_new_process(measure, "Parquet, held", folders[n_held], False, parameters),
            in_new_process(measure, "NumPy, held", folders[n_held], True, parameters),
        ]
    peak = streamed["Peak resident, GB"]
    ratios = [streamed["Rows a second"] / held["Rows a second"] for held in (from_files, from_array)]
    finish(
        arguments.out,
        {"parameters": limited, "fits": fits},
        [f"{arguments.trees} trees of depth {arguments.max_depth}, on 28 columns.", markdown_table(fits)],
        [
            Target("Peak resident GB at 100M rows", "at most", 4, peak if n_rows >= FULL_ROWS else None),
            Target("Streamed rate / held, both from Parquet", "at least", 0.5, ratios[0]),
            Target("Streamed rate / held in NumPy", "at least", 0.5, ratios[1]),
        ],
    )


if __name__ == "__main__":
    main()

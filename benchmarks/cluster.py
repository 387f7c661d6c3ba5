"""Times a whole fit from Parquet on a local Dask cluster, with one single-thread worker and with two."""

import tempfile
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
from distributed import Client, LocalCluster
from pyarrow import parquet

from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest import RandomForestClassifier
from gpuforest._core.ranges import even_slices
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least
from gpuforest.data.generated import higgs_shaped

N_FILES = 8
WARM_UP_TREES = 4


def write_table(folder: Path, rows: int) -> None:
    X, y = higgs_shaped(rows)
    for number, part in enumerate(even_slices(rows, N_FILES)):
        columns = {f"x{index}": column for index, column in enumerate(X[part].T)}
        parquet.write_table(pa.table(columns | {"y": y[part]}), folder / f"part-{number}.parquet")


def measure(folder: Path, n_workers: int, trees: int) -> dict[str, Any]:
    progress(f"{n_workers} workers")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
        # Otherwise a single worker would decode Parquet on every core.
        client.run(pa.set_cpu_count, 1)
        frame = dd.read_parquet(folder)
        model = RandomForestClassifier(WARM_UP_TREES, random_state=0, device="cpu").fit(frame, "y")
        seconds = timed(lambda: model.set_params(n_estimators=trees).fit(frame, "y"))[0]
    stages = {f"- {stage}, s": spent for stage, spent in model.stage_seconds_.items()}
    return {"Workers": n_workers, "Fit, s": seconds, **stages, "Fingerprint": model.fingerprint()[:12]}


def main() -> None:
    parser = new_parser("cluster", __doc__)
    parser.add_argument("--rows", type=at_least(1000), default=1_000_000)
    parser.add_argument("--trees", type=at_least(1), default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder), arguments.rows)
        one, two = runs = [measure(Path(folder), n_workers, arguments.trees) for n_workers in (1, 2)]
    if one["Fingerprint"] != two["Fingerprint"]:
        raise SystemExit("The two clusters grew different forests.")
    speedup = one["Fit, s"] / two["Fit, s"]
    job = f"{arguments.trees} full-depth trees on {arguments.rows:,} higgs-shaped rows in {N_FILES} files"
    finish(
        arguments.out,
        {"rows": arguments.rows, "trees": arguments.trees, "runs": runs},
        [f"{job}. The client and the scheduler share the workers' cores.", markdown_table(runs)],
        [Target("Speed of two one-thread workers against one", "at least", 1.6, speedup)],
    )


if __name__ == "__main__":
    main()

"""Times fit and predict on a GPU, on generated tables in host memory, with encoding and binning included.

The targets are for an H100 at the default size. Anywhere else, they are marked as not measured.
"""

from typing import Any

from benchmarks.jobs import CATEGORICAL, Job
from benchmarks.reporting import Target, finish, new_parser, progress, save
from gpuforest.benchmark.markdown import side_by_side
from gpuforest.benchmark.timing import as_row, measure
from gpuforest.cli.parsing import at_least

ROWS, TREES, CARD = 10_000_000, 100, "H100"
JOBS = {
    "depth16": Job(ROWS, max_depth=16),
    "depth16_categorical": Job(ROWS, CATEGORICAL, max_depth=16),
    "full": Job(ROWS),
    "full_categorical": Job(ROWS, CATEGORICAL),
}


def targets_of(jobs: dict[str, dict[str, Any]]) -> list[Target]:
    def result(name: str, key: str, unit: float = 1) -> float | None:
        """Return a job's figure, or None unless it ran on the card and at the size of the targets."""
        job = jobs.get(name)
        applies = job and CARD in job["hardware"] and (job["rows"], job["trees"]) == (ROWS, TREES)
        return jobs[name][key] / unit if applies else None

    def slowdown(name: str) -> float | None:
        numeric, categorical = result(name, "fit_seconds"), result(f"{name}_categorical", "fit_seconds")
        return categorical / numeric if numeric and categorical else None

    fit, predict = (result("depth16", f"{work}_row_trees_per_second", 1e6) for work in ("fit", "predict"))
    targets = [
        Target("Depth 16: fit, s", "at most", 1, result("depth16", "fit_seconds")),
        Target("Depth 16: fit, M rows x trees/s, the least acceptable", "at least", 250, fit),
        Target("Depth 16: predict, M rows x trees/s", "at least", 10_000, predict),
        Target("Depth 16: categorical fit over numeric", "at most", 2, slowdown("depth16")),
        Target("Full depth: fit, s", "at most", 3, result("full", "fit_seconds")),
        Target("Full depth: categorical fit over numeric", "at most", 2, slowdown("full")),
    ]
    return [target._replace(note=f"{CARD}, {ROWS:,} rows, {TREES} trees") for target in targets]


def main() -> None:
    parser = new_parser("gpu", __doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--rows", type=at_least(10), default=ROWS)
    parser.add_argument("--trees", type=at_least(1), default=TREES)
    parser.add_argument("--repeats", type=at_least(1), default=2)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    jobs: dict[str, dict[str, Any]] = {}
    results = {"jobs": jobs}
    for name in arguments.jobs:
        job = JOBS[name]._replace(rows=arguments.rows)
        model, X, y = job.prepare(n_estimators=arguments.trees, device=arguments.device)
        jobs[name] = measure(model, X, y, arguments.repeats)
        del model, X, y  # before the next job's table is generated
        progress(f"{name}: fit in {jobs[name]['fit_seconds']:.2f} s on {jobs[name]['hardware']}")
        save(arguments.out, results)
    table = side_by_side({name: as_row(job) for name, job in jobs.items()})
    size = f"{arguments.rows:,} rows, {arguments.trees} trees."
    finish(arguments.out, results, [size, table], targets_of(jobs))


if __name__ == "__main__":
    main()

"""Times full-depth trees on growing numbers of higgs-shaped rows, per row and per unit of tree depth."""

from typing import Any

from joblib import cpu_count

from benchmarks.jobs import Job, split_totals
from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed, warm_up
from gpuforest.cli.parsing import at_least

WARM_UP_ROWS = 10_000


def measure_size(rows: int, trees: int, device: str) -> dict[str, Any]:
    progress(f"{rows:,} rows")
    model, X, y = Job(rows).prepare(n_estimators=trees, device=device)
    warm_up(model, X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    seconds = timed(lambda: model.fit(X, y))[0]
    grow_seconds, row_visits = model.stage_seconds_["grow"], split_totals(model)[0]
    return {
        "Rows": rows,
        "Fit, s": seconds,
        "Growing, s": grow_seconds,
        "Mean depth of a row": row_visits / (rows * trees),
        "Growing, ns per row per level": 1e9 * grow_seconds / row_visits,
        "The rest, ns per row": 1e9 * (seconds - grow_seconds) / rows,
    }


def main() -> None:
    parser = new_parser("scaling", __doc__)
    parser.add_argument("--rows", type=at_least(100), nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--trees", type=at_least(1), default=2 * cpu_count(), help="(default: two a core)")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    sizes = [measure_size(rows, arguments.trees, arguments.device) for rows in sorted(arguments.rows)]
    first, last = (size["Growing, ns per row per level"] for size in (sizes[0], sizes[-1]))
    name = f"Growth in time per row per level, {sizes[0]['Rows']:,} to {sizes[-1]['Rows']:,} rows"
    finish(
        arguments.out,
        {"device": arguments.device, "trees": arguments.trees, "sizes": sizes},
        [f"{arguments.trees} trees on {arguments.device}.", markdown_table(sizes)],
        [Target(name, "at most", 1.5, last / first if len(sizes) > 1 else None)],
    )


if __name__ == "__main__":
    main()

"""Counts what the CUDA kernels do under a GPU simulator, per training row per tree.

Each job runs with 2 trees and with 6; the difference leaves out binning and other fixed costs. The
simulator is a command that runs its arguments, and writes its counters to the file in GPUSIM_PROFILE.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.jobs import CATEGORICAL, Job
from benchmarks.reporting import CHECKOUT, Target, finish, new_parser, progress
from gpuforest.benchmark.machine import describe_machine
from gpuforest.benchmark.markdown import markdown_table

JOBS = {
    "depth10": Job(200_000, max_depth=10),
    "full": Job(200_000),
    "categorical": Job(20_000, CATEGORICAL),
    "many_classes": Job(20_000, {"classes": 26}),
    "regression": Job(20_000, {"classes": 0}),
    "wide": Job(10_000, {"columns": 1000}),
    "predict": Job(50_000, max_depth=16),
}
LIMITS = {"depth10": {"instructions": 70, "bytes": 900}, "full": {"instructions": 400, "bytes": 1300}}
FEW_TREES, MORE_TREES = 2, 6
H100_MULTIPROCESSORS = 132
SECTOR_BYTES, LANES = 32, 32
WAITS = "synchronizations", "D2H copies"  # a copy to the host waits for the GPU too
# The shares of a job's instructions or bytes from which a kernel has targets, and is shown at all.
HOT_SHARE, SHOWN_SHARE = 0.05, 0.005


def run_job(name: str, rows: int, trees: int) -> None:
    """Fit or predict once, and print the machine's description. This runs under the simulator."""
    model, X, y = JOBS[name]._replace(rows=rows).prepare(n_estimators=trees, device="cuda")
    if name == "predict":
        model.set_params(device="cpu").fit(X, y).set_params(device="cuda").predict(X)
    else:
        model.fit(X, y)
    print(json.dumps(describe_machine()))


def profile(simulator: str, name: str, rows: int, trees: int) -> dict[str, Any]:
    """Run a job in a simulated process, and return the simulator's counters."""
    progress(f"{name}: {rows:,} rows, {trees} trees")
    code = f"from benchmarks.kernel_counts import run_job; run_job({name!r}, {rows}, {trees})"
    with tempfile.TemporaryDirectory() as folder:
        counters = Path(folder, "counters.json")
        settings = {"GPUSIM_PROFILE": str(counters), "GPUSIM_SMS": str(H100_MULTIPROCESSORS)}
        machine = subprocess.check_output(
            [*shlex.split(simulator), sys.executable, "-c", code], cwd=CHECKOUT, env=os.environ | settings
        )
        return json.loads(counters.read_text()) | {"machine": json.loads(machine.splitlines()[-1])}


def difference(few: dict[str, Any], more: dict[str, Any], rows: int) -> dict[str, Any]:
    """Return what the extra trees of `more` add to `few`, per row per tree, with the busiest kernel first."""
    row_trees = rows * (MORE_TREES - FEW_TREES)

    def added(name: str, counter: str) -> float:
        return (more["kernels"][name][counter] - few["kernels"].get(name, {}).get(counter, 0)) / row_trees

    kernels = [
        {
            "name": name,
            "instructions": added(name, "issued"),
            "bytes": added(name, "sectors") * SECTOR_BYTES,
            "atomics": added(name, "atomics"),
            "wavefronts": added(name, "wavefronts"),
            "lanes_percent": 100 * counts["lanes"] / max(counts["issued"], 1) / LANES,
            "longest_warp": counts["longest"] // counts["launches"],
            **{key: counts[key] for key in ("registers", "stack_bytes", "launches")},
        }
        for name, counts in more["kernels"].items()
    ]
    return {
        "rows": rows,
        **{key: sum(kernel[key] for kernel in kernels) for key in ("instructions", "bytes")},
        "launches": [run["totals"]["launches"] for run in (few, more)],
        "synchronizations": [sum(run["totals"].get(key, 0) for key in WAITS) for run in (few, more)],
        "kernels": sorted(kernels, key=lambda kernel: -kernel["instructions"]),
    }


def _kernels_above(job: dict[str, Any], share: float) -> list[dict[str, Any]]:
    return [k for k in job["kernels"] if any(k[key] >= share * job[key] for key in ("instructions", "bytes"))]


def targets_of(name: str, job: dict[str, Any]) -> list[Target]:
    targets = [
        Target(f"{name}: {label}", "at most", LIMITS[name][key], job[key], f"{job['rows']:,} rows")
        for key, label in (("instructions", "warp instructions"), ("bytes", "global bytes"))
        if name in LIMITS
    ]
    hot = _kernels_above(job, HOT_SHARE)
    lanes, idlest = min((kernel["lanes_percent"], kernel["name"]) for kernel in hot)
    stack = max(kernel["stack_bytes"] for kernel in hot)
    with_stack = ", ".join(kernel["name"] for kernel in hot if kernel["stack_bytes"])
    return [
        *targets,
        Target(f"{name}: lanes active in a hot kernel, %", "at least", 50, lanes, idlest),
        Target(f"{name}: stack bytes in a hot kernel", "at most", 0, stack, with_stack),
    ]


def tables_of(jobs: dict[str, dict[str, Any]]) -> list[str]:
    """Return Markdown: a table of kernels for each job, and one of the jobs' totals."""
    tables, totals = [], []
    for name, job in jobs.items():
        kernels = _kernels_above(job, SHOWN_SHARE)
        rows = [{key.replace("_", " "): value for key, value in kernel.items()} for kernel in kernels]
        tables += [f"### {name}", markdown_table(rows)]
        row = {"Job": name, "Rows": job["rows"]}
        row |= {"Warp instructions": job["instructions"], "Global bytes": job["bytes"]}
        for key in ("launches", "synchronizations"):
            row[f"{key.capitalize()}, {FEW_TREES} / {MORE_TREES} trees"] = " / ".join(map(str, job[key]))
        totals.append(row)
    return [
        "Instructions, bytes, atomics and wavefronts are per row per tree. The longest warp is in "
        f"instructions per launch. A hot kernel has {HOT_SHARE:.0%} of the instructions or bytes.",
        *tables,
        "### All kernels",
        markdown_table(totals),
    ]


def main() -> None:
    parser = new_parser("kernel_counts", __doc__)
    parser.add_argument("simulator", help="its command; a relative path starts at the checkout")
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--rows", type=int, help="instead of each job's own size")
    arguments = parser.parse_args()
    jobs = {}
    for name in arguments.jobs:
        rows = arguments.rows or JOBS[name].rows
        few, more = (profile(arguments.simulator, name, rows, trees) for trees in (FEW_TREES, MORE_TREES))
        jobs[name] = difference(few, more, rows)
    targets = [target for name, job in jobs.items() for target in targets_of(name, job)]
    finish(arguments.out, {"machine": more["machine"], "jobs": jobs}, tables_of(jobs), targets)


if __name__ == "__main__":
    main()

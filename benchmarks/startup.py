"""Times whole processes: `gpuforest demo` on a first run and on later ones, and the same in scikit-learn."""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.reporting import CHECKOUT, Target, finish, new_parser, progress
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least

FIRST, CACHED = "gpuforest demo, first run", "gpuforest demo, cached"
SAME_JOB, IMPORT = "scikit-learn, the same job", "import sklearn.ensemble"


def main() -> None:
    parser = new_parser("startup", __doc__)
    parser.add_argument("--rows", type=at_least(10), default=50_000)
    parser.add_argument("--trees", type=at_least(1), default=100)
    parser.add_argument("--repeats", type=at_least(1), default=3)
    arguments = parser.parse_args()
    rows, trees = str(arguments.rows), str(arguments.trees)
    demo = ["-m", "gpuforest", "demo", "--device", "cpu", "--rows", rows, "--n-estimators", trees]
    commands = {
        FIRST: demo,
        CACHED: demo,
        SAME_JOB: ["-m", "benchmarks.demo_in_sklearn", rows, trees],
        IMPORT: ["-c", IMPORT],
    }

    seconds, printed = {}, {}
    with tempfile.TemporaryDirectory() as cache:
        # pip leaves Python's bytecode cached. Without it, imports would take several times as long.
        settings = {"NUMBA_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        options: dict[str, Any] = {"cwd": CHECKOUT, "env": os.environ | settings, "text": True}
        subprocess.check_call([sys.executable, "-c", f"{IMPORT}, gpuforest.estimators"], **options)
        for name, command in commands.items():
            progress(name)
            run = partial(subprocess.check_output, [sys.executable, *command], **options)
            repeats = 1 if name == FIRST else arguments.repeats
            seconds[name], printed[name] = min(timed(run) for _ in range(repeats))
        compiled = sorted(path.name.split("-")[0] for path in Path(cache).rglob("*.nbc"))

    scores = {name: found[1] for name in commands if (found := re.search(r"accuracy (\S+)", printed[name]))}
    table = [
        {"Process": name, "Seconds": seconds[name], "Out-of-bag accuracy": scores.get(name)}
        for name in commands
    ]
    mentions_compiling = "compil" in printed[FIRST].partition("Trained")[0]
    cached_ratio, first_ratio = seconds[CACHED] / seconds[SAME_JOB], seconds[FIRST] / seconds[IMPORT]
    finish(
        arguments.out,
        {"rows": arguments.rows, "trees": arguments.trees}
        | {"seconds": seconds, "scores": scores, "compiled": compiled},
        [
            f"{arguments.rows:,} rows, {trees} trees.",
            markdown_table(table),
            f"Compiled: {', '.join(compiled)}.",
        ],
        [
            Target("Cached demo over scikit-learn's time", "under", 1 / 3, cached_ratio),
            Target("First run over scikit-learn's import time", "at most", 40, first_ratio),
            Target("Notices of compiling on a first run", "at least", 1, int(mentions_compiling)),
        ],
    )


if __name__ == "__main__":
    main()

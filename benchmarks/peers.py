"""Compares gpuforest with each installed peer library, at equal settings, each in its own process."""

import argparse
import json
import math
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks import tables
from benchmarks.libraries import LIBRARIES, Ours, Settings
from benchmarks.peer_summary import result_tables, targets_of
from benchmarks.reporting import finish, new_parser, progress, save
from gpuforest.benchmark.machine import describe_machine
from gpuforest.benchmark.memory import host_peak
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least

# Work is not repeated once it has taken this long.
ENOUGH_SECONDS = 1.0
ROW_REPEATS = 200
WARM_UP_ROWS = 2000
# This run takes longer than all the others together.
SLOWEST = (tables.HIGGS, "ydf")


def best_of(work: Callable[[], Any], repeats: int, *earlier: float) -> float:
    """Return the shortest time of up to `repeats` calls of `work`, the `earlier` times included."""
    times = list(earlier)
    while len(times) < repeats and sum(times) < ENOUGH_SECONDS:
        times.append(timed(work)[0])
    return min(times)


def score(y: Any, predicted: np.ndarray, class_numbers: np.ndarray | None) -> float:
    """Return R² for regression, AUC for two classes, and accuracy for more."""
    if class_numbers is None:
        return float(r2_score(y, predicted))
    if len(y.cat.categories) == 2:
        return float(roc_auc_score(y.cat.codes == class_numbers[1], predicted[:, 1]))
    return float(np.mean(class_numbers[predicted.argmax(axis=1)] == y.cat.codes))


def run_one(arguments: argparse.Namespace, table: str, name: str) -> dict[str, Any] | None:
    """Measure one library on one table, or return None if it cannot handle it. Each seed adds a score."""
    X, y = tables.load(arguments.data, table, arguments.higgs_rows)
    n_train, n_classes = len(y) * 4 // 5, len(y.cat.categories) if tables.is_category(y) else 0
    max_features = math.isqrt(X.shape[1]) if n_classes else max(X.shape[1] // 3, 1)
    library = LIBRARIES[name](Settings(n_classes, max_features, arguments.threads, seed=0))
    if not library.accepts(X):
        return None
    # gpuforest warms up on all rows, since the kernels that it needs depend on the whole table.
    n_warm = n_train if isinstance(library, Ours) else min(WARM_UP_ROWS, n_train)
    library.fit(library.training_input(X[:n_warm], y[:n_warm]), 2)
    fit = partial(library.fit, library.training_input(X[:n_train], y[:n_train]), arguments.trees)

    scores: list[float] = []
    fit_times, peaks = [], []
    for seed in reversed(range(arguments.seeds)):
        library.settings, library.model = library.settings._replace(seed=seed), None
        with host_peak() as peak:
            fit_times.append(timed(fit)[0])
        peaks.append(peak.bytes)
        if seed == 0:
            fit_seconds = best_of(fit, arguments.repeats, *fit_times)
        # The first prediction may load code, or build an engine for the model.
        library.predict(library.test_input(X[:WARM_UP_ROWS]))
        predict = partial(library.predict, library.test_input(X[n_train:]))
        predict_seconds, predicted = timed(predict)
        class_numbers = library.class_numbers(y.cat.categories) if n_classes else None
        scores.insert(0, score(y[n_train:], predicted, class_numbers))

    result = {
        "table": table,
        "library": name,
        "training_rows": n_train,
        "classes": n_classes,
        "scores": scores,
        "fit_seconds": fit_seconds,
        "predict_seconds": best_of(predict, arguments.repeats, predict_seconds),
        "saved_bytes": library.saved_bytes(),
        "peak_bytes": peaks[0],
        "stage_seconds": getattr(library.model, "stage_seconds_", None),
    }
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    predict_row = partial(library.predict, library.row_input(X[-1:]))
    predict_row()
    return result | {"row_seconds": best_of(predict_row, ROW_REPEATS)}


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("peers", __doc__)
    add, count = parser.add_argument, at_least(1)
    installed = [name for name, library in LIBRARIES.items() if library.is_available()]
    add("--data", type=Path, help="the folder of NAME.parquet files; see benchmarks/README.md")
    add("--tables", nargs="*", default=[*tables.PUBLIC, tables.HIGGS], help="(default: %(default)s)")
    add("--peers", nargs="*", choices=installed, default=installed, help="(default: all of these)")
    add("--seeds", type=count, default=1, help="forests to average the score over (default: 1)")
    add("--repeats", type=count, default=5, help="times are the best of this many, or of one second's worth")
    add("--trees", type=count, default=50)
    add("--threads", type=count, default=cpu_count())
    add("--higgs-rows", type=at_least(10), default=tables.HIGGS_TRAINING_ROWS, help="in training")
    add("--complete", action="store_true", help="also run YDF on the higgs-shaped table, which is slow")
    add("--reuse", type=Path, metavar="JSON", help="earlier results, kept for whatever is not run now")
    arguments = parser.parse_args()
    tables.check_tables(parser, arguments.data, arguments.tables)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    settings = {name: getattr(arguments, name) for name in ("trees", "threads", "higgs_rows")}
    results: dict[str, Any] = {"machine": describe_machine(), "settings": settings, "runs": []}
    runs = {}
    if arguments.reuse:
        earlier = json.loads(arguments.reuse.read_text())
        devices = earlier["machine"]["devices"]
        if (earlier["settings"], devices) != (settings, results["machine"]["devices"]):
            raise SystemExit(f"{arguments.reuse} is for {earlier['settings']} on {devices}.")
        runs = {(run["table"], run["library"]): run | {"reused": True} for run in earlier["runs"]}

    # Each run is forked from a server process that has imported only what all runs need.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.libraries", "sklearn.ensemble"])
    for key in ((table, name) for table in arguments.tables for name in arguments.peers):
        if key == SLOWEST and not arguments.complete:
            continue
        with ProcessPoolExecutor(1, context) as process:
            run = process.submit(run_one, arguments, *key).result()
        if run:
            progress(f"{key[0]}, {key[1]}: score {run['scores'][0]:.4f}, fit {run['fit_seconds']:.3f} s")
            runs[key] = run
            save(arguments.out, results | {"runs": list(runs.values())})

    done = list(runs.values())
    heading = f"{arguments.trees} trees; threads: {arguments.threads}."
    if n_reused := sum("reused" in run for run in done):
        heading += f" {n_reused} of these {len(done)} results come from an earlier run."
    finish(arguments.out, results | {"runs": done}, [heading, *result_tables(done)], targets_of(done))


if __name__ == "__main__":
    main()

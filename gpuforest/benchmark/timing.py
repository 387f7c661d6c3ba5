"""Times a forest's fit and predictions, excluding compilation."""

import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any

from sklearn.base import clone

from gpuforest.backends import select_backend
from gpuforest.benchmark.machine import hardware_name
from gpuforest.benchmark.memory import device_peak, host_peak


def timed(work: Callable[[], Any], clock: Callable[[], float] = perf_counter) -> tuple[float, Any]:
    """Call `work`, and return the seconds that it took and its result."""
    started = clock()
    result = work()
    return clock() - started, result


def best_seconds(work: Callable[[], Any], repeats: int) -> float:
    return min(timed(work)[0] for _ in range(repeats))


def warm_up(model: Any, X: Any, y: Any) -> Any:
    """Compile the kernels that fitting `model` needs, by fitting and returning a one-tree copy of it.

    Pass the whole table, since the kernels that run depend on its classes, types and size.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No tree left out")
        return clone(model).set_params(n_estimators=1).fit(X, y)


def measure(model: Any, X: Any, y: Any, repeats: int) -> dict[str, Any]:
    """Fit `model` and predict the same rows. Times are the best of `repeats`; memory is the first fit's."""
    # The estimator checks its parameters here, before anything below relies on them.
    warm_up(model, X, y).predict(X)
    backend = select_backend(model.device, model.n_jobs)

    def fit() -> tuple[float, dict[str, float]]:
        return timed(lambda: model.fit(X, y))[0], model.stage_seconds_

    with host_peak() as host, device_peak(backend.gpu) as device:
        fits = [fit()]
    fits += [fit() for _ in range(repeats - 1)]
    fit_seconds, stages = min(fits, key=lambda result: result[0])
    predict_seconds = best_seconds(lambda: model.predict(X), repeats)
    row_trees = len(y) * model.n_estimators
    return {
        "device": model.device_,
        "hardware": hardware_name(model.device_),
        "threads": getattr(backend, "n_threads", None),
        "rows": len(y),
        "trees": model.n_estimators,
        "fit_seconds": fit_seconds,
        "fit_row_trees_per_second": row_trees / fit_seconds,
        "stage_seconds": stages,
        "predict_seconds": predict_seconds,
        "predict_row_trees_per_second": row_trees / predict_seconds,
        "peak_host_bytes": host.bytes,
        "peak_device_bytes": device.bytes,
        "nodes": len(model.forest_.nodes),
        "fingerprint": model.fingerprint(),
    }


def as_row(result: dict[str, Any]) -> dict[str, Any]:
    """Return a result of `measure` with the headings and units of a printed table."""
    return {
        "Hardware": result["hardware"],
        "Threads": result["threads"],
        "Fit, s": result["fit_seconds"],
        **{f"- {stage}, s": seconds for stage, seconds in result["stage_seconds"].items()},
        "Fit, M rows x trees/s": result["fit_row_trees_per_second"] / 1e6,
        "Predict, s": result["predict_seconds"],
        "Predict, M rows x trees/s": result["predict_row_trees_per_second"] / 1e6,
        "Peak host memory, MB": megabytes(result["peak_host_bytes"]),
        "Peak device memory, MB": megabytes(result["peak_device_bytes"]),
        "Nodes": result["nodes"],
        "Fingerprint": result["fingerprint"][:12],
    }


def megabytes(n_bytes: float | None) -> float | None:
    return None if n_bytes is None else n_bytes / 1e6

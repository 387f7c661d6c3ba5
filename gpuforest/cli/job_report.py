"""The JSON that `--report` writes."""

import argparse
import json
import math
import os
import re
from typing import TYPE_CHECKING, Any

from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location, redacted

if TYPE_CHECKING:
    from gpuforest.tree.model_state import ModelState

# One of a list such as "cuda:0,cuda:1" or "cpu, dask (cpu, cuda)".
_DEVICE = re.compile(r"[\w:]+(?: \(.*?\))?")


def add_report_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--report", metavar="FILE", help="also write parameters, times and scores as JSON")


def check_distinct_paths(out: Location, report: Location | None) -> None:
    if report is not None and os.path.realpath(out) == os.path.realpath(report):
        raise ValueError(f"--report and --out are both {out}. Choose another name for one.")


def write_report(path: Location, model: Any, state: "ModelState", n_resumed: int = 0, **more: Any) -> None:
    """`state` is the model's, or one shard of it. `more` says what was read and written."""
    from gpuforest.estimators.access import saved_model
    from gpuforest.model_file import storable

    saved, stats, seconds = saved_model(model, state), state.fast_stats, state.stage_seconds
    n_grown, growing_seconds = state.forest.n_trees - n_resumed, seconds.get("grow")
    speed = state.n_rows * n_grown / growing_seconds if growing_seconds else None
    chosen = {"ccp_alpha": model.ccp_alpha_} if hasattr(model, "ccp_alpha_") else {}
    content = {
        **more,
        "estimator": saved.estimator,
        "parameters": storable(saved.parameters, state),
        "seed": state.tree_params.seed,
        **chosen,
        "devices": sorted(set(_DEVICE.findall(state.device))),
        "rows": state.n_rows,
        "columns": state.schema.n_columns,
        "trees": state.forest.n_trees,
        "trees_resumed": n_resumed,
        "nodes": len(state.forest.nodes),
        "stage_seconds": seconds,
        "throughput": {"rows_times_trees_per_second": speed},
        "fast": stats._asdict() | {"share_skipped": stats.skipped / stats.due if stats.due else None},
        "scores": {} if state.oob_score is None else {f"oob_{model.oob_metric_.lower()}": state.oob_score},
        "fingerprint": state.forest.fingerprint(),
    }
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(_fit_to_publish(content), indent=1, allow_nan=False) + "\n")


def _fit_to_publish(value: Any) -> Any:
    """Without credentials, and without the numbers that JSON lacks."""
    if isinstance(value, dict):
        return {name: _fit_to_publish(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_fit_to_publish(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return redacted(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""The JSON report that `train` and `merge` write with `--report`."""

import argparse
import json
import math
import os
import re
from typing import TYPE_CHECKING, Any

from gpuforest.cli.files import check_output
from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location, redacted

if TYPE_CHECKING:
    from gpuforest.tree.model_state import ModelState

# Matches one device in a list such as "cuda:0,cuda:1" or "cpu, dask (cpu, cuda)".
_DEVICE = re.compile(r"[\w:]+(?: \(.*?\))?")


def add_report_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--report", metavar="FILE", help="also write parameters, times and scores as JSON")


def check_job_outputs(arguments: argparse.Namespace, *inputs: Any) -> None:
    """Check that `--out` and `--report` differ, can be written, and overwrite no input or config file."""
    out, report = arguments.out, arguments.report
    if report is not None and os.path.realpath(out) == os.path.realpath(report):
        raise ValueError(f"--report and --out are both {out}. Choose another name for one.")
    for path in filter(None, [out, report]):
        check_output(path, *filter(None, [*inputs, arguments.config]))


def write_report(path: Location, model: Any, state: "ModelState", n_resumed: int = 0, **more: Any) -> None:
    """Write the report for `state`, a whole model or one shard. `more` adds the job's files and time."""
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
        temporary.write_text(json.dumps(_sanitized(content), indent=1, allow_nan=False) + "\n")


def _sanitized(value: Any) -> Any:
    """Return `value` with credentials removed from its strings, and with None for NaN and infinities."""
    if isinstance(value, dict):
        return {name: _sanitized(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_sanitized(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return redacted(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value

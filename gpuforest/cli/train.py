"""`gpuforest train` fits a forest, or one shard of it, on files, and saves it."""

import argparse
import os
import re
import time
from typing import TYPE_CHECKING, Any

from gpuforest.cli import model_options
from gpuforest.cli.command_parser import CommandParser
from gpuforest.cli.console import report, report_fast_stats, report_quality, shows_progress
from gpuforest.cli.job_report import add_report_argument, check_job_outputs, write_report
from gpuforest.cli.parsing import add_scheduler_argument
from gpuforest.cli.training_file import add_column_arguments, add_fit_arguments, read_training_data
from gpuforest.io.atomic import join_path

if TYPE_CHECKING:
    from gpuforest.batch.jobs import Outcome
    from gpuforest.batch.shards import Shard


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add_fit_arguments(parser)
    add_column_arguments(parser)
    add("--out", required=True, metavar="MODEL", help="the model file to write")
    add_scheduler_argument(parser)

    group = parser.add_argument_group("batch jobs")
    add = group.add_argument
    add("--checkpoint", metavar="DIR", help="save finished trees here; rerun the command to resume")
    add("--checkpoint-every", type=float, metavar="SECONDS", help="time between saves (default: 60)")
    add(
        "--shard",
        metavar="I/N",
        help="grow only shard I of N, for 'gpuforest merge'. I counts from 0, may be the name of an "
        "environment variable, and replaces {shard} in --out and --report",
    )
    add_report_argument(group)
    parser.add_slow_arguments = model_options.add_parameter_arguments


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    parameters = model_options.given_parameters(arguments)
    shard = _prepare_shard(arguments, parameters) if arguments.shard is not None else None
    _check_checkpoint(arguments)
    check_job_outputs(arguments, arguments.data)
    model_options.check_device(parameters.get("device", "auto"))
    if leaf_model := parameters.get("model"):
        if arguments.task not in (None, model_options.MODEL_TASKS[leaf_model]):
            raise ValueError(f"--model {leaf_model} cannot go with --task {arguments.task}.")
        arguments.task = model_options.MODEL_TASKS[leaf_model]
    if (leaf_model == "survival") != (arguments.event is not None):
        raise ValueError("--model survival and --event go together: --target holds the times.")
    X, y, task, categorical, vectors = read_training_data(arguments)
    settings = {"categorical_features": categorical, "verbose": int(shows_progress())}
    model = model_options.make_estimator(task, parameters | settings)

    state, n_resumed = _train(model, X, {"y": y, **vectors}, shard, arguments)
    if shard:
        report_fast_stats(state.fast_stats._asdict())
        report("Saved", f"{arguments.out}, shard {shard}")
    else:
        report_quality(model)
        report("Saved", f"{arguments.out}, fingerprint {model.fingerprint()}")
    if arguments.report:
        about = {name: getattr(arguments, name) for name in ("data", "target", "out", "checkpoint")}
        about |= {"shard": shard and str(shard), "seconds": time.perf_counter() - started}
        write_report(arguments.report, model, state, n_resumed, command="train", **about)


def _train(
    model: Any, X: Any, vectors: dict, shard: "Shard | None", arguments: argparse.Namespace
) -> "Outcome":
    """Fit and save the model or the shard, and return its state and the number of resumed trees."""
    from gpuforest.batch.jobs import DEFAULT_EVERY, Job
    from gpuforest.data.names import format_names

    started, every = time.perf_counter(), arguments.checkpoint_every
    job = Job(model, shard, arguments.checkpoint, DEFAULT_EVERY if every is None else every)
    state, n_resumed = outcome = job.fit_shard(X, vectors, arguments.out) if shard else job.fit(X, vectors)
    seconds = time.perf_counter() - started
    if not shard:
        model.save(arguments.out)
    if n_resumed:
        report("Resumed", f"{n_resumed:,} trees from {arguments.checkpoint}")
    n_grown, seed = state.forest.n_trees - n_resumed, state.tree_params.seed
    report("Trained", f"{n_grown:,} trees on {state.device} in {seconds:.2f} s, seed {seed}")
    if state.classes is not None:
        report("Classes", format_names(state.classes.tolist()))
    return outcome


def _prepare_shard(arguments: argparse.Namespace, parameters: dict[str, Any]) -> "Shard":
    """Parse `--shard` and return it, replacing {shard} in `arguments.out` and `arguments.report`."""
    parts = re.fullmatch(r"(?:(\d+)|([A-Za-z_]\w*))/(\d+)", arguments.shard, re.ASCII)
    if not parts:
        raise ValueError(f"--shard must be like 0/8 or JOB_COMPLETION_INDEX/8, not {arguments.shard!r}.")
    from gpuforest.batch.shards import PLACEHOLDER, Shard, check_shard, numbered

    number, variable, count = parts.groups()
    if variable:
        if not (number := os.environ.get(variable, "")).isdecimal():
            raise ValueError(
                f"--shard names the environment variable {variable}, which is not set to a number."
            )
        for option in ("out", "report"):
            if (path := getattr(arguments, option)) and PLACEHOLDER not in path:
                raise ValueError(
                    f"--{option} needs {PLACEHOLDER} in it, or every task would write the same file."
                )
    shard = Shard(int(number), int(count))
    check_shard(shard, parameters)
    arguments.out = numbered(arguments.out, shard.number)
    arguments.report = arguments.report and numbered(arguments.report, shard.number)
    return shard


def _check_checkpoint(arguments: argparse.Namespace) -> None:
    """Raise a ValueError if the checkpoint options are incomplete, or would write into an input."""
    if arguments.checkpoint is None:
        if arguments.checkpoint_every is not None:
            raise ValueError("--checkpoint-every needs --checkpoint.")
        return
    from gpuforest.io.discovery import would_include

    if not arguments.checkpoint:
        raise ValueError("--checkpoint must name a folder, but is empty.")
    for location in arguments.data:
        if would_include(location, join_path(arguments.checkpoint, "trees.arrow")):
            raise ValueError(f"--checkpoint would add files to the input {location}. Choose another folder.")

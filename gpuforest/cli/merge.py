"""`gpuforest merge` joins the shards that `train --shard` wrote into one model file."""

import argparse
import time

from gpuforest.cli.console import report, report_quality
from gpuforest.cli.job_report import add_report_argument, check_job_outputs, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", metavar="SHARD", help="the shard files, or one pattern that contains {shard}")
    add("--out", required=True, metavar="MODEL", help="the model file to write")
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    check_job_outputs(arguments)
    from gpuforest.batch.merging import merge_listing
    from gpuforest.tree.model_state import state_of

    model, files = merge_listing(arguments.shards)
    check_job_outputs(arguments, *files)
    model.save(arguments.out)
    report("Merged", f"{model.forest_.n_trees:,} trees from {len(files):,} shards, seed {model.seed_}")
    report_quality(model)
    report("Saved", f"{arguments.out}, fingerprint {model.fingerprint()}")
    if arguments.report:
        about = {"command": "merge", "shards": files, "out": arguments.out}
        write_report(arguments.report, model, state_of(model), **about, seconds=time.perf_counter() - started)

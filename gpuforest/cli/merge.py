"""`gpuforest merge`"""

import argparse
import time

from gpuforest.cli.console import report, report_quality
from gpuforest.cli.files import check_output
from gpuforest.cli.job_report import add_report_argument, check_distinct_paths, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", metavar="SHARD", help="every shard's file, or their one name with {shard} in it")
    add("--out", required=True, metavar="MODEL", help="the model file to write")
    add_report_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    check_distinct_paths(arguments.out, arguments.report)
    from gpuforest.batch.merging import merge_listing

    outputs = list(filter(None, [arguments.out, arguments.report]))
    for path in outputs:
        check_output(path, *filter(None, [arguments.config]))
    model, files = merge_listing(arguments.shards)
    for path in outputs:
        check_output(path, *files)
    model.save(arguments.out)
    report("Merged", f"{model.forest_.n_trees:,} trees from {len(files):,} shards, seed {model.seed_}")
    report_quality(model)
    report("Saved", f"{arguments.out}, fingerprint {model.fingerprint()}")
    if arguments.report:
        about = {"command": "merge", "shards": files, "out": arguments.out}
        write_report(arguments.report, model, model._state, **about, seconds=time.perf_counter() - started)

"""`gpuforest describe` prints a saved model's description, or saves it as HTML or text."""

import argparse

import gpuforest
from gpuforest.cli.console import report, show
from gpuforest.cli.files import check_output
from gpuforest.cli.parsing import add_model_argument, at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", help="write an HTML page, or text if FILE ends in .txt (default: print it)")
    add("--max-columns", type=at_least(1), default=30, metavar="N", help="columns to list (default: 30)")


def run(arguments: argparse.Namespace) -> None:
    if arguments.out:
        check_output(arguments.out, arguments.model)
    description = gpuforest.load(arguments.model).describe(max_columns=arguments.max_columns)
    if arguments.out:
        description.save(arguments.out)
        report("Saved", arguments.out)
    else:
        show(str(description))

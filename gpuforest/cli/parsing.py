"""Argument types and options that several commands share."""

import argparse
import csv
from collections.abc import Callable
from typing import Any

from gpuforest_kernels.layout import MAX_ROWS

_TREE_OPTIONS = "tree", "node", "max_depth", "max_levels", "digits"


def at_least(lowest: int, highest: int = MAX_ROWS) -> Callable[[str], int]:
    """Return an argparse type for integers from `lowest` to `highest`."""

    def integer(text: str) -> int:
        if not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest} and at most {highest:,}, not {text}")
        return int(text)

    return integer


def column_names(text: str) -> list[str]:
    """Split a comma-separated list of names. A name that contains a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by 'gpuforest train' or model.save")


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "run on the Dask cluster at this address, such as tcp://host:8786; its workers read DATA"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=meaning)


def add_tree_arguments(parser: argparse.ArgumentParser, depth: str, levels: int, digits: int) -> None:
    """Add the options of `export_text` and `plot_tree`. The defaults given here only appear in the help."""
    add = parser.add_argument_group("what to show of a tree", argument_default=argparse.SUPPRESS).add_argument
    add("--tree", type=at_least(0), metavar="N", help="the tree's index, counting from 0 (default: 0)")
    add("--node", type=at_least(0), metavar="N", help="the node to start from (default: 0, the root)")
    add("--max-depth", type=at_least(0), metavar="N", help=f"depth below that node (default: {depth})")
    add("--max-levels", type=at_least(1), metavar="N", help=f"levels to list per split (default: {levels})")
    add("--digits", type=at_least(1, 17), metavar="N", help=f"significant digits (default: {digits})")


def tree_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return those options of `add_tree_arguments` that the user gave."""
    return {name: value for name, value in vars(arguments).items() if name in _TREE_OPTIONS}

"""`gpuforest rules`"""

import argparse
from typing import Any

import gpuforest
from gpuforest.cli.console import show
from gpuforest.cli.describe import add_model_argument
from gpuforest.cli.parsing import at_least

_TREE_OPTIONS = "tree", "node", "max_depth", "max_levels", "digits"


def add_tree_arguments(parser: argparse.ArgumentParser, depth: str, levels: int, digits: int) -> None:
    """The other arguments are the defaults that help states."""
    add = parser.add_argument_group("what to show of a tree", argument_default=argparse.SUPPRESS).add_argument
    add("--tree", type=at_least(0), metavar="N", help="a forest's tree, counting from 0 (default: 0)")
    add("--node", type=at_least(0), metavar="N", help="the node to start from (default: 0, the root)")
    add("--max-depth", type=at_least(0), metavar="N", help=f"splits below that node (default: {depth})")
    add("--max-levels", type=at_least(1), metavar="N", help=f"levels to list in a split (default: {levels})")
    add("--digits", type=at_least(1, 17), metavar="N", help=f"significant digits (default: {digits})")


def tree_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _TREE_OPTIONS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_tree_arguments(parser, "10", 10, 6)


def run(arguments: argparse.Namespace) -> None:
    from gpuforest.reporting.rules import export_text

    show(export_text(gpuforest.load(arguments.model), **tree_options(arguments)))

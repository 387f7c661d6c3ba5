"""`gpuforest rules` prints the decision rules of one tree of a saved model."""

import argparse

import gpuforest
from gpuforest.cli.console import show
from gpuforest.cli.parsing import add_model_argument, add_tree_arguments, tree_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_tree_arguments(parser, "10", 10, 6)


def run(arguments: argparse.Namespace) -> None:
    from gpuforest.reporting.rules import export_text

    show(export_text(gpuforest.load(arguments.model), **tree_options(arguments)))

"""`gpuforest plot` draws a saved model's tree, feature importances or pruning path to a file."""

import argparse

import gpuforest
from gpuforest.cli.parsing import add_model_argument, add_tree_arguments, tree_options
from gpuforest.cli.pictures import prepare_to_draw, save_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("picture", choices=("tree", "importances", "pruning-path"), help="what to draw")
    add_model_argument(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the .png, .svg or .pdf file to write")
    add_tree_arguments(parser, "as deep as stays readable", 5, 4)


def run(arguments: argparse.Namespace) -> None:
    options = tree_options(arguments)
    if options and arguments.picture != "tree":
        raise ValueError(f"--{next(iter(options)).replace('_', '-')} is only for a picture of a tree.")
    plot = prepare_to_draw(arguments.out, arguments.model)
    draw = getattr(plot, f"plot_{arguments.picture.replace('-', '_')}")
    save_picture(draw(gpuforest.load(arguments.model), **options), arguments.out)

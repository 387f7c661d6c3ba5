"""`gpuforest plot`"""

import argparse
from pathlib import Path
from typing import Any

import gpuforest
from gpuforest._core.optional import require
from gpuforest.cli.console import report
from gpuforest.cli.describe import add_model_argument
from gpuforest.cli.files import check_output
from gpuforest.cli.rules import add_tree_arguments, tree_options
from gpuforest.io.atomic import atomic_write

_SUFFIXES = ".png", ".svg", ".pdf"
_DOTS_PER_INCH, _MAX_DOTS = 150, 100e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("picture", choices=("tree", "importances", "pruning-path"), help="what to draw")
    add_model_argument(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the .png, .svg or .pdf file to write")
    add_tree_arguments(parser, "as many as stay readable", 5, 4)


def run(arguments: argparse.Namespace) -> None:
    options = tree_options(arguments)
    if options and arguments.picture != "tree":
        raise ValueError(f"--{next(iter(options)).replace('_', '-')} is only for a picture of a tree.")
    plot = prepare_to_draw(arguments.out, arguments.model)
    draw = getattr(plot, f"plot_{arguments.picture.replace('-', '_')}")
    save_picture(draw(gpuforest.load(arguments.model), **options), arguments.out)


def prepare_to_draw(out: str, *inputs: str) -> Any:
    """Refuse now a picture that could not be saved. Returns `gpuforest.plot`, set to need no display."""
    if Path(out.partition("?")[0]).suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"A picture's name must end in .png, .svg or .pdf, which sets its format, but is {out}."
        )
    check_output(out, *inputs)
    require("matplotlib", "plot").use("agg")
    return require("gpuforest.plot", "plot")


def save_picture(ax: Any, out: str) -> None:
    figure = ax.figure
    with atomic_write(out) as temporary:
        figure.savefig(
            temporary, dpi=min(_DOTS_PER_INCH, (_MAX_DOTS / figure.get_size_inches().prod()) ** 0.5)
        )
    require("matplotlib.pyplot", "plot").close(figure)
    report("Saved", out)

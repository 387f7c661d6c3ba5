"""`gpuforest export` converts a saved model to ONNX or to a Treelite checkpoint."""

import argparse
from pathlib import Path

import gpuforest
from gpuforest.cli.console import report
from gpuforest.cli.files import check_output
from gpuforest.cli.parsing import add_model_argument
from gpuforest.io.atomic import atomic_write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the .onnx file or Treelite checkpoint (.tl) to write")
    meaning = "the type of inputs, thresholds and leaf values; Triton needs float32 (default: float64)"
    add("--dtype", choices=("float64", "float32"), default="float64", help=meaning)


def run(arguments: argparse.Namespace) -> None:
    suffix = Path(arguments.out.partition("?")[0]).suffix.lower()
    if suffix not in (".onnx", ".tl"):
        raise ValueError(f"--out must end in .onnx or .tl, which sets its format, but is {arguments.out}.")
    check_output(arguments.out, arguments.model)
    from gpuforest.export import to_onnx
    from gpuforest.export.treelite_checkpoint import checkpoint_parts

    model = gpuforest.load(arguments.model)
    with atomic_write(arguments.out) as temporary, temporary.open("wb") as file:
        if suffix == ".onnx":
            file.write(to_onnx(model, dtype=arguments.dtype).SerializeToString())
        else:
            file.writelines(checkpoint_parts(model, arguments.dtype))
    report("Saved", f"{arguments.out}, for rows from gpuforest.export.Encoder")

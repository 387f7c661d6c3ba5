"""The `gpuforest` command.

A command is a module here with `add_arguments(parser)` and `run(arguments)`, listed in `COMMANDS`. These
import NumPy, Arrow and the estimators inside their functions, so that help and usage errors come at once.
"""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpuforest.cli.parsing import CommandParser
from gpuforest.cli.reporting import complain

COMMANDS = {
    "train": "train a random forest on a Parquet or CSV file",
    "predict": "write a model's predictions for a Parquet or CSV file",
    "demo": "train on a generated table, and report speed and accuracy",
    "benchmark": "measure the speed and memory of fit and predict on this machine's devices",
}

BAD_INPUT = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # Python's last garbage collection, over all that Numba and scikit-learn made, takes half a second.
    atexit.register(gc.freeze)
    parser = CommandParser(prog="gpuforest", description="Random forests on CUDA GPUs and CPUs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain("warning", message)
            arguments = parser.parse_args(argv)
            arguments.run(arguments)
    except (ValueError, TypeError, OSError) as error:
        complain("error", error)
        return BAD_INPUT
    except MemoryError as error:
        complain("error", f"Out of memory. {error}")
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 0

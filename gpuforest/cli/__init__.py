"""The `gpuforest` command.

Each command in `COMMANDS` is a module here with `add_arguments(parser)` and `run(arguments)`. Only the chosen
one is imported, and it imports NumPy, Arrow and the estimators inside its functions, so that help and usage
errors appear at once.
"""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

import gpuforest
from gpuforest.cli.command_parser import CommandParser
from gpuforest.cli.console import log_to_stderr, print_diagnostic
from gpuforest.cli.failures import Terminated, raising_on_sigterm, report_error
from gpuforest.distributed import on_cluster

COMMANDS = {
    "train": "train a random forest on Parquet or CSV files",
    "merge": "merge the shards of 'train --shard' into one model",
    "predict": "write a model's predictions for a Parquet or CSV file",
    "describe": "show a model's columns, importances, tree sizes and out-of-bag results",
    "rules": "print the decision rules of one tree",
    "plot": "plot a tree, the feature importances or the pruning path",
    "importance": "measure each column's out-of-bag permutation importance",
    "oob-curve": "measure the out-of-bag error by number of trees",
    "oob-predict": "write the out-of-bag predictions for a model's training file",
    "shap": "write the SHAP values of each row of a file",
    "export": "export a model for ONNX Runtime, or for Treelite, nvForest and Triton",
    "demo": "train on a generated table, and report speed and accuracy",
    "benchmark": "measure the speed and memory of fit and predict on this machine's devices",
}
# These run several small fits, whose log lines would bury their results.
_QUIET_COMMANDS = ("demo", "benchmark")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of this process, and return its exit code."""
    # Python's last garbage collection, over all that Numba and scikit-learn made, takes half a second.
    atexit.register(gc.freeze)
    chosen = next((word for word in (sys.argv[1:] if argv is None else argv) if word in COMMANDS), None)
    parser = CommandParser(prog="gpuforest", description="Random forests on CUDA GPUs and CPUs.")
    parser.add_argument("--version", action="version", version=f"gpuforest {gpuforest.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            module = import_module(f"{__name__}.{name.replace('-', '_')}")
            command.add_config_argument(name, COMMANDS)
            module.add_arguments(command)
    try:
        with warnings.catch_warnings(), raising_on_sigterm():
            warnings.showwarning = lambda message, *_: print_diagnostic("warning", message)
            arguments = parser.parse_args(argv)
            address = getattr(arguments, "scheduler", None)
            log = nullcontext() if chosen in _QUIET_COMMANDS else log_to_stderr()
            with log, nullcontext() if address is None else on_cluster(address):
                module.run(arguments)
    except (Exception, KeyboardInterrupt, Terminated) as error:
        return report_error(error)
    return 0

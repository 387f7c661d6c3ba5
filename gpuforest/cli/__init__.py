"""The `gpuforest` command.

A command is a module here with `add_arguments(parser)` and `run(arguments)`, listed in `COMMANDS`. These
import NumPy, Arrow and the estimators inside their functions, so that help and usage errors come at once.
"""

import atexit
import gc
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from gpuforest.cli.console import complain, showing_the_log
from gpuforest.cli.failures import Terminated, explain, raising_on_sigterm
from gpuforest.cli.parsing import CommandParser
from gpuforest.cli.scheduler import connected

COMMANDS = {
    "train": "train a random forest on Parquet or CSV files",
    "merge": "join the shards of 'train --shard' into one model",
    "predict": "write a model's predictions for a Parquet or CSV file",
    "describe": "show a model's columns, importances, tree sizes and out-of-bag results",
    "rules": "print the rules of one of a model's trees",
    "plot": "draw a tree, the importances or the pruning path",
    "importance": "measure each column's out-of-bag permutation importance",
    "oob-curve": "measure the out-of-bag error by number of trees",
    "oob-predict": "write the out-of-bag predictions for a model's training file",
    "shap": "write the SHAP values of each row of a file",
    "export": "write a model for ONNX Runtime, or for Treelite, nvForest and Triton",
    "demo": "train on a generated table, and report speed and accuracy",
    "benchmark": "measure the speed and memory of fit and predict on this machine's devices",
}
# These make several small fits, whose plans and progress would bury their results.
_WITHOUT_A_LOG = ("demo", "benchmark")


def main(argv: Sequence[str] | None = None) -> int:
    # Python's last garbage collection, over all that Numba and scikit-learn made, takes half a second.
    atexit.register(gc.freeze)
    parser = CommandParser(prog="gpuforest", description="Random forests on CUDA GPUs and CPUs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"{__name__}.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(run=module.run, shows_log=name not in _WITHOUT_A_LOG)
        command.take_options_from_a_file(name, COMMANDS)
        module.add_arguments(command)
    try:
        with warnings.catch_warnings(), raising_on_sigterm():
            warnings.showwarning = lambda message, *_: complain("warning", message)
            arguments = parser.parse_args(argv)
            with showing_the_log() if arguments.shows_log else nullcontext(), connected(arguments):
                arguments.run(arguments)
    except (Exception, KeyboardInterrupt, Terminated) as error:
        return explain(error)
    return 0

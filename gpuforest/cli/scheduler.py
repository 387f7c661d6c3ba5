"""The option `--scheduler`."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpuforest.distributed import on_cluster


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler, such as tcp://host:8786, whose workers read DATA and do the work",
    )


def connected(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    address = getattr(arguments, "scheduler", None)
    return nullcontext() if address is None else on_cluster(address)

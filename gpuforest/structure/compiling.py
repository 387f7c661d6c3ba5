"""How the loops of this package are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

from gpuforest.forest import Forest


def compiled(function: Callable[..., Any]) -> Any:
    """Numba's cache watches only the defining file, so `function` must call no loop of another file."""
    dispatcher = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        dispatcher.enable_caching()
    return dispatcher


def words_of(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and records as read-only views, so that fitted and mapped forests share compiled code."""
    nodes, records = forest.nodes.view(), forest.records.view()
    nodes.flags.writeable = records.flags.writeable = False
    return nodes, records

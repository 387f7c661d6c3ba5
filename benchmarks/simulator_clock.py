"""A clock for the host's own work under gpusim, whose stand-in for the driver runs in the calling thread."""

import ctypes
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Reading(NamedTuple):
    """Running totals for this process."""

    host_seconds: float  # processor time of all threads, outside the simulator
    simulator_seconds: float
    n_calls: int  # launches and copies


@contextmanager
def host_clock() -> Iterator[Callable[[], Reading]]:
    """Time every call into the simulator, and yield a function that returns the current `Reading`."""
    if "gpusim" not in sys.modules:
        raise SystemExit("Run this under gpusim, with GPUSIM_DEVICES=2.")
    import cupy  # noqa: F401  # the simulator attaches itself on import
    from gpusim import device, driver, libraries

    durations: list[float] = []

    def timed(function: Callable) -> Callable:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            try:
                return function(*arguments)
            finally:
                durations.append(time.thread_time() - start)

        return call

    def read() -> Reading:
        calls = sum(count for name, count in device.totals.items() if name == "launches" or "copies" in name)
        return Reading(time.process_time() - sum(durations), sum(durations), calls)

    # Compiled code enters the simulator through one of two pointers: for the driver, and for the runtime.
    for_driver, for_runtime = type(driver.dispatch)(timed(driver.dispatch)), timed(libraries.call_slot)
    pointers = [
        ctypes.c_void_p.in_dll(device.native, f"gpusim_{to}_callback") for to in ("driver", "runtime")
    ]
    before = [pointer.value for pointer in pointers]
    pointers[0].value, pointers[1].value = ctypes.cast(for_driver, ctypes.c_void_p).value, id(for_runtime)
    try:
        yield read
    finally:
        pointers[0].value, pointers[1].value = before

"""A clock for the host's own work under gpusim, whose stand-in for the driver runs in the calling thread."""

import sys
import time
from collections.abc import Callable
from typing import Any


class _Timed:
    def __init__(self, function: Callable, spans: list[float]) -> None:
        self._function, self._spans = function, spans
        self.__code__ = function.__code__  # by which the simulator counts its arguments

    def __call__(self, *arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return self._function(*arguments)
        finally:
            self._spans.append(time.thread_time() - start)


class HostClock:
    """Processor time of all threads, less what they spend inside the simulator. Make only one."""

    def __init__(self) -> None:
        if "gpusim" not in sys.modules:
            raise SystemExit("Run this under gpusim, with GPUSIM_DEVICES=2.")
        import cupy  # noqa: F401  # which fills the slots
        from gpusim import device, driver, libraries

        self._totals = device.totals
        self._spans: list[float] = []
        # Calls to the driver and the runtime go through these tables. The way there counts as the host's.
        driver.API.update({name: _Timed(function, self._spans) for name, function in driver.API.items()})
        libraries.slots[:] = [(_Timed(function, self._spans), *rest) for function, *rest in libraries.slots]

    def read(self) -> tuple[float, float, int]:
        """The host's seconds, the simulator's, and the launches and copies so far."""
        simulated = sum(self._spans)
        calls = sum(count for name, count in self._totals.items() if name == "launches" or "copies" in name)
        return time.process_time() - simulated, simulated, calls

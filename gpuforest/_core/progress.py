"""Progress reports for long jobs."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("gpuforest")

_SECONDS_BETWEEN_LOGS = 10.0


@contextmanager
def progress(stage: str, total: int | None, unit: str, as_bar: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each amount of work done. It moves a bar, or else logs now and then."""
    if as_bar:
        from tqdm import tqdm

        with tqdm(total=total, desc=stage, unit=f" {unit}", unit_scale=not total or total >= 100_000) as bar:
            yield bar.update
        return
    done, logged_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged_at
        done += amount
        if done == total or time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOGS:
            logger.info("%s: %s %s", stage, f"{done:,}" if total is None else f"{done:,} of {total:,}", unit)
            logged_at = time.monotonic()

    yield advance

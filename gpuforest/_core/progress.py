"""Telling how far a long job has come."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("gpuforest")

_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress(doing: str, total: int | None, unit: str, as_bar: bool) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount that is done. Without a bar, it logs a line now and then."""
    if as_bar:
        from tqdm import tqdm

        with tqdm(total=total, desc=doing, unit=f" {unit}", unit_scale=not total or total >= 100_000) as bar:
            yield bar.update
        return
    done, logged_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged_at
        done += amount
        if done == total or time.monotonic() - logged_at >= _SECONDS_BETWEEN_LINES:
            logger.info("%s: %s %s", doing, f"{done:,}" if total is None else f"{done:,} of {total:,}", unit)
            logged_at = time.monotonic()

    yield advance

"""Overlaps reading with the work on what was read."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item], depth: int = 2) -> Generator[Item]:
    """Yield the items, which another thread produces up to `depth` in advance. None of them may be None."""
    thread = ThreadPoolExecutor(1, "gpuforest-reader")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        # Without waiting, so that Ctrl-C is not held up by a slow store.
        thread.shutdown(wait=False, cancel_futures=True)

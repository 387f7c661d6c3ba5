"""When a checkpoint saves, and how many trees it asks for, so that a failure loses little work."""

from collections.abc import Callable, Generator
from contextlib import closing
from time import monotonic

from gpuforest._core.types import FastStats
from gpuforest.tree.forest import Forest

Parts = Generator[tuple[Forest, FastStats]]

# A young job saves more often: each time that it has run for this share longer.
_SHARE_OF_AGE = 0.2
_SHORTEST_SECONDS = 0.5
_MAX_GROWTH = 8


class Pace:
    def __init__(self, every: float) -> None:
        self._every = every
        self._started = self._saved_at = monotonic()

    @property
    def _interval(self) -> float:
        return min(self._every, max(_SHARE_OF_AGE * (monotonic() - self._started), _SHORTEST_SECONDS))

    def is_time_to_save(self) -> bool:
        return monotonic() - self._saved_at >= self._interval

    def note_saved(self) -> None:
        self._saved_at = monotonic()

    def in_rounds(self, grow: Callable[[range], Parts], trees: range, min_trees: Callable[[], int]) -> Parts:
        """The parts of `grow(trees)`, asked for in rounds so that none is awaited for much over the interval.

        A GPU would otherwise take as many trees at once as its memory holds, and finish them together.
        A round has a multiple of `min_trees()`, which changes as a cluster's workers come and go.
        """
        size = 0
        while trees:
            least = max(min_trees(), 1)
            size = max(size // least, 1) * least
            asked, trees = trees[:size], trees[size:]
            longest_wait, largest_part, since = 0.0, 0, monotonic()
            with closing(grow(asked)) as parts:
                for part, stats in parts:
                    longest_wait = max(longest_wait, monotonic() - since)
                    largest_part = max(largest_part, part.n_trees)
                    yield part, stats
                    since = monotonic()
            # Where trees come one by one, a longer round delays none of them, and idles devices less.
            is_one_by_one = largest_part == 1 < len(asked)
            is_quick = longest_wait * _MAX_GROWTH <= self._interval
            growth = _MAX_GROWTH if is_one_by_one or is_quick else self._interval / longest_wait
            size = int(size * growth)

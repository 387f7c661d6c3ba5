"""When a checkpoint saves, and how many trees it asks for, so that a failure loses little work."""

from collections.abc import Callable
from contextlib import closing
from time import monotonic

from gpuforest.engine.trainer import Parts

# A young job saves more often: the interval is at most this fraction of its age.
_SHARE_OF_AGE = 0.2
_SHORTEST_SECONDS = 0.5
_MAX_GROWTH = 8


class Pace:
    """The schedule of a checkpoint's saves, which are at most `every` seconds apart."""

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
        """Yield the parts of `grow(trees)`, in rounds that each take about one interval between saves.

        A GPU would otherwise take as many trees at once as its memory holds, and finish them together.
        A round has a multiple of `min_trees()`, which changes as a cluster's workers come and go.
        """
        size = 0
        while trees:
            multiple = max(min_trees(), 1)
            size = max(size // multiple, 1) * multiple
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

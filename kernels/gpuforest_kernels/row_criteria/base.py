"""What all row criteria share."""

from typing import Any

from .._numba.compiling import with_methods
from ..shared.casts import int64
from ..shared.criteria import Fraction, Group, NodeInfo
from ..shared.params import KernelParams, NodeRows
from . import buffers as layout
from .buffers import LEVELS, NodeBuffers, buffers_of
from .thread import RowThread


@with_methods
class RowCriterion:
    """A mixin for a criterion that scores groups by passing over their rows.

    The criterion is a named tuple with a `capacity` field (see `buffer_capacity`). Besides the methods of
    `shared.criteria` and those below, it has these:

        n_own_arrays()                    how many arrays it takes from `own_array`
        begin_node(params, rows, buffers) fits the whole node, and returns its score and its loss
        score_levels(buffers, mask)       the score of the rows of the levels in `mask`
        describe_levels(buffers, levels)  writes each level's own score and coordinates to its histogram
        best_prefix(buffers, first, last, floor, slack)
                                          the best cut after a position from `first` to `last`, as (score,
                                          position). It may skip cuts bounded by under `floor - slack`
    """

    thread_class = RowThread
    why_cpu_only = why_not_streamed = "it makes passes over each node's rows"

    def sort_entries(self, params: KernelParams, rows: NodeRows) -> None:
        """Put the node's rows in whatever order the criterion needs, before anything reads them."""

    def after_sort(self, buffers: NodeBuffers) -> None:
        """Update the criterion's own arrays after `sorted_rows` has changed."""

    def index_levels(self, buffers: NodeBuffers) -> None:
        """Prepare for calls of `score_levels` on a new categorical feature."""

    def n_factors(self: Any) -> int:
        return layout.HEADER_WORDS + (layout.N_COMMON_ARRAYS + self.n_own_arrays()) * self.capacity

    def score(self: Any, group: Group, info: NodeInfo) -> Fraction:
        buffers = buffers_of(self, info)
        if group.at(LEVELS) == 0.0:
            return info.factors[layout.NODE_SCORE], 1.0
        if buffers.n_buckets[0] > layout.MASKED_LEVELS:
            # With this many levels, the search scores only single levels and their complements. The
            # complements only help to start the ordering of the levels, so 0 will do for them.
            return group.at(layout.OWN_SCORE) if group.at(LEVELS) == 1.0 else 0.0, 1.0
        mask = int64(abs(group.at(layout.MASK_LOW))) | int64(abs(group.at(layout.MASK_HIGH))) << 32
        mask = mask if group.at(LEVELS) > 0.0 else ~mask & ((2 << (buffers.n_buckets[0] - 1)) - 1)
        return self.score_levels(buffers, mask), 1.0

    def loss(self, score: float, info: NodeInfo) -> float:
        return info.factors[layout.NODE_LOSS]

    def sorts_exactly(self, n_labels: int) -> bool:
        return False

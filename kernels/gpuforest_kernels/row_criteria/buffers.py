"""The scratch memory of a row criterion, and the layout of its groups.

A row criterion cannot score a group from sums, so its groups record which levels they hold. Bit masks add up
like any other statistic, so the bound ψ, FAST and branch and bound run unchanged:

    | weight | events | n levels | mask of 32 levels | of 32 more | own score | coordinates | draws, if used |

The whole node's group has zeros for the number of levels and the masks. Subtracting a group from it makes
them negative, so a group with a count of zero or less stands for all the levels that its mask leaves out.

The scratch memory is the criterion's `factors`. Each array after the header has `capacity` words:

    | n_rows | n_buckets | score | loss | values ... | weights | buckets | ... | starts | own arrays ... |
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import VECTOR
from ..shared.casts import int64
from ..shared.primitives import Pointer, ptr_add, ptr_cast

# Slots of a group.
EVENTS, LEVELS, MASK_LOW, MASK_HIGH, OWN_SCORE, COORDINATES = range(1, 7)
# With more levels than this in a node, the masks are unused.
MASKED_LEVELS = 64

# Words of the header.
_N_ROWS, _N_BUCKETS, NODE_SCORE, NODE_LOSS, _VALUES = range(5)
HEADER_WORDS, N_COMMON_ARRAYS = 64, 6


class NodeBuffers(NamedTuple):
    """One node's rows, sorted by the feature being searched.

    Rows are numbered within the node. Buckets are the levels, or ranges of bins, that hold any of its rows,
    numbered by ascending bin. A bucket's position is its index in the order along which cuts are tried.
    """

    n_rows: Pointer  # one int64
    n_buckets: Pointer  # one int64
    values: Pointer  # float64: what the criterion keeps of the node's own fit
    ranges: Pointer  # the lowest and highest value of each input
    weights: Pointer  # float64: each row's weight
    buckets: Pointer  # int64: each row's bucket
    last_bins: Pointer  # int64: each bucket's highest bin
    positions: Pointer  # int64: each bucket's position
    sorted_rows: Pointer  # int64: the rows, by the position of their bucket
    starts: Pointer  # int64: where each position starts in `sorted_rows`, then where the last one ends
    own_arrays: Pointer  # float64: see `own_array`
    capacity: int  # words in each array


def buffer_capacity(n_rows: int) -> int:
    """Return the words that each array needs for a table of `n_rows`, with padding for vector loads."""
    return n_rows + 4 * MASKED_LEVELS + VECTOR


@device_function
def buffers_of(criterion: Any, holder: Any) -> NodeBuffers:
    """Return the buffers that lie in the `factors` of `holder`, a `NodeInfo` or a `SharedScratch`."""
    capacity, first = criterion.capacity, ptr_add(holder.factors, HEADER_WORDS)
    header, integers = ptr_cast(holder.factors, int64), ptr_cast(first, int64)
    return NodeBuffers(
        ptr_add(header, _N_ROWS),
        ptr_add(header, _N_BUCKETS),
        ptr_add(holder.factors, _VALUES),
        holder.ranges,
        first,
        ptr_add(integers, capacity),
        ptr_add(integers, 2 * capacity),
        ptr_add(integers, 3 * capacity),
        ptr_add(integers, 4 * capacity),
        ptr_add(integers, 5 * capacity),
        ptr_add(first, N_COMMON_ARRAYS * capacity),
        capacity,
    )


@device_function
def own_array(buffers: NodeBuffers, index: int) -> Pointer:
    """Return one of the float64 arrays that the criterion uses as it likes."""
    return ptr_add(buffers.own_arrays, index * buffers.capacity)

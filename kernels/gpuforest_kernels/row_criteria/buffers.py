"""What a criterion that reads rows knows of its node, and of the feature in hand.

Such a criterion cannot pool its rows, so its groups say which levels they hold. That adds up like any other
statistic, and so ψ, FAST and branch and bound run unchanged:

    | weight | events | levels | mask of 32 levels | of 32 more | own score | coordinates | draws, if needed |

A node's own group has zeros for the levels and masks. So the rest of a node has negative ones, and a group
of no levels or fewer stands for all the other levels.

Besides the methods of `shared.criteria`, it has `room` and these:

    sort_entries(job, rows)                       may put the rows in an order of its own
    begin_node(job, rows, lines)                  readies its lines, and writes the node's score and loss
    take_sequence(lines)                          follows each change of `sequence`
    best_prefix(lines, first, last, floor, slack) the best cut after one of the positions from first to last,
                                                  as (score, position); unless it scores under `floor`
    describe_places(lines, levels)                writes each level's own score and its coordinates
    index_places(lines)                           comes before the scores of groups of levels
"""

from typing import Any, NamedTuple

from .._numba.compiling import device_function
from ..shared.arithmetic import VECTOR
from ..shared.casts import int64
from ..shared.criteria import Group
from ..shared.primitives import Pointer, shifted, viewed

EVENTS, LEVELS, MASK_LOW, MASK_HIGH, OWN_SCORE, COORDINATES = range(1, 7)
MASKED_LEVELS = 64

N_ROWS, N_PLACES = range(2)
NODE_SCORE, NODE_LOSS, NODE_VALUES = range(3)
_HEADER, _COMMON_LINES = 64, 6
CPU_ONLY = "it makes passes over each node's rows"


class Lines(NamedTuple):
    """A feature's *places* are its levels or buckets that the node holds, by ascending rank."""

    sizes: Pointer  # int64
    node: Pointer  # float64
    ranges: Pointer
    weights: Pointer  # float64: of each row
    places: Pointer  # int64: of each row
    names: Pointer  # int64: each place's highest rank
    positions: Pointer  # int64: of each place, in the order that cuts are made along
    sequence: Pointer  # int64: the rows in that order
    starts: Pointer  # int64: where each position's rows begin in it, then where they end
    more: Pointer  # float64: the criterion's own lines
    room: int  # in a line


def room_for(n_rows: int) -> int:
    return n_rows + 4 * MASKED_LEVELS + VECTOR


@device_function
def count_words(room: int, n_own_lines: int) -> int:
    return _HEADER + (_COMMON_LINES + n_own_lines) * room


@device_function
def lines_of(criterion: Any, holder: Any) -> Lines:
    """They lie in the `factors` of a scene, or of a team's `smem`."""
    room, first = criterion.room, shifted(holder.factors, _HEADER)
    words = viewed(first, int64)
    return Lines(
        viewed(holder.factors, int64),
        shifted(holder.factors, N_PLACES + 1),
        holder.ranges,
        first,
        shifted(words, room),
        shifted(words, 2 * room),
        shifted(words, 3 * room),
        shifted(words, 4 * room),
        shifted(words, 5 * room),
        shifted(first, _COMMON_LINES * room),
        room,
    )


@device_function
def own_line(lines: Lines, number: int) -> Pointer:
    return shifted(lines.more, number * lines.room)


@device_function
def mask_of(group: Group, lines: Lines) -> int:
    """A bit for each of the group's levels."""
    mask = int64(abs(group.at(MASK_LOW))) | int64(abs(group.at(MASK_HIGH))) << 32
    return mask if group.at(LEVELS) > 0.0 else ~mask & ((2 << (lines.sizes[N_PLACES] - 1)) - 1)


@device_function
def own_score(group: Group) -> float:
    """For too many levels to mask. Then only single ones are scored; and the rest of one, to start their
    ordering, which can do without."""
    return group.at(OWN_SCORE) if group.at(LEVELS) == 1.0 else 0.0

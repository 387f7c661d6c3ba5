"""Orders the levels of a categorical feature, for the subset search."""

from .._numba.compiling import device_function
from .arithmetic import product
from .casts import int64
from .criteria import group_score, weight_of
from .node_stats import Node, Rest
from .params import KernelParams
from .primitives import bit_length
from .workspace import SCORE_SLOT, StatsTable, ThreadGroup, group_at, slot_array

_SORT_BY_COUNTING = 96
_POWER_STEPS = 3


@device_function
def _sort_by_network(threads: ThreadGroup, n: int) -> None:
    """A bitonic network whose comparisons all point one way, so any length works."""
    order, keys = threads.gmem.order, threads.gmem.sort_keys
    for level in threads.lanes(n):
        order[level] = level
    n_stages = bit_length(n - 1)
    for stage in range(n_stages):
        for step in range(stage, -1, -1):
            threads.sync()
            flip = (2 << step) - 1 if step == stage else 1 << step
            for pair in threads.lanes(1 << (n_stages - 1)):
                first = (pair >> step << (step + 1)) | (pair & ((1 << step) - 1))
                second = first ^ flip
                if second < n:
                    a, b = order[first], order[second]
                    swap = (keys[b] < keys[a]) | ((keys[b] == keys[a]) & (b < a))
                    order[first], order[second] = (b if swap else a), (a if swap else b)


@device_function
def sort_levels(threads: ThreadGroup, n: int) -> None:
    """Fills `gmem.order` by ascending `gmem.sort_keys`, then by code."""
    keys = threads.gmem.sort_keys
    threads.sync()
    if n > _SORT_BY_COUNTING:
        _sort_by_network(threads, n)
    else:
        for level in threads.lanes(n):
            key, place = keys[level], 0
            for other in range(n):
                place += int64((keys[other] < key) | ((keys[other] == key) & (other < level)))
            threads.gmem.order[place] = level
    threads.sync()


@device_function
def key_by_mean(threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable) -> None:
    for level in threads.lanes(levels.n):
        threads.gmem.sort_keys[level] = params.criterion.mean(group_at(levels, level), node.info)


@device_function
def key_by_contribution(threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable) -> None:
    """First comes the level that gains most by standing alone."""
    for level in threads.lanes(levels.n):
        others = group_score(params.criterion, Rest(node.total, group_at(levels, level)), node.info)
        threads.gmem.sort_keys[level] = -(slot_array(levels, node.width + SCORE_SLOT)[level] + others)


@device_function
def key_by_principal_component(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable
) -> None:
    """Projects each level's mean on the direction in which the means spread most, by power iteration.

    Each sum is taken by one lane in a fixed order, so that it rounds alike on every device.
    """
    keys, direction = threads.gmem.sort_keys, threads.gmem.group
    criterion, info = params.criterion, node.info
    n_slots = criterion.n_coordinates(info)
    key_by_contribution(threads, params, node, levels)
    threads.sync()
    outlier = 0
    for level in range(1, levels.n):
        if keys[level] < keys[outlier]:
            outlier = level
    start = group_at(levels, outlier)
    for slot in threads.lanes(n_slots):
        mean = criterion.coordinate(start, info, slot) / weight_of(start, node.n_labels)
        direction[slot] = mean - criterion.coordinate(node.total, info, slot) / node.weight
    for step in range(_POWER_STEPS):
        threads.sync()
        centre = 0.0
        for slot in range(n_slots):
            centre += product(criterion.coordinate(node.total, info, slot), direction[slot])
        centre /= node.weight
        for level in threads.lanes(levels.n):
            group, along = group_at(levels, level), 0.0
            for slot in range(n_slots):
                along += product(criterion.coordinate(group, info, slot), direction[slot])
            keys[level] = along / weight_of(group, node.n_labels) - centre
        threads.sync()
        if step + 1 < _POWER_STEPS:
            for slot in threads.lanes(n_slots):
                pull = 0.0
                for level in range(levels.n):
                    pull += product(criterion.coordinate(group_at(levels, level), info, slot), keys[level])
                direction[slot] = pull / node.weight

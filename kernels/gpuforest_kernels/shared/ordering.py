"""Sorts the levels of a categorical feature for the subset search. Each `key_by_*` fills `gmem.sort_keys`."""

from .._numba.compiling import device_function
from .arithmetic import product
from .casts import int64
from .criteria import group_score, weight_of
from .node_stats import Complement, Node
from .params import KernelParams
from .primitives import bit_length
from .workspace import SCORE_SLOT, StatsTable, ThreadGroup, group_at, slot_array

# Up to this many levels, each finds its position by counting those that precede it.
_SORT_BY_COUNTING = 96
_POWER_STEPS = 3


@device_function
def _sort_by_network(threads: ThreadGroup, n: int) -> None:
    """Sort with a bitonic network whose comparisons all point one way, so that any length works."""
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
    """Fill `gmem.order` with the levels by ascending `gmem.sort_keys`, and then by code."""
    keys = threads.gmem.sort_keys
    threads.sync()
    if n > _SORT_BY_COUNTING:
        _sort_by_network(threads, n)
    else:
        for level in threads.lanes(n):
            key, position = keys[level], 0
            for other in range(n):
                position += int64((keys[other] < key) | ((keys[other] == key) & (other < level)))
            threads.gmem.order[position] = level
    threads.sync()


@device_function
def key_by_mean(threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable) -> None:
    """Key each level by the criterion's `mean`."""
    for level in threads.lanes(levels.n):
        threads.gmem.sort_keys[level] = params.criterion.mean(group_at(levels, level), node.info)


@device_function
def key_by_contribution(threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable) -> None:
    """Key the levels so that the one which gains most when split off alone comes first."""
    for level in threads.lanes(levels.n):
        others = group_score(params.criterion, Complement(node.total, group_at(levels, level)), node.info)
        threads.gmem.sort_keys[level] = -(slot_array(levels, node.width + SCORE_SLOT)[level] + others)


@device_function
def key_by_principal_component(
    threads: ThreadGroup, params: KernelParams, node: Node, levels: StatsTable
) -> None:
    """Key each level by the projection of its mean on the first principal component of the means.

    Power iteration finds the component. Each sum is taken by one lane in a fixed order, so that it rounds
    alike on every device.
    """
    keys, direction = threads.gmem.sort_keys, threads.gmem.group
    criterion, info = params.criterion, node.info
    n_axes = criterion.n_coordinates(info)
    key_by_contribution(threads, params, node, levels)
    threads.sync()
    outlier = 0
    for level in range(1, levels.n):
        if keys[level] < keys[outlier]:
            outlier = level
    start = group_at(levels, outlier)
    for axis in threads.lanes(n_axes):
        mean = criterion.coordinate(start, info, axis) / weight_of(start, node.n_labels)
        direction[axis] = mean - criterion.coordinate(node.total, info, axis) / node.weight
    for step in range(_POWER_STEPS):
        threads.sync()
        centre = 0.0
        for axis in range(n_axes):
            centre += product(criterion.coordinate(node.total, info, axis), direction[axis])
        centre /= node.weight
        for level in threads.lanes(levels.n):
            group, projection = group_at(levels, level), 0.0
            for axis in range(n_axes):
                projection += product(criterion.coordinate(group, info, axis), direction[axis])
            keys[level] = projection / weight_of(group, node.n_labels) - centre
        threads.sync()
        if step + 1 < _POWER_STEPS:
            for axis in threads.lanes(n_axes):
                total = 0.0
                for level in range(levels.n):
                    total += product(criterion.coordinate(group_at(levels, level), info, axis), keys[level])
                direction[axis] = total / node.weight

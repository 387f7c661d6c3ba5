"""Meinshausen's quantiles: each tree shares one unit of weight among the training rows in a new row's leaf.

Weights are integers, so the order of trees cannot matter. Those of small leaves are added up by rank, and by
runs of ranks, so that nothing needs sorting. Large leaves are sorted already, and are only searched.
"""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import device_function
from ..layout import LEAF, LINK, NODE_WORDS, PAYLOAD
from ..shared.casts import int64
from ..shared.primitives import Pointer, pointers, ptr_add
from .intrinsics import cpu_kernel, prefetch

_MAX_SMALL_LEAF = 256
# The most weight that all trees together share out for one row.
MAX_WEIGHT = 1 << 44
_MAX_FLOOR = 1 << 62
# A leaf's fields in `Scratch.leaves`: the offset and number of its ranks, and the state of a search in them.
_START, _SIZE, _LOW, _HIGH, _MIDDLE = range(5)
LEAF_FIELDS = 5


class LeafSamples(NamedTuple):
    """A forest's arrays for quantiles, which `gpuforest.tree.quantile_trees` describes."""

    nodes: Pointer
    node_starts: Pointer  # in words
    ranks: Pointer
    shares: Pointer
    is_weighted: bool
    targets: Pointer
    n_ranks: int


class Scratch(NamedTuple):
    """One thread's int64 working memory, which starts as zeros."""

    # A rank's weight is its entry's excess over the floor. Raising the floor is quicker than clearing them.
    weights: Pointer
    floor: Pointer  # one number
    totals: Pointer  # the weight before each run of 2**run_bits ranks, and then the total
    leaves: Pointer  # LEAF_FIELDS for each tree; the large leaves are moved to the front
    run_bits: int
    n_runs: int
    unit: int  # the weight that one tree shares out


@device_function
def _weight_before(samples: LeafSamples, unit: int, leaf: Pointer, count: int) -> int:
    """Return the weight of a leaf's first `count` training rows."""
    if not samples.is_weighted:
        return count * (unit // leaf[_SIZE])
    return int64(float(samples.shares[leaf[_START] + count - 1]) * unit) if count else 0


@device_function
def _weight_of(scratch: Scratch, floor: int, rank: int) -> int:
    """Return the weight that small leaves have given a rank."""
    return max(scratch.weights[rank], floor) - floor


@device_function
def _add_weight(scratch: Scratch, floor: int, rank: int, weight: int) -> int:
    """Add `weight` to a rank and to its run, and return the rank's previous weight."""
    previous = max(scratch.weights[rank], floor)
    scratch.weights[rank] = previous + weight
    scratch.totals[(rank >> scratch.run_bits) + 1] += weight
    return previous - floor


@device_function
def _add_small_leaf(samples: LeafSamples, leaf: Pointer, scratch: Scratch, floor: int) -> float:
    """Add a leaf's weights to `scratch`, and return the increase in the sum of the ranks' squared weights."""
    ranks, size = ptr_add(samples.ranks, leaf[_START]), leaf[_SIZE]
    if not samples.is_weighted:
        weight, previous = int64(scratch.unit / size), 0
        for at in range(size):
            previous += _add_weight(scratch, floor, int64(ranks[at]), weight)
        return float(weight) * (2 * previous + weight * size)
    increase, before = 0.0, 0
    for at in range(size):
        weight = _weight_before(samples, scratch.unit, leaf, at + 1) - before
        increase += float(weight) * (2 * _add_weight(scratch, floor, int64(ranks[at]), weight) + weight)
        before += weight
    return increase


@device_function
def _count_up_to(items: Pointer, low: int, high: int, limit: int) -> int:
    """Return how many of the ascending `items` are at most `limit`, known to be from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_within = items[middle] <= limit
        low, high = middle + 1 if is_within else low, high if is_within else middle
    return low


@device_function
def _weight_below(samples: LeafSamples, scratch: Scratch, n_large: int, rank: int) -> int:
    """Return the total weight of the ranks below `rank`, which must lie in each large leaf's search range."""
    run, floor = rank >> scratch.run_bits, scratch.floor[0]
    weight = scratch.totals[run]
    for other in range(run << scratch.run_bits, rank):
        weight += _weight_of(scratch, floor, other)
    for index in range(n_large):
        leaf = ptr_add(scratch.leaves, index * LEAF_FIELDS)
        leaf[_MIDDLE] = _count_up_to(ptr_add(samples.ranks, leaf[_START]), leaf[_LOW], leaf[_HIGH], rank - 1)
        weight += _weight_before(samples, scratch.unit, leaf, leaf[_MIDDLE])
    return weight


@device_function
def _find_rank(samples: LeafSamples, scratch: Scratch, n_large: int, wanted: int) -> int:
    """Return the lowest rank whose cumulative weight reaches `wanted`."""
    if not n_large:
        run = _count_up_to(ptr_add(scratch.totals, 1), 0, scratch.n_runs - 1, wanted - 1)
        weight, floor = scratch.totals[run], scratch.floor[0]
        for rank in range(run << scratch.run_bits, samples.n_ranks):
            weight += _weight_of(scratch, floor, rank)
            if weight >= wanted:
                return rank
    low, high, offsets = 0, samples.n_ranks - 1, range(0, n_large * LEAF_FIELDS, LEAF_FIELDS)
    for at in offsets:
        scratch.leaves[at + _LOW], scratch.leaves[at + _HIGH] = 0, scratch.leaves[at + _SIZE]
    while low < high:
        middle = (low + high) >> 1
        is_enough = _weight_below(samples, scratch, n_large, middle + 1) >= wanted
        low, high, bound = (low, middle, _HIGH) if is_enough else (middle + 1, high, _LOW)
        for at in offsets:
            scratch.leaves[at + bound] = scratch.leaves[at + _MIDDLE]
    return low


@device_function
def _reset(scratch: Scratch, n_ranks: int) -> int:
    """Set all weights to 0 by raising the floor, and return the new floor."""
    scratch.floor[0] = (scratch.floor[0] + MAX_WEIGHT) % _MAX_FLOOR
    for rank in range(0 if scratch.floor[0] else n_ranks):
        scratch.weights[rank] = 0
    for run in range(scratch.n_runs + 1):
        scratch.totals[run] = 0
    return scratch.floor[0]


@device_function
def _gather_weights(
    samples: LeafSamples, nodes: Pointer, n_trees: int, own_rank: int, scratch: Scratch
) -> tuple[int, int, float]:
    """Add up the small leaves among a row's `nodes`, leaving out its own rank, and list the large ones.

    Returns the number of large leaves, the total weight, and a typical training row's weight: the total over
    Kish's effective number of rows.
    """
    n_leaves = n_large = large_total = small_total = 0
    # All leaves are located before any is read, so that their cache misses overlap.
    for tree in range(n_trees):
        if nodes[tree] >= 0:
            words = ptr_add(samples.nodes, samples.node_starts[tree] + nodes[tree] * NODE_WORDS)
            leaf, n_leaves = ptr_add(scratch.leaves, n_leaves * LEAF_FIELDS), n_leaves + 1
            leaf[_START], leaf[_SIZE] = tree * samples.n_ranks + words[PAYLOAD], int64(words[LINK]) - LEAF
            prefetch(ptr_add(samples.ranks, leaf[_START]))
            prefetch(ptr_add(samples.ranks, leaf[_START] + leaf[_SIZE] - 1))
    floor, squares = _reset(scratch, samples.n_ranks), 0.0
    for index in range(n_leaves):
        leaf = ptr_add(scratch.leaves, index * LEAF_FIELDS)
        if leaf[_SIZE] <= _MAX_SMALL_LEAF:
            squares += _add_small_leaf(samples, leaf, scratch, floor)
        else:
            large, n_large = ptr_add(scratch.leaves, n_large * LEAF_FIELDS), n_large + 1
            large[_START], large[_SIZE], large[_LOW], large[_HIGH] = leaf[_START], leaf[_SIZE], 0, leaf[_SIZE]
            large_total += _weight_before(samples, scratch.unit, leaf, leaf[_SIZE])
    if own_rank >= 0:
        squares -= float(_add_weight(scratch, floor, own_rank, -_weight_of(scratch, floor, own_rank))) ** 2
    for run in range(scratch.n_runs):
        scratch.totals[run + 1] = small_total = small_total + scratch.totals[run + 1]
    total = large_total + small_total
    return n_large, total, squares / total


@cpu_kernel
def weigh_rows(
    arrays: LeafSamples, memory: Scratch, leaves: np.ndarray, quantiles: np.ndarray, own_ranks: np.ndarray
) -> np.ndarray:
    """Return each row's predicted `quantiles`, given `leaves` (rows, trees), with -1 for a tree to ignore.

    Given no `quantiles` but training rows' `own_ranks`, return instead the quantile at which each row's
    target lies among the other rows. One thread handles all the rows, and writes to `memory`.
    """
    samples, scratch, n_trees = pointers(arrays), pointers(memory), leaves.shape[1]
    out = np.empty((len(leaves), max(len(quantiles), 1)))
    for row in range(len(leaves)):
        own_rank, nodes = own_ranks[row] if len(own_ranks) else -1, ptr_add(pointers(leaves), row * n_trees)
        n_large, total, typical = _gather_weights(samples, nodes, n_trees, own_rank, scratch)
        # A new value falls below the k-th of n with probability k / (n + 1), not k / n. So quantiles span the
        # weight of one more row, half at each end.
        span, overhang = total + typical, typical / 2
        for index, quantile in enumerate(quantiles):
            wanted = total if quantile == 1 else min(max(int64(quantile * span - overhang), 1), total)
            out[row, index] = samples.targets[_find_rank(samples, scratch, n_large, wanted)]
        if own_rank >= 0:
            below = _weight_below(samples, scratch, n_large, own_rank)
            own = _weight_below(samples, scratch, n_large, own_rank + 1) - below
            out[row, 0] = (below + overhang) / (span - own)
    return out

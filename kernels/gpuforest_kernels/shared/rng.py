"""Stateless randomness: each choice is a hash of the seed, the tree, the node's path and a purpose.

So no choice depends on the order in which trees or nodes are grown. Keys derive from one another:

    seed -> tree key -> ROOT -> node key -> LEFT or RIGHT -> the child's node key
                |                  +-> FEATURE_ORDER -> the order in which the node tries features
                +-> BLOCK_CHOICE, ROW_CHOICE, GROUP_DRAWS, SURE_GROUP -> the bootstrap sample
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import float64, int64, uint64
from .primitives import Pointer, bit_length, ptr_add

# Purposes that a tree's key is hashed with.
ROOT, BLOCK_CHOICE, ROW_CHOICE, GROUP_DRAWS, SURE_GROUP = range(5)
# Purposes that a node's key is hashed with.
LEFT, RIGHT, FEATURE_ORDER = 0, 1, 2

# The bootstrap works on blocks of this many consecutive rows.
SAMPLE_BLOCK_BITS = 13
SAMPLE_BLOCK = 1 << SAMPLE_BLOCK_BITS


@device_function
def fold_in(key: int, number: int) -> int:
    """Return a new key: output `number` of the SplitMix64 generator that starts at `key`."""
    state = uint64(key) + uint64(number + 1) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(state ^ (state >> uint64(31)))


@device_function
def tree_key(seed: int, tree: int) -> int:
    return fold_in(fold_in(seed, 0), tree)


@device_function
def uniform_int(key: int, limit: int) -> int:
    """Return a uniform integer from 0 to `limit - 1`, for a limit under 2**53."""
    return int64(float64(key & ((1 << 53) - 1)) * (float64(limit) * 2.0**-53))


class BootstrapSampler(NamedTuple):
    """Defines every tree's bootstrap sample.

    Each draw first picks a block of rows, and each block then picks a row for each of its draws. So a block
    can be sampled without the others, given its number of draws.
    """

    seed: int
    n_rows: int
    n_draws: int  # 0 for no bootstrap
    weighted: bool
    cumulative_weights: Pointer  # if weighted: the total weight of the rows before each row, then of all
    # With the user's `groups`, `n_draws` is 0 and whole groups are drawn, each independently of the others.
    groups: Pointer  # int32: each row's group
    n_groups: int  # 0 for none
    group_cdf: Pointer  # the probability, times 2**53, that a group gets at most 0, 1, ... draws


@device_function
def _pick(sampler: BootstrapSampler, key: int, n_choices: int, first_row: int, step_bits: int) -> int:
    """Pick one of `n_choices` runs of `2**step_bits` rows from `first_row`, in proportion to its weight."""
    n_rows = min(n_choices << step_bits, sampler.n_rows - first_row)
    if not sampler.weighted:
        return uniform_int(key, n_rows) >> step_bits
    before = ptr_add(sampler.cumulative_weights, first_row)
    point = before[0] + uniform_int(key, before[n_rows] - before[0])
    choice = 0
    while n_choices > 1:
        half = n_choices >> 1
        choice += half * (before[(choice + half) << step_bits] <= point)
        n_choices -= half
    return choice


@device_function
def count_blocks(n_rows: int) -> int:
    """Return the number of bootstrap blocks that cover `n_rows` rows."""
    return (n_rows + SAMPLE_BLOCK - 1) >> SAMPLE_BLOCK_BITS


@device_function
def drawn_block(sampler: BootstrapSampler, tree: int, draw: int) -> int:
    """Return the block that a tree's draw number `draw` falls in."""
    key = fold_in(fold_in(tree_key(sampler.seed, tree), BLOCK_CHOICE), draw)
    return _pick(sampler, key, count_blocks(sampler.n_rows), 0, SAMPLE_BLOCK_BITS)


@device_function
def drawn_row(sampler: BootstrapSampler, tree: int, block: int, draw: int) -> int:
    """Return the row, counted within `block`, that the block's draw number `draw` picks."""
    key = fold_in(fold_in(fold_in(tree_key(sampler.seed, tree), ROW_CHOICE), block), draw)
    first_row = block << SAMPLE_BLOCK_BITS
    return _pick(sampler, key, min(SAMPLE_BLOCK, sampler.n_rows - first_row), first_row, 0)


@device_function
def independent_draws(sampler: BootstrapSampler, tree: int, row: int) -> int:
    """Return a row's draws when `sampler.n_draws` is 0: its group's, or else 1; but 0 if it has no weight."""
    draws = 1
    if sampler.n_groups:
        key, group, draws = tree_key(sampler.seed, tree), int64(sampler.groups[row]), 0
        point = fold_in(fold_in(key, GROUP_DRAWS), group) & ((1 << 53) - 1)
        while point >= sampler.group_cdf[draws]:
            draws += 1
        # One group is always drawn, so that no sample is empty.
        draws = max(draws, int64(group == uniform_int(fold_in(key, SURE_GROUP), sampler.n_groups)))
    before = sampler.cumulative_weights
    return draws * int64(not sampler.weighted or before[row + 1] > before[row])


@device_function
def order_length(n_features: int) -> int:
    """Return the length of a node's feature order. It is a power of two, so some positions are empty."""
    return 1 << bit_length(n_features - 1)


@device_function
def feature_at(node_key: int, n_features: int, position: int) -> int:
    """Return the feature at a position in the node's random order, or -1 if that position is empty.

    It keeps no state, so each lane can compute its own position.
    """
    bits = bit_length(n_features - 1)
    mask, half = (1 << bits) - 1, (bits + 1) >> 1
    key = fold_in(node_key, FEATURE_ORDER)
    factors, offsets = key, fold_in(key, 0)
    for shift in (0, 13, 26, 39):
        position = (position * ((factors >> shift) & mask | 1) + (offsets >> shift)) & mask
        position = position ^ (position >> half)
    # The shuffle above is close to uniform. A uniform rotation makes all features exactly as likely.
    rotated = position + (uniform_int(fold_in(key, 1), n_features) - n_features)
    # A shift by 31 gives -1 for a negative number, else 0. Unlike `if`, it works on vectors too.
    return (rotated + (rotated >> 31 & n_features)) | (n_features - 1 - position) >> 31

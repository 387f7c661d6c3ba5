"""Random choices, each a hash of the seed, the tree, the node's path and a purpose."""

from typing import NamedTuple

from .._numba.compiling import device_function
from .casts import float64, int64, uint64
from .primitives import Pointer, bit_length, shifted

# What a tree's key is hashed with.
ROOT, BLOCK_CHOICE, ROW_CHOICE, GROUP_DRAWS, SURE_GROUP = range(5)
# What a node's key is hashed with.
LEFT, RIGHT, FEATURE_ORDER = 0, 1, 2

SAMPLE_BLOCK_BITS = 13
SAMPLE_BLOCK = 1 << SAMPLE_BLOCK_BITS


@device_function
def derive(key: int, number: int) -> int:
    """The `number`-th output of the SplitMix64 generator that starts at `key`."""
    state = uint64(key) + uint64(number + 1) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(state ^ (state >> uint64(31)))


@device_function
def tree_key(seed: int, tree: int) -> int:
    return derive(derive(seed, 0), tree)


@device_function
def below(key: int, limit: int) -> int:
    """A number from 0 to `limit - 1`, for a limit under 2**53."""
    return int64(float64(key & ((1 << 53) - 1)) * (float64(limit) * 2.0**-53))


class BootstrapSampler(NamedTuple):
    """The bootstrap: each draw first picks a block of rows; then each block picks rows for its draws."""

    seed: int
    n_rows: int
    n_draws: int  # 0 for no bootstrap
    weighted: bool
    cumulative_weights: Pointer  # if weighted: the total weight of the rows before each row, then of all
    # Or instead, with no `n_draws`: each row's group (int32), and the odds, out of 2**53, that a group gets
    # up to 0, 1, ... draws. Groups are drawn independently, so a row's draws follow from its group alone.
    groups: Pointer
    n_groups: int  # 0 for none
    group_cdf: Pointer


@device_function
def _pick(sampler: BootstrapSampler, key: int, n_choices: int, first_row: int, step_bits: int) -> int:
    """One of `n_choices` runs of `2**step_bits` rows from `first_row`, with odds by their weight."""
    n_rows = min(n_choices << step_bits, sampler.n_rows - first_row)
    if not sampler.weighted:
        return below(key, n_rows) >> step_bits
    before = shifted(sampler.cumulative_weights, first_row)
    point = before[0] + below(key, before[n_rows] - before[0])
    choice = 0
    while n_choices > 1:
        half = n_choices >> 1
        choice += half * (before[(choice + half) << step_bits] <= point)
        n_choices -= half
    return choice


@device_function
def count_blocks(n_rows: int) -> int:
    return (n_rows + SAMPLE_BLOCK - 1) >> SAMPLE_BLOCK_BITS


@device_function
def drawn_block(sampler: BootstrapSampler, tree: int, draw: int) -> int:
    key = derive(derive(tree_key(sampler.seed, tree), BLOCK_CHOICE), draw)
    return _pick(sampler, key, count_blocks(sampler.n_rows), 0, SAMPLE_BLOCK_BITS)


@device_function
def drawn_row(sampler: BootstrapSampler, tree: int, block: int, draw: int) -> int:
    """A row's place within its block."""
    key = derive(derive(derive(tree_key(sampler.seed, tree), ROW_CHOICE), block), draw)
    first_row = block << SAMPLE_BLOCK_BITS
    return _pick(sampler, key, min(SAMPLE_BLOCK, sampler.n_rows - first_row), first_row, 0)


@device_function
def own_draws(sampler: BootstrapSampler, tree: int, row: int) -> int:
    """A row's draws when there are no `n_draws` to hand out: its group's, or 1; but 0 if it has no weight."""
    draws = 1
    if sampler.n_groups:
        key, group, draws = tree_key(sampler.seed, tree), int64(sampler.groups[row]), 0
        point = derive(derive(key, GROUP_DRAWS), group) & ((1 << 53) - 1)
        while point >= sampler.group_cdf[draws]:
            draws += 1
        # So that no bag is empty.
        draws = max(draws, int64(group == below(derive(key, SURE_GROUP), sampler.n_groups)))
    return draws * int64(
        not sampler.weighted or sampler.cumulative_weights[row + 1] > sampler.cumulative_weights[row]
    )


@device_function
def count_places(n_features: int) -> int:
    """The length of a node's feature order. It is a power of two, so some places are empty."""
    return 1 << bit_length(n_features - 1)


@device_function
def feature_at(node_key: int, n_features: int, place: int) -> int:
    """The feature at a place in the node's random order, or -1. It needs no state, so lanes can share it."""
    bits = bit_length(n_features - 1)
    mask, half = (1 << bits) - 1, (bits + 1) >> 1
    key = derive(node_key, FEATURE_ORDER)
    factors, offsets = key, derive(key, 0)
    for shift in (0, 13, 26, 39):
        place = (place * ((factors >> shift) & mask | 1) + (offsets >> shift)) & mask
        place = place ^ (place >> half)
    # The shuffle above is close to uniform. A uniform turn makes every feature equally likely, exactly.
    turned = place + (below(derive(key, 1), n_features) - n_features)
    # A shift by 31 gives -1 for a negative number, else 0. Unlike `if`, it works on a vector of places too.
    return (turned + (turned >> 31 & n_features)) | (n_features - 1 - place) >> 31

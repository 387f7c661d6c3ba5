"""Checks the cells of a forest from outside, since prediction trusts every index in them."""

import numpy as np

from gpuforest.postprocess.quantiles.leaf_samples import (
    IN_BAG,
    NODES,
    PROBES,
    RANKS,
    SHARES,
    TARGETS,
    probe_ranks,
    without_thin_splits,
)
from gpuforest.tree.forest import Forest, read_only
from gpuforest_kernels.cpu.intrinsics import cpu_kernel
from gpuforest_kernels.layout import LEAF, LINK, NODE_WORDS, PAYLOAD
from gpuforest_kernels.shared.casts import int64

_TYPES = {NODES: np.uint32, RANKS: np.uint32, SHARES: np.float32, PROBES: np.uint32, TARGETS: np.float64}


@cpu_kernel
def _cells_are_sound(nodes: np.ndarray, ranks: np.ndarray, shares: np.ndarray) -> bool:
    """Whether the cells hold each rank once, in order, with shares that rise to 1."""
    is_met, at = np.zeros(len(ranks), np.bool_), 0
    for node in range(len(nodes)):
        if nodes[node, LINK] < LEAF:
            continue
        stop = at + int64(nodes[node, LINK]) - LEAF
        if nodes[node, PAYLOAD] != at or not at < stop <= len(ranks):
            return False
        for place in range(at, stop):
            rank = ranks[place]
            if rank >= len(ranks) or is_met[rank] or (place > at and rank < ranks[place - 1]):
                return False
            if len(shares) and not shares[place] >= (shares[place - 1] if place > at else 0.0):
                return False
            is_met[rank] = True
        if len(shares) and shares[stop - 1] != 1.0:
            return False
        at = stop
    return at == len(ranks)


def _tree_is_sound(tree: Forest) -> bool:
    expected = without_thin_splits(tree.arrays[0])
    words, ranks, shares = (read_only(tree.attached[name].values) for name in (NODES, RANKS, SHARES))
    probes = tree.attached[PROBES].values
    probes = probes[probes != IN_BAG]
    if len(words) != expected.size or probes.max(initial=0) >= len(expected):
        return False
    nodes, is_split = words.reshape(-1, NODE_WORDS), expected[:, LINK] < LEAF
    return (
        np.array_equal(nodes[:, LINK] < LEAF, is_split)
        and np.array_equal(nodes[is_split], expected[is_split])
        and not is_split[probes].any()
        and _cells_are_sound(nodes, ranks, shares)
    )


def find_error(forest: Forest) -> str | None:
    """What is wrong with the cells of sound trees, or None. The trees may be only some of a forest's."""
    types = {name: item.values.dtype for name, item in forest.attached.items() if name in _TYPES}
    if not types:
        return None
    if types != _TYPES or forest.n_classes:
        return "its arrays for quantiles are incomplete or of the wrong type"
    lengths = np.diff([forest.attached[name].starts for name in (RANKS, SHARES, PROBES)])
    (n_ranks, n_shares, n_probes), targets = lengths[:, 0].tolist(), forest.attached[TARGETS].values
    if not (
        n_ranks
        and (lengths == lengths[:, :1]).all()
        and {len(targets), n_shares} <= {0, n_ranks}
        and n_probes in (0, len(probe_ranks(n_ranks)))
        and np.isfinite(targets).all()
        and (targets[:-1] <= targets[1:]).all()
    ):
        return "its arrays for quantiles do not match"
    for index in range(forest.n_trees):
        if not _tree_is_sound(forest.tree(index)):
            return f"the cells for quantiles in tree {index} do not match it"
    return None

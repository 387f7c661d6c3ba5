"""Validates the quantile trees of a forest from a file, since prediction trusts every index in them."""

import numpy as np

from gpuforest.backends.cpu.validation import is_quantile_tree_valid
from gpuforest.tree.forest import Forest
from gpuforest.tree.quantile_trees import DTYPES, PROBES, RANKS, SHARES, TARGETS, probe_ranks


def find_quantile_error(forest: Forest) -> str | None:
    """Return what is wrong with the quantile trees, as part of a sentence, or None.

    The trees themselves must be valid. They may be only some of a forest's.
    """
    dtypes = {name: item.values.dtype for name, item in forest.attached.items() if name in DTYPES}
    if not dtypes:
        return None
    if dtypes != DTYPES or forest.n_classes:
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
        if not is_quantile_tree_valid(forest.tree(index)):
            return f"the leaves for quantiles in tree {index} do not match it"
    return None

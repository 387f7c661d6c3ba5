"""Prunes a fit's trees and indexes their samples for quantiles, on the host, so that no device matters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gpuforest._core.types import Table, Targets, TreeParams
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.interface import GrownTrees
from gpuforest.data.arrays import to_host
from gpuforest.engine.trainer import join_parts, timing
from gpuforest.postprocess import pruning
from gpuforest.postprocess.quantiles import LeafSampleIndexer
from gpuforest.tree.forest import Forest, on_host
from gpuforest.tree.model_state import ModelState

# Indexing samples for quantiles reads the whole table, so this many trees share one pass.
_TREES_PER_PASS = 16


@dataclass
class Postprocessor:
    """The steps that follow growing. Creating one checks that they suit the targets."""

    table: Table
    targets: Targets
    tree_params: TreeParams
    cpu: CpuBackend

    def __post_init__(self) -> None:
        targets, alpha, quantiles = self.targets, self.tree_params.ccp_alpha, self.tree_params.quantiles
        n_outcomes = 1 if targets.outcomes.ndim == 1 else targets.outcomes.shape[1]
        if isinstance(alpha, str) and not targets.leaves.link and targets.leaves.n_values != n_outcomes:
            raise ValueError(
                f"ccp_alpha={alpha!r} compares predictions with y, but a leaf has {targets.leaves.n_values} "
                f"values and a row of y has {n_outcomes}. Set ccp_alpha to a number."
            )
        if quantiles and targets.values.ndim > 1:
            raise ValueError(f"quantiles=True needs one target, but y has {targets.values.shape[1]} columns.")
        if quantiles and targets.exposure is not None:
            raise ValueError(
                "quantiles=True cannot be combined with exposure: counts over different exposures have no "
                "common quantiles. Make the exposure a column of X instead."
            )

    @cached_property
    def _index_samples(self) -> LeafSampleIndexer:
        return LeafSampleIndexer(self.table, self.targets.with_arrays(to_host), self.tree_params, self.cpu)

    def finish_parts(self, parts: Iterable[GrownTrees], first_tree: int) -> Iterator[GrownTrees]:
        """Apply the steps that need no other trees, and so come before a checkpoint or shard is saved."""
        tree_params = self.tree_params
        alpha = 0.0 if isinstance(tree_params.ccp_alpha, str) else tree_params.ccp_alpha
        indexes_samples = tree_params.quantiles and not isinstance(tree_params.ccp_alpha, str)
        if not (alpha or tree_params.max_leaf_nodes or indexes_samples):
            yield from parts
            return
        for part, stats in _rebatched(parts, max(self.cpu.n_threads, _TREES_PER_PASS * indexes_samples)):
            part = pruning.prune(part, tree_params.criterion, tree_params.max_leaf_nodes, alpha, self.cpu)
            yield self._index_samples(part, first_tree) if indexes_samples else part, stats
            first_tree += part.n_trees

    def finish_forest(self, state: ModelState, grow_fold: Callable[[Targets], Forest]) -> ModelState:
        """If `ccp_alpha` is "cv" or "oob", choose a number for it and prune. This needs all the trees."""
        forest, tree_params, cpu = state.forest, self.tree_params, self.cpu
        if not isinstance(tree_params.ccp_alpha, str):
            return state
        with timing(state.stage_seconds, "prune"):
            targets = self.targets.with_arrays(to_host)
            if tree_params.ccp_alpha == "cv":
                curve = pruning.cross_validated_curve(
                    forest, self.table, targets, tree_params, grow_fold, cpu
                )
                alpha = curve.one_standard_error_alpha()
            else:
                curve = pruning.out_of_bag_curve(forest, self.table, targets, tree_params, cpu)
                alpha = curve.upper_bound_alpha()
            forest = pruning.prune(forest, tree_params.criterion, None, alpha, cpu)
            forest = self._index_samples(forest, 0) if tree_params.quantiles else forest
        chosen = replace(tree_params, ccp_alpha=alpha)
        return replace(state, forest=forest, tree_params=chosen, extras=state.extras | curve.as_extras())


def _rebatched(parts: Iterable[GrownTrees], min_trees: int) -> Iterator[GrownTrees]:
    """Join consecutive parts on the host until each, but perhaps the last, has `min_trees` trees."""
    waiting: list[GrownTrees] = []
    for part, stats in parts:
        waiting.append((on_host(part), stats))
        del part  # or it would hold GPU memory while the next part grows
        if sum(forest.n_trees for forest, _ in waiting) >= min_trees:
            joined, waiting = join_parts(waiting), []
            yield joined
    if waiting:
        yield join_parts(waiting)

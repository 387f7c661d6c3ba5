"""What is done to trees after they are grown. It all runs on the host, so no device can change the result."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, cast

from gpuforest._core.types import FastStats, Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.data.arrays import to_host
from gpuforest.fit.parameters import parse_bytes
from gpuforest.postprocess import pruning
from gpuforest.postprocess.quantiles import LeafSampleIndexer
from gpuforest.tree.forest import Forest, join, on_host
from gpuforest.tree.model_state import ModelState

if TYPE_CHECKING:
    from gpuforest.fit.driver import Fit

Part = tuple[Forest, FastStats]

# Filing rows for quantiles reads the whole table, so that many trees share a reading.
_TREES_FOR_A_READING = 16


def check_postprocessing(targets: Targets, tree_params: TreeParams) -> None:
    n_outcomes = 1 if targets.outcomes.ndim == 1 else targets.outcomes.shape[1]
    if (
        isinstance(tree_params.ccp_alpha, str)
        and not targets.leaves.link
        and targets.leaves.n_values != n_outcomes
    ):
        raise ValueError(
            f"ccp_alpha={tree_params.ccp_alpha!r} compares predictions with y, but a leaf has "
            f"{targets.leaves.n_values} values and a row of y has {n_outcomes}. Set ccp_alpha to a number."
        )
    if tree_params.quantiles and targets.values.ndim > 1:
        raise ValueError(f"quantiles=True needs one target, but y has {targets.values.shape[1]} columns.")
    if tree_params.quantiles and targets.exposure is not None:
        raise ValueError(
            "quantiles=True cannot be combined with exposure: counts over different exposures have no "
            "common quantiles. Make the exposure a column of X instead."
        )


def _gathered(parts: Iterable[Part], min_trees: int) -> Iterator[Part]:
    forests: list[Forest] = []
    counts: list[FastStats] = []

    def taken() -> Part:
        batch = join(forests) if len(forests) > 1 else forests[0], reduce(FastStats.plus, counts)
        forests.clear()
        counts.clear()
        return batch

    for part, stats in parts:
        forests.append(on_host(part))
        counts.append(stats)
        del part  # or it would hold a GPU's memory while the next is grown
        if sum(forest.n_trees for forest in forests) >= min_trees:
            yield taken()
    if forests:
        yield taken()


def select_cpu(n_jobs: int | None, memory_limit: int | str | None) -> CpuBackend:
    return cast(CpuBackend, select_backend("cpu", n_jobs).with_memory_limit(parse_bytes(memory_limit)))


def _cpu_of(fit: "Fit") -> CpuBackend:
    return select_cpu(fit.parameters["n_jobs"], fit.parameters["memory_limit"])


def _row_filer(fit: "Fit") -> Callable[[Forest, int], Forest]:
    return LeafSampleIndexer(fit.table, fit.targets.with_arrays(to_host), fit.tree_params, _cpu_of(fit))


def finish_parts(fit: "Fit", parts: Iterable[Part], first_tree: int) -> Iterator[Part]:
    """What needs no other trees, and so comes before a checkpoint or a shard is saved."""
    tree_params = fit.tree_params
    alpha = 0.0 if isinstance(tree_params.ccp_alpha, str) else tree_params.ccp_alpha
    files_rows = tree_params.quantiles and not isinstance(tree_params.ccp_alpha, str)
    if not (alpha or tree_params.max_leaf_nodes or files_rows):
        yield from parts
        return
    cpu, file_rows = _cpu_of(fit), _row_filer(fit) if files_rows else None
    for part, stats in _gathered(parts, max(cpu.n_threads, _TREES_FOR_A_READING if files_rows else 1)):
        part = pruning.prune(part, tree_params.criterion, tree_params.max_leaf_nodes, alpha, cpu)
        yield file_rows(part, first_tree) if file_rows else part, stats
        first_tree += part.n_trees


def _grow_fold(fit: "Fit", targets: Targets) -> Forest:
    fit.train_on(targets)
    with closing(fit.parts(range(1))) as parts:
        return join(part for part, _ in parts)


def finish_forest(fit: "Fit", state: ModelState) -> ModelState:
    """What needs all the trees, and the table: choosing an alpha, which then replaces "cv" or "oob"."""
    forest, tree_params = state.forest, state.tree_params
    if not isinstance(tree_params.ccp_alpha, str):
        return state
    started = time.perf_counter()
    cpu, targets = _cpu_of(fit), fit.targets.with_arrays(to_host)
    if tree_params.ccp_alpha == "cv":
        curve = pruning.cross_validated_curve(
            forest, fit.table, targets, tree_params, partial(_grow_fold, fit), cpu
        )
        alpha = curve.within_one_standard_error()
    else:
        curve = pruning.out_of_bag_curve(forest, fit.table, targets, tree_params, cpu)
        alpha = curve.surest_gain()
    forest = pruning.prune(forest, tree_params.criterion, None, alpha, cpu)
    return replace(
        state,
        forest=_row_filer(fit)(forest, 0) if tree_params.quantiles else forest,
        tree_params=replace(tree_params, ccp_alpha=alpha),
        extras=state.extras | curve.as_extras(),
        stage_seconds=state.stage_seconds | {"prune": time.perf_counter() - started},
    )

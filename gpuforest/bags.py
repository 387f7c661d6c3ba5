"""Which rows each tree drew, worked out again from the seed, a block of rows at a time."""

from collections.abc import Iterator

from gpuforest.backends.interface import Backend
from gpuforest.prediction import blocks_of
from gpuforest.problem import Array, Growth, Table, Targets
from gpuforest.work import integer_weights, make_bagging
from gpuforest_kernels.shared.rng import BAG_BLOCK, Bagging

# Rows are marked for this many (tree, row) pairs at a time.
_MARKED_PAIRS = 1 << 27


def bagging_of(targets: Targets, growth: Growth, backend: Backend) -> Bagging:
    """For targets as a fit takes them, on any device. Call it inside a stage of the backend."""
    weights = integer_weights(backend.xp, backend.bring(targets.weights))
    return make_bagging(
        backend.xp, targets._replace(weights=weights, groups=backend.bring(targets.groups)), growth
    )


def marked_blocks(
    table: Table, bagging: Bagging, trees: range, backend: Backend, most_rows: int | None = None
) -> Iterator[tuple[int, Array, Array]]:
    """Each block of the table after its first row's number, and uint8 (trees, rows): 1 where drawn.

    Use it inside a stage of the backend. Blocks have a multiple of BAG_BLOCK rows, whatever `most_rows` is.
    """
    n_rows = min(_MARKED_PAIRS // len(trees), most_rows or table.n_rows + BAG_BLOCK)
    block_draws = backend.block_draws(bagging, trees)
    for start, block in blocks_of(table, min(backend.block_cells, n_rows * len(table.n_levels)), BAG_BLOCK):
        yield start, block, backend.in_bag(bagging, trees, block_draws, start // BAG_BLOCK, len(block))

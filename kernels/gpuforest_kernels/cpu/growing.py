"""Grows whole trees on the CPU, each on one thread."""

from typing import Any, NamedTuple

import numpy as np

from .._numba.compiling import device_function, with_functions, with_methods
from ..layout import NODE_WORDS, PAYLOAD
from ..shared.casts import int64
from ..shared.cuts import EXACT_ROWS
from ..shared.growing import OUT_OF_RECORDS, TASK_FIELDS, EntryBuffers, FeatureDraw, NodeTask, grow_subtree
from ..shared.node_stats import Node
from ..shared.params import KernelParams, NodeRows
from ..shared.primitives import Pointer, pointers, ptr_add
from ..shared.rng import ROOT, BootstrapSampler, count_blocks, fold_in, tree_key
from ..shared.routing import record_length
from ..shared.workspace import FEATURE_BATCH, GlobalScratch, ScratchDims, SharedScratch
from . import gathering, scoring
from .bootstrap import DRAW_CAPACITY, draw_sample
from .intrinsics import BIN_VECTOR, copy_items, cpu_kernel
from .simd import WIDTH

# A root gathers this many features in a batch. Smaller nodes fit more in the same memory.
_ROOT_BATCH = 10
# A node with under 1/24 of the rows would waste most of each cache line of a column, so it reads by row.
_COLUMN_SHARE = 24
_MIN_COLUMN_ROWS = 256
TOO_MANY_DRAWS = -2


@with_methods
@with_functions(
    gathering.compute_stats,
    gathering.extend_range,
    gathering.add_moments,
    gathering.partition,
    scoring.best_cut,
    scoring.best_numeric,
    scoring.level_histogram,
    scoring.count_bins,
)
class Thread(NamedTuple):
    """A thread group of one CPU thread (see `shared.workspace`), and all of its scratch memory."""

    smem: SharedScratch
    gmem: GlobalScratch
    stack: Pointer
    records: Pointer
    record_capacity: Pointer  # two int64: the words of `records` in use, and its length
    # A column-major copy of the bins, which is quicker for nodes of `column_rows` rows or more.
    columns: Pointer
    n_table_rows: int
    column_rows: int
    # For drawing the bootstrap sample:
    block_draws: Pointer
    row_draws: Pointer
    order: Pointer  # one vector of the node's random order of features
    features: Pointer  # those being gathered
    # For the node's rows (see `gathering`):
    row_stats: Pointer
    slots: Pointer
    bins: Pointer
    bin_capacity: int
    row_groups: Pointer  # float64 (slots, EXACT_ROWS): the statistics of a small node's rows
    row_keys: Pointer  # their bins, as float64
    # A histogram. `cells` and `seen` are all zero between uses.
    cells: Pointer  # int64 (buckets, slots)
    seen: Pointer  # uint8: marks the occupied buckets
    row_cells: Pointer  # the cell of each row that is being added
    occupied: Pointer  # int32: lists the occupied buckets
    # Features that are constant in an ancestor need no second look.
    is_constant: Pointer  # indexed by feature + 1; item 0 is set, for an empty position in the order
    constants: Pointer  # a stack of pairs: a feature, and the depth at which it became constant
    n_constants: Pointer
    depth: Pointer  # of the current node
    stop: Pointer  # set by another thread, once the trees are no longer wanted

    def lanes(self, n: int) -> range:
        return range(n)

    def is_leader(self) -> bool:
        return True

    def sync(self) -> None:
        pass

    def reserve(self, n: int) -> int:
        offset = self.record_capacity[0]
        self.record_capacity[0] = offset + n
        return offset if offset + n <= self.record_capacity[1] else -1

    def begin_search(self, params: KernelParams, rows: NodeRows, candidate: int) -> None:
        pass

    def next_batch(
        self, params: KernelParams, rows: NodeRows, key: int, draw: FeatureDraw
    ) -> tuple[FeatureDraw, int]:
        # To cancel, offer no more features: every waiting node then becomes a leaf.
        if self.stop[0]:
            return FeatureDraw(draw.position, draw.n_candidates, 0), 0
        return gathering.next_batch(self, params, rows, key, draw)

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        gathering.forget_constants(self, depth)
        if rows.n <= EXACT_ROWS:
            scoring.spread_rows(self, node, rows)


def allocate(shapes: Any) -> Any:
    """Return a named tuple of zeroed arrays, given one of the same class that holds each (dtype, length)."""
    return shapes._make(np.zeros(length, dtype) for dtype, length in shapes)


def new_thread(
    dims: ScratchDims,
    n_features: int,
    n_table_rows: int,
    columns: np.ndarray,
    n_rows: int,
    n_records: int,
    stop: np.ndarray,
) -> Thread:
    """Allocate scratch for trees of up to `n_rows` entries. Most is never touched, so takes no memory."""
    bin_capacity = max(_ROOT_BATCH * n_rows, FEATURE_BATCH * min(n_rows, 4096))
    n_buckets = dims.max_buckets()
    return (dims.thread_class or Thread)(
        smem=allocate(dims.smem()),
        gmem=allocate(dims.gmem(n_rows, scoring.LISTED_CUTS)),
        stack=np.empty(n_rows * TASK_FIELDS, np.int64),
        records=np.empty(n_records, np.int64),
        record_capacity=np.array([0, n_records]),
        block_draws=np.empty(count_blocks(n_table_rows), np.int64),
        row_draws=np.empty(DRAW_CAPACITY, np.int32),
        columns=columns,
        n_table_rows=n_table_rows,
        column_rows=max(n_table_rows // _COLUMN_SHARE, _MIN_COLUMN_ROWS) if columns.size else n_rows + 1,
        order=np.empty(WIDTH, np.int32),
        features=np.empty(FEATURE_BATCH, np.int64),
        row_stats=np.empty(n_rows * (dims.width - dims.n_classes + 1 + dims.n_ranges), np.int64),
        slots=np.zeros(n_rows + BIN_VECTOR, np.uint16),
        bins=np.zeros(bin_capacity + BIN_VECTOR, np.uint16),
        bin_capacity=bin_capacity,
        row_groups=np.zeros(dims.width * EXACT_ROWS),
        row_keys=np.zeros(EXACT_ROWS),
        cells=np.zeros(n_buckets * dims.width, np.int64),
        seen=np.zeros(n_buckets + 64, np.uint8),
        row_cells=np.empty(scoring.HISTOGRAM_ROWS, np.uint32),
        occupied=np.empty(n_buckets, np.int32),
        is_constant=np.concatenate([[1], np.zeros(n_features)]).astype(np.uint8),
        constants=np.empty(2 * n_features, np.int32),
        n_constants=np.zeros(1, np.int64),
        depth=np.zeros(1, np.int64),
        stop=stop,
    )


class TreeBuffers(NamedTuple):
    """Output buffers for consecutive trees, laid out as in a forest."""

    nodes: Pointer
    records: Pointer
    node_starts: Pointer
    record_starts: Pointer


@device_function
def _order_records(nodes: Pointer, n_nodes: int, records: Pointer, ordered: Pointer) -> None:
    """Copy the records to `ordered` in node order, and point the nodes at the copies."""
    n_written = 0
    for node in range(n_nodes):
        words = ptr_add(nodes, node * NODE_WORDS)
        length = record_length(words, records)
        if length:
            copy_items(ptr_add(records, words[PAYLOAD]), ptr_add(ordered, n_written), length)
            words[PAYLOAD], n_written = n_written, n_written + length


@device_function
def root_task(seed: int, tree: int, n_entries: int) -> NodeTask:
    """Return the task for the root of tree number `tree`."""
    return NodeTask(0, n_entries, 0, fold_in(tree_key(seed, tree), ROOT), 0)


@cpu_kernel
def grow_trees(
    thread: Thread,
    params: KernelParams,
    sampler: BootstrapSampler,
    buffers: EntryBuffers,
    first_tree: int,
    n_trees: int,
    task: NodeTask,
    out: TreeBuffers,
) -> int:
    """Draw and grow `n_trees` trees into `out`. Return 0, OUT_OF_RECORDS or TOO_MANY_DRAWS.

    One call owns these trees, and writes `out`, `thread`, the entries in `buffers` and, with
    `weighs_classes`, `params.weights`. For each tree, `out.records` must have the capacity of
    `thread.records`.

    If `task` has any entries, that node's subtree is grown instead of a whole tree, from the entries and the
    tree weight that are already in `buffers`.
    """
    # `raw` is `params` with raw pointers for its arrays, as the shared code takes it.
    threads, raw, sample, forest = pointers((thread, params, buffers, out))
    for index in range(n_trees):
        tree, root = first_tree + index, task
        if task.n == 0:
            entries = sample.entries
            n = draw_sample(raw, pointers(sampler), tree, threads.block_draws, threads.row_draws, entries)
            if n < 0:
                return TOO_MANY_DRAWS
            root = root_task(sampler.seed, tree, n)
        threads.record_capacity[0] = 0
        gathering.forget_constants(threads, int64(0))
        nodes = ptr_add(forest.nodes, forest.node_starts[index] * NODE_WORDS)
        n_nodes = grow_subtree(threads, raw, sample, int64(0), root, nodes)
        if n_nodes == OUT_OF_RECORDS:
            return OUT_OF_RECORDS
        if threads.record_capacity[0]:
            ordered = ptr_add(forest.records, forest.record_starts[index])
            _order_records(nodes, n_nodes, threads.records, ordered)
        forest.node_starts[index + 1] = forest.node_starts[index] + n_nodes
        forest.record_starts[index + 1] = forest.record_starts[index] + threads.record_capacity[0]
    return 0

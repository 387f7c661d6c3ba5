"""One thread grows one tree."""

from typing import NamedTuple

import numpy as np

from .._numba.compiling import borrowing, rule, with_methods
from ..layout import NODE_WORDS, PAYLOAD
from ..shared.casts import int64
from ..shared.cuts import EXACT_ROWS
from ..shared.growing import OUT_OF_RECORDS, TASK_FIELDS, Bags, Draw, Task, grow_subtree
from ..shared.node_stats import Node
from ..shared.params import Job, Rows
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.rng import ROOT, Bagging, count_blocks, derive, tree_key
from ..shared.routing import record_length
from ..shared.workspace import WAVE, Extent, Far, Near
from . import gathering, scoring
from .bootstrap import DRAW_ROOM, fill_bag
from .intrinsics import RANK_VECTOR, copy_items, entry_point
from .simd import WIDTH

# A root gathers this many features in a wave. Smaller nodes fit more in the same memory.
_ROOT_WAVE = 10
# Below this share of the rows, a cache line of a column holds too few that the node needs.
_COLUMN_SHARE = 24
_FEWEST_COLUMN_ROWS = 256
TOO_MANY_DRAWS = -2


@with_methods
@borrowing(
    gathering.tally,
    gathering.widen,
    gathering.add_moments,
    gathering.partition,
    scoring.best_cut,
    scoring.best_numeric,
    scoring.pool,
    scoring.count_ranks,
)
class Thread(NamedTuple):
    """A team of one (see `shared.workspace`)."""

    near: Near
    far: Far
    stack: Pointer
    records: Pointer
    record_room: Pointer  # words used, and words there are
    # The ranks again, column-major. That is quicker for nodes of `column_rows` or more.
    columns: Pointer
    n_table_rows: int
    column_rows: int
    block_draws: Pointer
    row_draws: Pointer
    # For the node's rows:
    order: Pointer
    features: Pointer
    amounts: Pointer
    slots: Pointer
    ranks: Pointer
    rank_capacity: int
    row_groups: Pointer
    row_keys: Pointer
    # A histogram. `cells` and `seen` are all zero between uses.
    cells: Pointer
    seen: Pointer
    places: Pointer
    occupied: Pointer
    # Features that are constant in an ancestor need no second look.
    is_constant: Pointer  # from feature -1, an empty place in the draw
    constants: Pointer  # pairs of feature and depth
    n_constants: Pointer
    depth: Pointer
    stop: Pointer  # set by another thread, once the trees are no longer wanted

    def lanes(self, n: int) -> range:
        return range(n)

    def leads(self) -> bool:
        return True

    def sync(self) -> None:
        pass

    def reserve(self, n: int) -> int:
        offset = self.record_room[0]
        self.record_room[0] = offset + n
        return offset if offset + n <= self.record_room[1] else -1

    def focus(self, job: Job, rows: Rows, turn: int) -> None:
        pass

    def next_wave(self, job: Job, rows: Rows, key: int, draw: Draw) -> tuple[Draw, int]:
        # With no more features to try, the tree soon ends.
        if self.stop[0]:
            return Draw(draw.place, draw.n_turns, 0), 0
        return gathering.next_wave(self, job, rows, key, draw)

    def prepare(self, job: Job, node: Node, rows: Rows, depth: int) -> None:
        gathering.forget_constants(self, depth)
        if rows.n <= EXACT_ROWS:
            scoring.spread_rows(self, node, rows)


def new_thread(
    extent: Extent,
    n_features: int,
    n_table_rows: int,
    columns: np.ndarray,
    n_rows: int,
    n_records: int,
    stop: np.ndarray,
) -> Thread:
    """Scratch for trees of up to `n_rows` entries. Most of it is never touched, and so takes no memory."""
    rank_capacity = max(_ROOT_WAVE * n_rows, WAVE * min(n_rows, 4096))
    n_buckets = extent.most_buckets()
    return (extent.team or Thread)(
        near=Near(*(np.zeros(length, dtype) for dtype, length in extent.near())),
        far=Far(*(np.zeros(length, dtype) for dtype, length in extent.far(n_rows, scoring.LISTED_CUTS))),
        stack=np.empty(n_rows * TASK_FIELDS, np.int64),
        records=np.empty(n_records, np.int64),
        record_room=np.array([0, n_records]),
        block_draws=np.empty(count_blocks(n_table_rows), np.int64),
        row_draws=np.empty(DRAW_ROOM, np.int32),
        columns=columns,
        n_table_rows=n_table_rows,
        column_rows=max(n_table_rows // _COLUMN_SHARE, _FEWEST_COLUMN_ROWS) if columns.size else n_rows + 1,
        order=np.empty(WIDTH, np.int32),
        features=np.empty(WAVE, np.int64),
        amounts=np.empty(n_rows * (extent.width - extent.n_classes + 1 + extent.n_ranges), np.int64),
        slots=np.zeros(n_rows + RANK_VECTOR, np.uint16),
        ranks=np.zeros(rank_capacity + RANK_VECTOR, np.uint16),
        rank_capacity=rank_capacity,
        row_groups=np.zeros(extent.width * EXACT_ROWS),
        row_keys=np.zeros(EXACT_ROWS),
        cells=np.zeros(n_buckets * extent.width, np.int64),
        seen=np.zeros(n_buckets + 64, np.uint8),
        places=np.empty(scoring.STRETCH_ROWS, np.uint32),
        occupied=np.empty(n_buckets, np.int32),
        is_constant=np.concatenate([[1], np.zeros(n_features)]).astype(np.uint8),
        constants=np.empty(2 * n_features, np.int32),
        n_constants=np.zeros(1, np.int64),
        depth=np.zeros(1, np.int64),
        stop=stop,
    )


class Grown(NamedTuple):
    """Room for a run of trees, laid out as in a forest."""

    nodes: Pointer
    records: Pointer
    node_starts: Pointer
    record_starts: Pointer


@rule
def _order_records(nodes: Pointer, n_nodes: int, records: Pointer, ordered: Pointer) -> None:
    """Copies the records in node order, and points the nodes at the copies."""
    n_written = 0
    for node in range(n_nodes):
        words = shifted(nodes, node * NODE_WORDS)
        length = record_length(words, records)
        if length:
            copy_items(shifted(records, words[PAYLOAD]), shifted(ordered, n_written), length)
            words[PAYLOAD], n_written = n_written, n_written + length


@rule
def root_task(seed: int, tree: int, n_entries: int) -> Task:
    return Task(0, n_entries, 0, derive(tree_key(seed, tree), ROOT), 0)


@entry_point
def grow_trees(
    thread: Thread,
    job: Job,
    bagging: Bagging,
    bags: Bags,
    first_tree: int,
    n_trees: int,
    task: Task,
    out: Grown,
) -> int:
    """Returns 0, OUT_OF_RECORDS or TOO_MANY_DRAWS. `out` has room for `thread.records` once for each tree.

    A `task` with any entries is grown in place of a tree, from the entries and the weight that `bags` has.
    """
    team, rules, bag, forest = pointers(thread), pointers(job), pointers(bags), pointers(out)
    for index in range(n_trees):
        tree, root = first_tree + index, task
        if task.n == 0:
            n = fill_bag(rules, pointers(bagging), tree, team.block_draws, team.row_draws, bag.entries)
            if n < 0:
                return TOO_MANY_DRAWS
            root = root_task(bagging.seed, tree, n)
        team.record_room[0] = 0
        gathering.forget_constants(team, int64(0))
        nodes = shifted(forest.nodes, forest.node_starts[index] * NODE_WORDS)
        n_nodes = grow_subtree(team, rules, bag, int64(0), root, nodes)
        if n_nodes == OUT_OF_RECORDS:
            return OUT_OF_RECORDS
        if team.record_room[0]:
            _order_records(nodes, n_nodes, team.records, shifted(forest.records, forest.record_starts[index]))
        forest.node_starts[index + 1] = forest.node_starts[index] + n_nodes
        forest.record_starts[index + 1] = forest.record_starts[index] + team.record_room[0]
    return 0

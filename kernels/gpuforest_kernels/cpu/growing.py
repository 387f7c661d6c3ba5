"""One thread grows one tree."""

from typing import NamedTuple

import numpy as np

from ..layout import NODE_WORDS, PAYLOAD
from ..shared.arithmetic import VECTOR
from ..shared.compiling import with_methods
from ..shared.cuts import EXACT_ROWS
from ..shared.growing import TASK_FIELDS, Bags, Task, grow_subtree
from ..shared.job import Job, Rows
from ..shared.node import Node
from ..shared.primitives import Pointer, pointers, shifted
from ..shared.rng import ROOT, derive, tree_key
from ..shared.routing import record_length
from ..shared.workspace import WAVE, Extent, Far, Near
from . import gathering, scoring
from .toolchain import entry_point

# A root gathers this many features in a wave. Smaller nodes fit more in the same memory.
_ROOT_WAVE = 8


@with_methods
class Thread(NamedTuple):
    """A team of one (see `shared.workspace`)."""

    near: Near
    far: Far
    stack: Pointer
    records: Pointer
    record_room: Pointer  # words used, and words there are
    # For the node's rows:
    amounts: Pointer
    slots: Pointer
    ranks: Pointer
    rank_capacity: int
    row_groups: Pointer
    row_keys: Pointer
    # A histogram. `cells` and `seen` are all zero between uses.
    cells: Pointer
    seen: Pointer
    occupied: Pointer
    # Features that are constant in an ancestor need no second look.
    is_constant: Pointer
    constants: Pointer  # pairs of feature and depth
    n_constants: Pointer
    depth: Pointer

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

    def prepare(self, job: Job, node: Node, rows: Rows, depth: int) -> None:
        gathering.forget_constants(self, depth)
        if rows.n <= EXACT_ROWS:
            scoring.spread_rows(self, node, rows)

    tally = gathering.tally
    add_moments = gathering.add_moments
    next_wave = gathering.next_wave
    partition = gathering.partition
    best_cut = scoring.best_cut
    best_numeric = scoring.best_numeric
    pool = scoring.pool


def new_thread(extent: Extent, n_features: int, n_rows: int, n_records: int) -> Thread:
    """Scratch for trees of up to `n_rows` entries. Most of it is never touched, and so takes no memory."""
    rank_capacity = max(_ROOT_WAVE * n_rows, WAVE * min(n_rows, 4096))
    n_buckets = extent.most_buckets()
    return Thread(
        near=Near(*(np.zeros(length, dtype) for dtype, length in extent.near())),
        far=Far(*(np.zeros(length, dtype) for dtype, length in extent.far(n_rows, scoring.LISTED_CUTS))),
        stack=np.empty(n_rows * TASK_FIELDS, np.int64),
        records=np.empty(n_records, np.int64),
        record_room=np.array([0, n_records]),
        amounts=np.empty(n_rows * (extent.width - extent.n_classes + 1), np.int64),
        slots=np.empty(n_rows, np.uint16),
        ranks=np.zeros(rank_capacity + VECTOR, np.uint16),
        rank_capacity=rank_capacity,
        row_groups=np.zeros(extent.width * EXACT_ROWS),
        row_keys=np.zeros(EXACT_ROWS),
        cells=np.zeros(n_buckets * extent.width, np.int64),
        seen=np.zeros(n_buckets + 64, np.uint8),
        occupied=np.empty(n_buckets, np.int32),
        is_constant=np.zeros(n_features, np.uint8),
        constants=np.empty(2 * n_features, np.int32),
        n_constants=np.zeros(1, np.int64),
        depth=np.zeros(1, np.int64),
    )


@entry_point
def grow_tree(
    thread: Thread, job: Job, bags: Bags, n_entries: int, seed: int, tree: int, nodes: Pointer
) -> int:
    """Writes `nodes` and `thread.records`; returns the number of nodes, or OUT_OF_RECORDS."""
    thread.record_room[0] = 0
    root = Task(0, n_entries, 0, derive(tree_key(seed, tree), ROOT), 0)
    return grow_subtree(pointers(thread), pointers(job), pointers(bags), 0, root, pointers(nodes))


@entry_point
def order_records(nodes: np.ndarray, records: np.ndarray, ordered: np.ndarray) -> None:
    """Copies the records in node order, and points the nodes at the copies."""
    words, source, out, n_written = pointers(nodes), pointers(records), pointers(ordered), 0
    for first in range(0, nodes.size, NODE_WORDS):
        offset = np.int64(words[first + PAYLOAD])
        length = record_length(shifted(words, first), source)
        for word in range(length):
            out[n_written + word] = source[offset + word]
        if length:
            words[first + PAYLOAD] = n_written
        n_written += length

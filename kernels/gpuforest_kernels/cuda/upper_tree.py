"""The upper nodes of a batch of trees, and the kernels that assemble the finished trees.

An upper node is a large node, which many warps split (see `large_nodes`), or a small one that is a root or a
large node's child, whose subtree one warp grows (see `subtrees`). Each is a row of `UpperNodes.fields`:

    | start n depth key node | TREE | WORDS: LINK TEST PAYLOAD | SIZE | NUMBER | FIRST_DESCENDANT |
      its NodeTask                    large nodes only

TREE is its tree's index in the batch. WORDS is the node as a forest stores it, except that a split's LINK is
the row of its left child in this table; the right child's row follows. SIZE counts the nodes of its subtree,
itself included. The last two are node numbers in its finished tree.

Rows are added in whatever order the GPU runs. Assembly then gives nodes and records the order that the CPU
writes: it measures subtrees from the bottom up, and numbers them from the top down.
"""

from typing import NamedTuple

from .._numba.compiling import device_function
from .._numba.gpu_launch import Kernel
from ..layout import LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.growing import TASK_FIELDS, NodeTask, read_task, write_task
from ..shared.primitives import Pointer, ptr_add
from ..shared.rng import ROOT, fold_in, tree_key
from ..shared.routing import record_length
from ..shared.workspace import N_COUNTERS
from .intrinsics import LANES, atomic_add, lane_number
from .looping import strided, thread_items, warp_items

TREE, WORDS = TASK_FIELDS, TASK_FIELDS + 1
SIZE, NUMBER, FIRST_DESCENDANT, UPPER_FIELDS = range(WORDS + NODE_WORDS, WORDS + NODE_WORDS + 4)

# The items of `UpperNodes.counts`, which is all that the host reads while a batch grows.
RECORDS_USED, RECORD_CAPACITY = range(2)  # in words; these two are a warp's `record_capacity`
N_UPPER, N_LARGE, N_SMALL = range(2, 5)  # rows of the table, and the lengths of the two queues
NEXT_SMALL = 5  # the next small node for a warp to take
N_CHUNKS = 6  # of the large nodes being split
N_BUSY = 7  # rises whenever a kernel leaves a large node with more features to try; never reset
TOO_MANY_DRAWS = 8  # set if a row's draws overflow an entry
COUNTERS = 9  # the first of FAST's counters
N_COUNTS = COUNTERS + N_COUNTERS


class UpperNodes(NamedTuple):
    """The table of upper nodes, with what else all kernels of a batch share."""

    fields: Pointer  # int64 (nodes, UPPER_FIELDS); the roots come first
    large: Pointer  # int64: the queue of nodes with more than `small_rows` entries, as rows of `fields`
    small: Pointer  # int64: the queue of the others
    small_rows: int
    counts: Pointer  # int64
    records: Pointer  # of all the batch's nodes, in no fixed order


@device_function
def fields_of(upper: UpperNodes, row: int) -> Pointer:
    return ptr_add(upper.fields, row * UPPER_FIELDS)


@device_function
def enqueue(upper: UpperNodes, row: int, tree: int, task: NodeTask) -> None:
    """Write a new node to `row` of the table, and queue it as large or small."""
    fields = fields_of(upper, row)
    write_task(fields, NodeTask(task.start, task.n, task.depth, task.key, 0))
    fields[TREE] = tree
    if task.n > upper.small_rows:
        upper.large[atomic_add(upper.counts, N_LARGE, 1)] = row
    else:
        upper.small[atomic_add(upper.counts, N_SMALL, 1)] = row


@device_function
def _enqueue_root(upper: UpperNodes, tree: int, task: NodeTask) -> None:
    enqueue(upper, tree, tree, task)
    fields_of(upper, tree)[NUMBER], fields_of(upper, tree)[FIRST_DESCENDANT] = 0, 1


@Kernel
def enqueue_roots(
    upper: UpperNodes, seed: int, first_tree: int, n_trees: int, sample_capacity: int, sample_sizes: Pointer
) -> None:
    """Start a batch of trees. A thread owns a tree, and adds its root to the table and a queue of `upper`."""
    for tree in thread_items(0, n_trees):
        key = fold_in(tree_key(seed, first_tree + tree), ROOT)
        _enqueue_root(upper, tree, NodeTask(tree * sample_capacity, sample_sizes[tree], 0, key, 0))


@Kernel
def enqueue_tasks(upper: UpperNodes, tasks: Pointer, n_tasks: int) -> None:
    """Start a batch of out-of-core subtrees. A thread owns a task, and adds it to `upper` as a root."""
    for tree in thread_items(0, n_tasks):
        _enqueue_root(upper, tree, read_task(ptr_add(tasks, tree * TASK_FIELDS)))


@Kernel
def measure_upper_nodes(upper: UpperNodes, first: int, stop: int) -> None:
    """Write the SIZE of the nodes `upper.large[first:stop]`, from their children's. A thread owns a node."""
    for index in thread_items(first, stop):
        fields = fields_of(upper, upper.large[index])
        link = fields[WORDS + LINK]
        n_below = 0 if link >= LEAF else fields_of(upper, link)[SIZE] + fields_of(upper, link + 1)[SIZE]
        fields[SIZE] = 1 + n_below


@Kernel
def write_upper_nodes(upper: UpperNodes, first: int, stop: int, node_starts: Pointer, nodes: Pointer) -> None:
    """Copy the nodes `upper.large[first:stop]`, which are already numbered, to the forest's `nodes`.

    A thread owns a node, and also writes its children's NUMBER and FIRST_DESCENDANT.
    """
    for index in thread_items(first, stop):
        fields = fields_of(upper, upper.large[index])
        link, below = fields[WORDS + LINK], fields[FIRST_DESCENDANT]
        if link < LEAF:
            left, right = fields_of(upper, link), fields_of(upper, link + 1)
            left[NUMBER], left[FIRST_DESCENDANT] = below, below + 2
            right[NUMBER], right[FIRST_DESCENDANT] = below + 1, below + 1 + left[SIZE]
            link = below
        out = ptr_add(nodes, (node_starts[fields[TREE]] + fields[NUMBER]) * NODE_WORDS)
        out[LINK], out[TEST], out[PAYLOAD] = link, fields[WORDS + TEST], fields[WORDS + PAYLOAD]


@Kernel
def write_subtrees(upper: UpperNodes, grown: Pointer, node_starts: Pointer, nodes: Pointer) -> None:
    """Copy subtrees from `grown` to `nodes`, renumbered. A warp owns a subtree, and a lane a node."""
    for index in warp_items(upper.counts[N_SMALL]):
        fields = fields_of(upper, upper.small[index])
        source, shift = ptr_add(grown, 2 * read_task(fields).start * NODE_WORDS), fields[FIRST_DESCENDANT] - 1
        for node in strided(lane_number(), fields[SIZE], LANES):
            words = ptr_add(source, node * NODE_WORDS)
            target = node_starts[fields[TREE]] + (node + shift if node else fields[NUMBER])
            out = ptr_add(nodes, target * NODE_WORDS)
            out[LINK] = words[LINK] + (shift if words[LINK] < LEAF else 0)
            out[TEST], out[PAYLOAD] = words[TEST], words[PAYLOAD]


@Kernel
def measure_records(nodes: Pointer, n_nodes: int, records: Pointer, lengths: Pointer) -> None:
    """Write the length of each node's record to `lengths`. A thread owns a node."""
    for node in thread_items(0, n_nodes):
        lengths[node] = record_length(ptr_add(nodes, node * NODE_WORDS), records)


@Kernel
def order_records(
    nodes: Pointer, node_starts: Pointer, n_trees: int, records: Pointer, offsets: Pointer, ordered: Pointer
) -> None:
    """Copy each node's record to `ordered[offsets[node]:]`, and update `nodes`. A thread owns a node."""
    tree = 0
    for node in thread_items(0, node_starts[n_trees]):
        while node >= node_starts[tree + 1]:
            tree += 1
        words, length = ptr_add(nodes, node * NODE_WORDS), offsets[node + 1] - offsets[node]
        for word in range(length):
            ordered[offsets[node] + word] = records[words[PAYLOAD] + word]
        if length:
            words[PAYLOAD] = offsets[node] - offsets[node_starts[tree]]

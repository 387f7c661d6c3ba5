"""The top of each tree in a batch: large nodes, and the roots of the small subtrees below them."""

from typing import NamedTuple

from .._numba.compiling import device_function
from ..layout import LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.growing import TASK_FIELDS, NodeTask, read_task, write_task
from ..shared.primitives import Pointer, shifted
from ..shared.rng import ROOT, derive, tree_key
from ..shared.routing import record_length
from ..shared.workspace import N_COUNTERS
from .intrinsics import (
    LANES,
    Kernel,
    atomic_add,
    count_threads,
    count_warps,
    lane_number,
    thread_number,
    warp_number,
)
from .looping import long_strided, strided

# A top's fields: its task; its stored words, with LINK naming a top; the nodes in its subtree; its number in
# its tree; and the number of its first descendant.
TREE, WORDS = TASK_FIELDS, TASK_FIELDS + 1
SIZE, PLACE, FIRST_BELOW = range(WORDS + NODE_WORDS, WORDS + NODE_WORDS + 3)
UPPER_FIELDS = FIRST_BELOW + 1

# What the host reads. The first two are a team's `record_capacity`.
(
    RECORDS_USED,
    RECORD_CAPACITY,
    N_UPPER,
    N_LARGE,
    N_SMALL,
    NEXT_SMALL,
    N_CHUNKS,
    N_BUSY,
    TOO_MANY_DRAWS,
    COUNTERS,
) = range(10)
N_COUNTS = COUNTERS + N_COUNTERS


class UpperNodes(NamedTuple):
    fields: Pointer  # int64, in no fixed order, except that the roots come first
    large: Pointer  # int64: the queue of tops with more than `small_rows` entries
    small: Pointer
    small_rows: int
    counts: Pointer  # int64
    records: Pointer  # for the whole batch, in no fixed order


@device_function
def upper_node_at(upper_nodes: UpperNodes, number: int) -> Pointer:
    return shifted(upper_nodes.fields, number * UPPER_FIELDS)


@device_function
def enqueue(upper_nodes: UpperNodes, number: int, tree: int, task: NodeTask) -> None:
    upper = upper_node_at(upper_nodes, number)
    write_task(upper, NodeTask(task.start, task.n, task.depth, task.key, 0))
    upper[TREE] = tree
    if task.n > upper_nodes.small_rows:
        upper_nodes.large[atomic_add(upper_nodes.counts, N_LARGE, 1)] = number
    else:
        upper_nodes.small[atomic_add(upper_nodes.counts, N_SMALL, 1)] = number


@device_function
def _plant(upper_nodes: UpperNodes, tree: int, task: NodeTask) -> None:
    enqueue(upper_nodes, tree, tree, task)
    upper_node_at(upper_nodes, tree)[PLACE], upper_node_at(upper_nodes, tree)[FIRST_BELOW] = 0, 1


@Kernel
def plant_roots(
    upper_nodes: UpperNodes,
    seed: int,
    first_tree: int,
    n_trees: int,
    sample_capacity: int,
    sample_sizes: Pointer,
) -> None:
    """A thread owns a tree, and writes its first top."""
    for tree in long_strided(thread_number(), n_trees, count_threads()):
        key = derive(tree_key(seed, first_tree + tree), ROOT)
        _plant(upper_nodes, tree, NodeTask(tree * sample_capacity, sample_sizes[tree], 0, key, 0))


@Kernel
def plant_tasks(upper_nodes: UpperNodes, tasks: Pointer, n_tasks: int) -> None:
    """The same, for subtrees that are grown as if they were trees."""
    for tree in long_strided(thread_number(), n_tasks, count_threads()):
        _plant(upper_nodes, tree, read_task(shifted(tasks, tree * TASK_FIELDS)))


@Kernel
def measure_upper_nodes(upper_nodes: UpperNodes, first: int, stop: int) -> None:
    """A thread owns a large top whose children are measured, and writes its SIZE."""
    for index in long_strided(first + thread_number(), stop, count_threads()):
        upper = upper_node_at(upper_nodes, upper_nodes.large[index])
        link = upper[WORDS + LINK]
        upper[SIZE] = (
            1
            if link >= LEAF
            else 1 + upper_node_at(upper_nodes, link)[SIZE] + upper_node_at(upper_nodes, link + 1)[SIZE]
        )


@Kernel
def place_upper_nodes(
    upper_nodes: UpperNodes, first: int, stop: int, node_starts: Pointer, nodes: Pointer
) -> None:
    """A thread owns a large top that has its place. It writes it to `nodes`, and places its children."""
    for index in long_strided(first + thread_number(), stop, count_threads()):
        upper = upper_node_at(upper_nodes, upper_nodes.large[index])
        link, below = upper[WORDS + LINK], upper[FIRST_BELOW]
        if link < LEAF:
            left, right = upper_node_at(upper_nodes, link), upper_node_at(upper_nodes, link + 1)
            left[PLACE], left[FIRST_BELOW] = below, below + 2
            right[PLACE], right[FIRST_BELOW] = below + 1, below + 1 + left[SIZE]
            link = below
        out = shifted(nodes, (node_starts[upper[TREE]] + upper[PLACE]) * NODE_WORDS)
        out[LINK], out[TEST], out[PAYLOAD] = link, upper[WORDS + TEST], upper[WORDS + PAYLOAD]


@Kernel
def place_subtrees(upper_nodes: UpperNodes, grown: Pointer, node_starts: Pointer, nodes: Pointer) -> None:
    """A warp owns a small top, and copies its subtree from `grown` to `nodes`."""
    for index in long_strided(warp_number(), upper_nodes.counts[N_SMALL], count_warps()):
        upper = upper_node_at(upper_nodes, upper_nodes.small[index])
        source, moved = shifted(grown, 2 * read_task(upper).start * NODE_WORDS), upper[FIRST_BELOW] - 1
        for node in strided(lane_number(), upper[SIZE], LANES):
            words = shifted(source, node * NODE_WORDS)
            out = shifted(
                nodes, (node_starts[upper[TREE]] + (node + moved if node else upper[PLACE])) * NODE_WORDS
            )
            out[LINK] = words[LINK] + (moved if words[LINK] < LEAF else 0)
            out[TEST], out[PAYLOAD] = words[TEST], words[PAYLOAD]


@Kernel
def measure_records(nodes: Pointer, n_nodes: int, records: Pointer, lengths: Pointer) -> None:
    """A thread owns a node, and writes the length of its record."""
    for node in long_strided(thread_number(), n_nodes, count_threads()):
        lengths[node] = record_length(shifted(nodes, node * NODE_WORDS), records)


@Kernel
def order_records(
    nodes: Pointer, node_starts: Pointer, n_trees: int, records: Pointer, offsets: Pointer, ordered: Pointer
) -> None:
    """A thread owns a node. It copies its record to its offset in `ordered`, and points it there."""
    tree = 0
    for node in long_strided(thread_number(), node_starts[n_trees], count_threads()):
        while node >= node_starts[tree + 1]:
            tree += 1
        words, length = shifted(nodes, node * NODE_WORDS), offsets[node + 1] - offsets[node]
        for word in range(length):
            ordered[offsets[node] + word] = records[words[PAYLOAD] + word]
        if length:
            words[PAYLOAD] = offsets[node] - offsets[node_starts[tree]]

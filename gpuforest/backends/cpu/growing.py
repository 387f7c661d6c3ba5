"""What one CPU thread needs to grow trees, or subtrees of streamed ones."""

import numpy as np

from gpuforest._core.types import FastStats
from gpuforest.backends.interface import Grafts, Work, too_many_draws
from gpuforest.tree.forest import Forest, join
from gpuforest_kernels.cpu.gathering import RUN
from gpuforest_kernels.cpu.growing import TOO_MANY_DRAWS, Grown, grow_trees, new_thread
from gpuforest_kernels.layout import NODE_WORDS
from gpuforest_kernels.shared.growing import OUT_OF_RECORDS, Bags, Task
from gpuforest_kernels.shared.workspace import WAVE

NO_COLUMNS = np.empty((0, 0), np.uint16)
_WHOLE_TREES = Task(0, 0, 0, 0, 0)


def _most_leaves(work: Work) -> int:
    return 1 << min(work.job.max_depth, 31)


def count_tree_bytes(work: Work, n_entries: int) -> int:
    """What a thread touches of all that it allocates, as far as that can be foreseen."""
    job, extent = work.job, work.extent
    fixed = sum(
        np.dtype(dtype).itemsize * length for dtype, length in (*extent.near(), *extent.far(n_entries))
    )
    # Entries twice over, amounts, slots, and the ranks of a wave.
    entry_bytes = (
        16
        + 8 * (extent.width - extent.n_classes + 1 + extent.n_ranges)
        + 2
        + 2 * min(job.max_features + 3, WAVE)
    )
    # Classes rarely need a leaf for each row.
    n_leaves = min(n_entries // max(job.min_samples_leaf, 3 if work.n_classes else 1), _most_leaves(work))
    # Two nodes, as grown and as returned; and records, as grown, ordered and returned.
    leaf_bytes = 2 * 2 * 4 * NODE_WORDS + 3 * 8 * (extent.record_words or 2)
    return fixed + 8 * extent.width * extent.most_buckets() + n_entries * entry_bytes + n_leaves * leaf_bytes


def _new_bags(n_entries: int) -> Bags:
    return Bags(np.zeros(2 * n_entries + RUN, np.int64), n_entries, np.zeros(1, np.int64))


class Grower:
    """One thread's memory, used for tree after tree."""

    def __init__(self, work: Work, n_entries: int, most_trees: int, bags: Bags | None = None) -> None:
        self._work, self._n_entries, self._most_trees = work, n_entries, most_trees
        self._job, self._bags = work.job, bags or _new_bags(n_entries)
        self.class_weights = np.empty(work.job.n_classes, np.int64)
        if work.job.weighs_classes:
            self._job = work.job._replace(weights=(self.class_weights,))
        self._n_leaves, extent = min(n_entries, _most_leaves(work)), work.extent
        # A leaf's record and a split's, which may have a bit for each level and be wrapped in a summary.
        most_words = work.job.n_classes + extent.most_buckets() // 32 + 2 * sum(work.job.summaries) + 24
        self._make_room(min(max(4, extent.record_words) * n_entries, most_words * self._n_leaves))

    def _make_room(self, n_records: int) -> None:
        work, n_trees = self._work, self._most_trees
        columns = NO_COLUMNS if work.columns is None else work.columns
        shape = work.job.bins.n_features, work.bagging.n_rows
        self._thread = new_thread(work.extent, *shape, columns, self._n_entries, n_records, work.stop)
        self._grown = Grown(
            np.empty((2 * self._n_leaves * n_trees, NODE_WORDS), np.uint32),
            np.empty(n_records * n_trees, np.int64),
            *np.zeros((2, n_trees + 1), np.int64),
        )

    def grow(self, trees: range, task: Task = _WHOLE_TREES) -> tuple[Forest, FastStats] | None:
        """None if records ran out. There is more room then, but a task's entries are out of place."""
        thread, grown, n_trees, bagging = self._thread, self._grown, len(trees), self._work.bagging
        thread.far.counters[:] = 0
        outcome = grow_trees(thread, self._job, bagging, self._bags, trees.start, n_trees, task, grown)
        if outcome == TOO_MANY_DRAWS:
            raise too_many_draws(self._job)
        if outcome == OUT_OF_RECORDS:
            self._make_room(4 * len(thread.records))
            return None
        lengths = grown.node_starts[n_trees], grown.record_starts[n_trees], n_trees + 1, n_trees + 1
        nodes, records, *starts = (
            array[:length].copy() for array, length in zip(grown, lengths, strict=True)
        )
        forest = Forest(nodes, records, starts[0], starts[1], self._work.n_classes)
        return forest, FastStats(*thread.far.counters.tolist())


def grow_grafts(work: Work, grafts: Grafts) -> tuple[Forest, FastStats]:
    bags = _new_bags(len(grafts.entries))
    grower = Grower(work.with_rows(grafts.rows), int(grafts.tasks[:, 1].max()), 1, bags)
    parts, total = [], FastStats()
    for index, task in enumerate(map(Task._make, grafts.tasks.tolist())):
        bags.tree_weights[0] = grafts.tree_weights[index]
        if work.job.weighs_classes:
            grower.class_weights[:] = grafts.rows.weights[0].reshape(len(grafts.tasks), -1)[index]
        grown, first = None, task.depth % 2 * bags.half + task.start
        while grown is None:
            bags.entries[first : first + task.n] = grafts.entries[task.start : task.start + task.n]
            grown = grower.grow(range(1), task)
        parts.append(grown[0])
        total = total.plus(grown[1])
    return join(parts) if len(parts) > 1 else parts[0], total

"""The CPU thread for row criteria. It sorts a node's rows by each feature, instead of summing histograms."""

from .._numba.compiling import device_function, device_subroutine
from ..cpu import gathering
from ..cpu.gathering import bins_of
from ..cpu.growing import Thread
from ..cpu.scoring import list_occupied
from ..shared import cuts, workspace
from ..shared.arithmetic import INFINITY
from ..shared.casts import int64
from ..shared.cuts import BestSplit, BinRange, best_of, no_split
from ..shared.fixed_point import Scaling
from ..shared.node_stats import WORST, MinSizes, Node, NodeStats, split_score
from ..shared.params import KernelParams, NodeRows, bins_in_row, draws_of, inputs_of, is_categorical
from ..shared.primitives import Pointer, ptr_add
from ..shared.workspace import ID_SLOT, StatsTable, batch_fields, bin_range_of, slot_array
from . import buffers as layout
from .buffers import EVENTS, NodeBuffers, buffers_of


@device_function
def _assign_exact_buckets(buffers: NodeBuffers, bins: Pointer, n: int) -> int:
    """Give each distinct bin of a small node its own bucket, and return the number of buckets."""
    keys, n_buckets = buffers.sorted_rows, 0  # a key is a row's bin, then its number in the low byte
    for row in range(n):
        key, n_lower = int64(bins[row]) << 8 | row, 0
        for other in range(n):
            n_lower += (int64(bins[other]) << 8 | other) < key
        keys[n_lower] = key
    for index in range(n):
        n_buckets += index == 0 or keys[index] >> 8 != keys[index - 1] >> 8
        bucket = n_buckets - 1
        buffers.last_bins[bucket], buffers.buckets[keys[index] & 0xFF] = keys[index] >> 8, bucket
    return n_buckets


@device_subroutine
def _assign_buckets(thread: Thread, buffers: NodeBuffers, bins: Pointer, span: BinRange, shift: int) -> None:
    """Write `n_buckets`, `buckets` and `last_bins` for a feature whose bins in the node are `bins`."""
    n = buffers.n_rows[0]
    if n <= cuts.EXACT_ROWS:
        buffers.n_buckets[0] = _assign_exact_buckets(buffers, bins, n)
        return
    for row in range(n):
        thread.seen[cuts.bucket_of(int64(bins[row]), span.low, shift)] = 1
    buffers.n_buckets[0] = n_buckets = list_occupied(thread, cuts.count_buckets(span, shift))
    for bucket in range(n_buckets):
        thread.cells[thread.occupied[bucket]] = bucket
        buffers.last_bins[bucket] = cuts.last_bin_in(span, shift, thread.occupied[bucket])
    for row in range(n):
        buffers.buckets[row] = thread.cells[cuts.bucket_of(int64(bins[row]), span.low, shift)]
    for bucket in range(n_buckets):
        thread.cells[thread.occupied[bucket]] = 0


@device_subroutine
def _sort_rows(params: KernelParams, buffers: NodeBuffers) -> None:
    """Write `sorted_rows` and `starts` from `positions`, by a stable counting sort."""
    n, n_buckets, starts = buffers.n_rows[0], buffers.n_buckets[0], buffers.starts
    for position in range(n_buckets + 2):
        starts[position] = 0
    for row in range(n):
        starts[buffers.positions[buffers.buckets[row]] + 2] += 1
    for position in range(2, n_buckets + 1):
        starts[position] += starts[position - 1]
    for row in range(n):
        after = buffers.positions[buffers.buckets[row]] + 1
        buffers.sorted_rows[starts[after]] = row
        starts[after] += 1
    params.criterion.after_sort(buffers)


@device_function
def _order_by_bin(params: KernelParams, buffers: NodeBuffers, n_moved: int) -> None:
    """Sort the rows by bin, but with the first `n_moved` buckets last: 1 sends missing values right."""
    n_buckets = buffers.n_buckets[0]
    for bucket in range(n_buckets):
        buffers.positions[bucket] = bucket - n_moved + n_buckets * (bucket < n_moved)
    _sort_rows(params, buffers)


@device_function
def _count_min_rows(
    thread: Thread, params: KernelParams, buffers: NodeBuffers, limits: MinSizes, first: int, step: int
) -> int:
    """Count the rows that a side needs to meet `limits`, walking `sorted_rows` from `first` by `step`."""
    weight = draws = events = 0.0
    for index in range(buffers.n_rows[0]):
        row = buffers.sorted_rows[first + index * step]
        entry = _entries(thread, buffers)[row]
        weight, draws = weight + buffers.weights[row], draws + draws_of(params, entry)
        events += abs(inputs_of(params, entry)[0]) if limits.total else 0.0
        if weight >= limits.weight and draws >= limits.draws and events >= limits.total:
            return index + 1
    return buffers.n_rows[0]


@device_function
def _entries(thread: Thread, buffers: NodeBuffers) -> Pointer:
    """Return the copy of the node's entries, kept in a part of `row_stats` that row criteria leave unused."""
    return ptr_add(thread.row_stats, buffers.n_rows[0])


@device_subroutine
def _best_prefix(
    thread: Thread, params: KernelParams, node: Node, limits: MinSizes, first: int, floor: float
) -> BestSplit:
    """Return the best legal cut after a position from `first` on, as its score and that position."""
    buffers = buffers_of(params.criterion, thread.smem)
    n, last = buffers.n_rows[0], buffers.n_buckets[0] - 2
    n_left = _count_min_rows(thread, params, buffers, limits, 0, 1)
    n_right = _count_min_rows(thread, params, buffers, limits, n - 1, -1)
    while first <= last and buffers.starts[first + 1] < n_left:
        first += 1
    while first <= last and n - buffers.starts[last + 1] < n_right:
        last -= 1
    if first > last:
        return no_split()
    return params.criterion.best_prefix(buffers, first, last, floor, node.slack if params.fast else INFINITY)


class RowThread(Thread):
    """A `Thread` whose split searches hand sorted rows to a `RowCriterion`."""

    def compute_stats(self, params: KernelParams, rows: NodeRows) -> NodeStats:
        params.criterion.sort_entries(params, rows)
        return gathering.compute_stats(self, params, rows)

    def add_moments(self, params: KernelParams, rows: NodeRows, scaling: Scaling) -> int:
        buffers, events = buffers_of(params.criterion, self.smem), 0.0
        buffers.n_rows[0] = rows.n
        for row in range(rows.n):
            buffers.weights[row], _entries(self, buffers)[row] = self.row_stats[row], rows.entries[row]
            events += inputs_of(params, rows.entries[row])[0] > 0.0
        for moment in range(params.criterion.n_moments()):
            self.smem.totals[1 + moment] = 0.0
        self.smem.totals[EVENTS] = events
        score, loss = params.criterion.begin_node(params, rows, buffers)
        self.smem.factors[layout.NODE_SCORE], self.smem.factors[layout.NODE_LOSS] = score, loss
        return 0

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        gathering.forget_constants(self, depth)

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        best, buffers = no_split(), buffers_of(params.criterion, self.smem)
        for index in range(batch_size):
            fields = batch_fields(self, index)
            if is_categorical(params.mapper, fields[workspace.FEATURE]):
                continue
            span = bin_range_of(fields)
            _assign_buckets(self, buffers, bins_of(self, rows, index), span, cuts.bucket_shift(span))
            for missing_left in range(1 + span.has_missing):
                n_moved = span.has_missing - missing_left
                _order_by_bin(params, buffers, n_moved)
                score, position = _best_prefix(self, params, node, node.limits, missing_left, best.score)
                if score > WORST:
                    last_bin = buffers.last_bins[position + n_moved]
                    cut = cuts.make_cut(int64(fields[workspace.CANDIDATE]), missing_left, last_bin)
                    best = best_of(best, BestSplit(score, cut))
        return best

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        buffers = _sort_by_level(
            self, params, bins_of(self, rows, index), bin_range_of(batch_fields(self, index))
        )
        n_levels = buffers.n_buckets[0]
        for level in range(n_levels):
            for slot in range(node.width):
                slot_array(levels, slot)[level] = 0.0
            slot_array(levels, layout.LEVELS)[level] = 1.0
            slot_array(levels, node.width + ID_SLOT)[level] = buffers.last_bins[level]
            if n_levels <= layout.MASKED_LEVELS:
                slot_array(levels, layout.MASK_LOW + (level >> 5))[level] = 1 << (level & 31)
        for row in range(rows.n):
            level, entry = buffers.buckets[row], rows.entries[row]
            slot_array(levels, 0)[level] += buffers.weights[row]
            slot_array(levels, EVENTS)[level] += inputs_of(params, entry)[0] > 0.0
            if len(params.counts_draws):
                slot_array(levels, node.width - 1)[level] += draws_of(params, entry)
        params.criterion.describe_levels(buffers, levels)
        return n_levels

    def begin_search(self, params: KernelParams, rows: NodeRows, candidate: int) -> None:
        feature = int64(workspace.candidate_at(self, candidate)[workspace.CANDIDATE_FEATURE])
        # The partition still needs the feature batch's bins, so these go in `slots`, unused in regression.
        for row in range(rows.n):
            self.slots[row] = bins_in_row(params, rows.entries[row])[feature]
        _sort_by_level(self, params, self.slots, gathering.find_bin_range(self.slots, rows.n))

    def best_cut(self, params: KernelParams, node: Node, table: StatsTable, limits: MinSizes) -> BestSplit:
        buffers, best = buffers_of(params.criterion, self.smem), no_split()
        if table.stride > table.n:  # the table holds the prefixes of `gmem.order`, not all subsets
            for position in range(buffers.n_buckets[0]):
                buffers.positions[self.gmem.order[position]] = position
            _sort_rows(params, buffers)
            return _best_prefix(self, params, node, limits, 0, WORST)
        for index in range(table.n):
            score = split_score(params, node, workspace.group_at(table, index), limits)
            best = best_of(best, BestSplit(score, int64(slot_array(table, node.width + ID_SLOT)[index])))
        return best


@device_function
def _sort_by_level(thread: Thread, params: KernelParams, bins: Pointer, span: BinRange) -> NodeBuffers:
    """Sort the rows by a categorical feature, one bucket to a level, and return the buffers."""
    buffers = buffers_of(params.criterion, thread.smem)
    _assign_buckets(thread, buffers, bins, span, 0)
    _order_by_bin(params, buffers, 0)
    params.criterion.index_levels(buffers)
    return buffers

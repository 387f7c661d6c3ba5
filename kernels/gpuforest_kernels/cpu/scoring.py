"""A CPU thread's search for a split: builds histograms, lists cuts in a `StatsTable`, and scores them.

A node of up to EXACT_ROWS rows skips the histogram. A histogram is `thread.cells[bucket, slot]`, and is
cleared as it is read.
"""

from typing import NamedTuple

from .._numba.compiling import device_function, with_methods
from ..shared import cuts
from ..shared.arithmetic import VECTOR, Real, choose
from ..shared.casts import float64, int64
from ..shared.cuts import EXACT_ROWS, BestSplit, BinRange, bucket_of, bucket_shift, count_buckets, last_bin_in
from ..shared.node_stats import WORST, MinSizes, Node, split_score
from ..shared.params import KernelParams, NodeRows, is_categorical
from ..shared.primitives import Pointer, lowest_bit, ptr_add
from ..shared.significance import is_new_bin
from ..shared.workspace import CANDIDATE, FEATURE, ID_SLOT, StatsTable, batch_fields, bin_range_of, slot_array
from . import simd
from .gathering import COPIES, RUN, Thread, bins_of, row_stats_of
from .intrinsics import highest, lane_indexes, load, repeated, store, take_flags

# The most cuts of one feature, with missing values on either side, and a vector to spare.
_FEATURE_CUTS = 2 * cuts.MAX_BUCKETS + VECTOR
# A large node's rows are added to a histogram this many at a time.
HISTOGRAM_ROWS = 512
# The capacity of the table of cuts.
LISTED_CUTS = 2 * _FEATURE_CUTS


@with_methods
class StatsGroups(NamedTuple):
    """VECTOR neighbouring groups of a table, which a criterion scores as one group of vectors."""

    first: Pointer
    stride: int

    def at(self, slot: int) -> Real:
        return load(ptr_add(self.first, slot * self.stride))


@device_function
def best_cut(
    thread: Thread, params: KernelParams, node: Node, table: StatsTable, limits: MinSizes
) -> BestSplit:
    """Return the score and id of the table's best group, taken as the left side. The lowest id wins ties."""
    best_scores, best_ids = repeated(WORST), repeated(cuts.NO_CUT)
    for start in range(0, table.n, VECTOR):
        scores = split_score(params, node, StatsGroups(ptr_add(table.cells, start), table.stride), limits)
        scores = choose(lane_indexes() < table.n - start, scores, WORST)
        # Later cuts of an exact node may have lower ids, so ties need the comparison.
        ids = load(ptr_add(slot_array(table, node.width + ID_SLOT), start))
        wins = (best_scores < scores) | ((best_scores == scores) & (ids < best_ids) & (scores > WORST))
        best_scores, best_ids = choose(wins, scores, best_scores), choose(wins, ids, best_ids)
    score = highest(best_scores)
    return BestSplit(score, int64(-highest(0.0 - choose(best_scores == score, best_ids, cuts.NO_CUT))))


@device_function
def spread_rows(thread: Thread, node: Node, rows: NodeRows) -> None:
    """Write each row of a small node to `thread.row_groups`, as a group with every slot filled."""
    for slot in range(node.width):
        out = ptr_add(thread.row_groups, slot * EXACT_ROWS)
        row_stats = row_stats_of(thread, rows, max(slot - node.n_labels + 1, 0))
        for row in range(rows.n):
            out[row] = row_stats[row] * ((slot >= node.n_labels) | (thread.slots[row] == slot))


@device_function
def _list_exact_cuts(
    thread: Thread, node: Node, n: int, bins: Pointer, first_cut: int, table: StatsTable
) -> None:
    """Append to `table` a cut after each row's bin. For so few rows, comparing all pairs beats sorting."""
    keys, missing_key = thread.row_keys, 0 if first_cut & cuts.CUT_MISSING_LEFT else cuts.ABOVE_ALL_BINS
    for start in range(0, n, VECTOR):
        values = load(ptr_add(bins, start))
        values = choose(values == 0.0, missing_key, values)
        store(ptr_add(keys, start), values)
        store(ptr_add(slot_array(table, node.width + ID_SLOT), table.n + start), values + first_cut)
    for slot in range(0, node.width, 2):
        other = min(slot + 1, node.width - 1)
        first = ptr_add(thread.row_groups, slot * EXACT_ROWS)
        second = ptr_add(thread.row_groups, other * EXACT_ROWS)
        for start in range(0, n, VECTOR):
            limits = load(ptr_add(keys, start))
            first_sums = second_sums = repeated(0.0)
            for row in range(n):
                left = keys[row] <= limits
                first_sums = choose(left, first_sums + first[row], first_sums)
                second_sums = choose(left, second_sums + second[row], second_sums)
            store(ptr_add(slot_array(table, slot), table.n + start), first_sums)
            store(ptr_add(slot_array(table, other), table.n + start), second_sums)


@device_function
def _add_few_rows(
    thread: Thread, node: Node, rows: NodeRows, bins: Pointer, span: BinRange, shift: int
) -> None:
    """Add rows to the histogram one by one, marking their buckets in `thread.seen`."""
    for row in range(rows.n):
        bucket = bucket_of(int64(bins[row]), span.low, shift)
        thread.seen[bucket] = 1
        _add_row(thread, node, rows, row, bucket * node.width + _slot_of(thread, node, row))


@device_function
def _slot_of(thread: Thread, node: Node, row: int) -> int:
    return int64(thread.slots[row]) if node.n_labels > 1 else 0


@device_function
def _add_row(thread: Thread, node: Node, rows: NodeRows, row: int, cell: int) -> None:
    """Add a row's statistics to its bucket. `cell` is the index of its label's slot in that bucket."""
    thread.cells[cell] += thread.row_stats[row]
    for statistic in range(1, node.width - node.n_labels + 1):
        target = cell - _slot_of(thread, node, row) + node.n_labels - 1 + statistic
        thread.cells[target] += row_stats_of(thread, rows, statistic)[row]


@device_function
def _add_many_rows(
    thread: Thread, node: Node, rows: NodeRows, bins: Pointer, span: BinRange, shift: int
) -> None:
    """Add rows to the histogram, computing their cells in vectors. Then mark the occupied buckets."""
    cells, row_cells, n_buckets = thread.cells, thread.row_cells, count_buckets(span, shift)
    n_cells = n_buckets * node.width
    copy_stride = n_cells if n_buckets <= cuts.MAX_BUCKETS // COPIES and rows.n > 8 * n_cells else 0
    copy_starts = (simd.lane_indexes() & COPIES - 1) * copy_stride
    for start in range(0, rows.n, HISTOGRAM_ROWS):
        n = min(HISTOGRAM_ROWS, rows.n - start)
        for index in range(0, n, simd.WIDTH):
            buckets = bucket_of(simd.load(ptr_add(bins, start + index)), span.low, shift)
            slots = simd.load(ptr_add(thread.slots, start + index))
            store(ptr_add(row_cells, index), buckets * node.width + slots + copy_starts)
        for run in range(n // RUN):
            for offset in range(RUN):
                _add_row(thread, node, rows, start + run * RUN + offset, int64(row_cells[run * RUN + offset]))
        for index in range(n // RUN * RUN, n):
            _add_row(thread, node, rows, start + index, int64(row_cells[index]))
    for copy in range(1, COPIES if copy_stride else 0):
        for cell in range(n_cells):
            cells[cell], cells[copy * n_cells + cell] = cells[cell] + cells[copy * n_cells + cell], 0
    for bucket in range(n_buckets):
        weight = 0
        for label in range(node.n_labels):
            weight |= cells[bucket * node.width + label]
        thread.seen[bucket] = weight != 0


@device_function
def _fill_histogram(
    thread: Thread, node: Node, rows: NodeRows, bins: Pointer, span: BinRange, shift: int
) -> int:
    """Build one feature's histogram, list its occupied buckets, and return their number."""
    if rows.n < 16 + count_buckets(span, shift) * node.width:
        _add_few_rows(thread, node, rows, bins, span, shift)
    else:
        _add_many_rows(thread, node, rows, bins, span, shift)
    return list_occupied(thread, count_buckets(span, shift))


@device_function
def list_occupied(thread: Thread, n_buckets: int) -> int:
    """Move the buckets marked in `thread.seen` to the list `thread.occupied`, and return their number."""
    n_occupied = 0
    for start in range(0, n_buckets, 64):
        flags = take_flags(ptr_add(thread.seen, start))
        while flags:
            thread.occupied[n_occupied] = start + lowest_bit(flags)
            n_occupied += 1
            flags &= flags - 1
    return n_occupied


@device_function
def _list_bucket_cuts(
    thread: Thread,
    node: Node,
    rows: NodeRows,
    bins: Pointer,
    span: BinRange,
    candidate: int,
    table: StatsTable,
) -> int:
    """Append to `table` a cut after each occupied bucket, and return the number appended."""
    shift = bucket_shift(span)
    n = _fill_histogram(thread, node, rows, bins, span, shift) - span.has_missing
    occupied = ptr_add(thread.occupied, span.has_missing)
    for slot in range(node.width):
        cells, out, running = ptr_add(thread.cells, slot), ptr_add(slot_array(table, slot), table.n), 0
        for index in range(n):
            running += cells[occupied[index] * node.width]
            cells[occupied[index] * node.width], out[index] = 0, running
        if span.has_missing:
            missing, cells[0] = float64(cells[0]), 0
            for index in range(n):
                out[n + index] = out[index] + missing
    ids = ptr_add(slot_array(table, node.width + ID_SLOT), table.n)
    for missing_left in range(1 + span.has_missing):
        for index in range(n):
            bin = last_bin_in(span, shift, occupied[index])
            ids[missing_left * n + index] = cuts.make_cut(candidate, missing_left, bin)
    return n << span.has_missing


@device_function
def best_numeric(
    thread: Thread, params: KernelParams, node: Node, rows: NodeRows, batch_size: int
) -> BestSplit:
    """Return the best cut among the numeric features of the current batch."""
    best, n_cuts = cuts.no_split(), 0
    for index in range(batch_size):
        fields, bins = batch_fields(thread, index), bins_of(thread, rows, index)
        if not is_categorical(params.mapper, fields[FEATURE]):
            span, candidate = bin_range_of(fields), int64(fields[CANDIDATE])
            if rows.n > EXACT_ROWS:
                table = StatsTable(thread.gmem.cuts, LISTED_CUTS, n_cuts)
                n_cuts += _list_bucket_cuts(thread, node, rows, bins, span, candidate, table)
            else:
                for missing_left in range(1 + span.has_missing):
                    table = StatsTable(thread.gmem.cuts, LISTED_CUTS, n_cuts)
                    first_cut = cuts.make_cut(candidate, missing_left, 0)
                    _list_exact_cuts(thread, node, rows.n, bins, first_cut, table)
                    n_cuts += rows.n
        # Features with few cuts are scored together, which fills the vectors.
        if n_cuts > LISTED_CUTS - _FEATURE_CUTS or (n_cuts > 0 and index == batch_size - 1):
            table = StatsTable(thread.gmem.cuts, LISTED_CUTS, n_cuts)
            best, n_cuts = cuts.best_of(best, best_cut(thread, params, node, table, node.limits)), 0
    return best


@device_function
def count_bins(thread: Thread, params: KernelParams, node: Node, rows: NodeRows, index: int) -> int:
    """Return a numeric feature's number of distinct bins or buckets (see `shared.significance`)."""
    span, bins, n_bins = bin_range_of(batch_fields(thread, index)), bins_of(thread, rows, index), 0
    if rows.n <= EXACT_ROWS:
        for row in range(rows.n):
            n_bins += is_new_bin(bins, row)
        return n_bins
    shift = bucket_shift(span)
    for row in range(rows.n):
        thread.seen[bucket_of(int64(bins[row]), span.low, shift)] = 1
    return list_occupied(thread, count_buckets(span, shift)) - span.has_missing


@device_function
def level_histogram(
    thread: Thread, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
) -> int:
    """Write the statistics and code of each level present to `levels`, and return their number."""
    span = bin_range_of(batch_fields(thread, index))
    n_levels = _fill_histogram(thread, node, rows, bins_of(thread, rows, index), span, 0)
    for level in range(n_levels):
        bucket = thread.occupied[level]
        group = ptr_add(thread.cells, bucket * node.width)
        for slot in range(node.width):
            slot_array(levels, slot)[level], group[slot] = group[slot], 0
        slot_array(levels, node.width + ID_SLOT)[level] = last_bin_in(span, 0, bucket)
    return n_levels

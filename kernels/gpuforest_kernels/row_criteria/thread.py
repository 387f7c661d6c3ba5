"""A CPU thread that puts a node's rows in a feature's order, for a criterion that reads them."""

from .._numba.compiling import device_function, device_subroutine
from ..cpu import gathering
from ..cpu.gathering import bins_of
from ..cpu.growing import Thread
from ..cpu.scoring import list_seen
from ..shared.arithmetic import INFINITY
from ..shared.casts import int64
from ..shared.cuts import (
    EXACT_ROWS,
    BestSplit,
    BinRange,
    better,
    bucket_of,
    bucket_shift,
    count_buckets,
    last_bin_in,
    make_cut,
    no_split,
)
from ..shared.fixed_point import Frame
from ..shared.node_stats import WORST, Limits, Node, NodeStats, split_score
from ..shared.params import KernelParams, NodeRows, bins_in_row, draws_of, inputs_of, is_categorical
from ..shared.primitives import Pointer, shifted, viewed
from ..shared.workspace import (
    CANDIDATE,
    CANDIDATE_FEATURE,
    FEATURE,
    ID_SLOT,
    StatsTable,
    candidate_at,
    group_at,
    in_batch,
    slot_array,
    span_of,
)
from .buffers import EVENTS, LEVELS, MASK_HIGH, MASK_LOW, MASKED_LEVELS, N_PLACES, N_ROWS, Lines, lines_of


@device_function
def _place_few_rows(lines: Lines, bins: Pointer, n: int) -> int:
    """Each distinct rank is a place."""
    ordered, n_places = lines.sequence, 0
    for row in range(n):
        key, place = int64(bins[row]) << 8 | row, 0
        for other in range(n):
            place += (int64(bins[other]) << 8 | other) < key
        ordered[place] = key
    for index in range(n):
        n_places += index == 0 or ordered[index] >> 8 != ordered[index - 1] >> 8
        lines.names[n_places - 1], lines.places[ordered[index] & 0xFF] = ordered[index] >> 8, n_places - 1
    return n_places


@device_subroutine
def _place_rows(thread: Thread, lines: Lines, bins: Pointer, span: BinRange, shift: int) -> None:
    n = lines.sizes[N_ROWS]
    if n <= EXACT_ROWS:
        lines.sizes[N_PLACES] = _place_few_rows(lines, bins, n)
        return
    for row in range(n):
        thread.seen[bucket_of(int64(bins[row]), span.low, shift)] = 1
    lines.sizes[N_PLACES] = n_places = list_seen(thread, count_buckets(span, shift))
    for place in range(n_places):
        thread.cells[thread.occupied[place]] = place
        lines.names[place] = last_bin_in(span, shift, thread.occupied[place])
    for row in range(n):
        lines.places[row] = thread.cells[bucket_of(int64(bins[row]), span.low, shift)]
    for place in range(n_places):
        thread.cells[thread.occupied[place]] = 0


@device_subroutine
def _make_sequence(params: KernelParams, lines: Lines) -> None:
    """Sorts the rows by `positions`. Those of one place keep their order."""
    n, n_places, starts = lines.sizes[N_ROWS], lines.sizes[N_PLACES], lines.starts
    for position in range(n_places + 2):
        starts[position] = 0
    for row in range(n):
        starts[lines.positions[lines.places[row]] + 2] += 1
    for position in range(2, n_places + 1):
        starts[position] += starts[position - 1]
    for row in range(n):
        after = lines.positions[lines.places[row]] + 1
        lines.sequence[starts[after]] = row
        starts[after] += 1
    params.criterion.take_sequence(lines)


@device_function
def _order_by_bin(params: KernelParams, lines: Lines, n_moved: int) -> None:
    """But the first `n_moved` places go last."""
    n_places = lines.sizes[N_PLACES]
    for place in range(n_places):
        lines.positions[place] = place - n_moved + n_places * (place < n_moved)
    _make_sequence(params, lines)


@device_function
def _count_needed(
    thread: Thread, params: KernelParams, lines: Lines, limits: Limits, first: int, step: int
) -> int:
    """How many rows a side needs from this end of the sequence."""
    weight = draws = events = 0.0
    for index in range(lines.sizes[N_ROWS]):
        row = lines.sequence[first + index * step]
        entry = _entries(thread)[row]
        weight, draws = weight + lines.weights[row], draws + draws_of(params, entry)
        events += abs(inputs_of(params, entry)[0]) if limits.total else 0.0
        if weight >= limits.weight and draws >= limits.draws and events >= limits.total:
            return index + 1
    return lines.sizes[N_ROWS]


@device_function
def _entries(thread: Thread) -> Pointer:
    """A copy of the node's, in a line of `amounts` that this team has no other use for."""
    return shifted(thread.amounts, viewed(thread.smem.factors, int64)[N_ROWS])


@device_subroutine
def _best_prefix(
    thread: Thread, params: KernelParams, node: Node, limits: Limits, first: int, floor: float
) -> BestSplit:
    """The cut is the last position on the left."""
    lines = lines_of(params.criterion, thread.smem)
    n, last = lines.sizes[N_ROWS], lines.sizes[N_PLACES] - 2
    n_left = _count_needed(thread, params, lines, limits, 0, 1)
    n_right = _count_needed(thread, params, lines, limits, n - 1, -1)
    while first <= last and lines.starts[first + 1] < n_left:
        first += 1
    while first <= last and n - lines.starts[last + 1] < n_right:
        last -= 1
    if first > last:
        return no_split()
    return params.criterion.best_prefix(lines, first, last, floor, node.slack if params.fast else INFINITY)


class PassThread(Thread):
    def compute_stats(self, params: KernelParams, rows: NodeRows) -> NodeStats:
        params.criterion.sort_entries(params, rows)
        return gathering.compute_stats(self, params, rows)

    def add_moments(self, params: KernelParams, rows: NodeRows, frame: Frame) -> int:
        lines, events = lines_of(params.criterion, self.smem), 0.0
        lines.sizes[N_ROWS] = rows.n
        for row in range(rows.n):
            lines.weights[row], _entries(self)[row] = self.amounts[row], rows.entries[row]
            events += inputs_of(params, rows.entries[row])[0] > 0.0
        for moment in range(params.criterion.n_moments()):
            self.smem.totals[1 + moment] = 0.0
        self.smem.totals[EVENTS] = events
        params.criterion.begin_node(params, rows, lines)
        return 0

    def prepare(self, params: KernelParams, node: Node, rows: NodeRows, depth: int) -> None:
        gathering.forget_constants(self, depth)

    def best_numeric(self, params: KernelParams, node: Node, rows: NodeRows, batch_size: int) -> BestSplit:
        best, lines = no_split(), lines_of(params.criterion, self.smem)
        for index in range(batch_size):
            fields = in_batch(self, index)
            if is_categorical(params.mapper, fields[FEATURE]):
                continue
            span = span_of(fields)
            _place_rows(self, lines, bins_of(self, rows, index), span, bucket_shift(span))
            for missing_left in range(1 + span.has_missing):
                n_moved = span.has_missing - missing_left
                _order_by_bin(params, lines, n_moved)
                score, position = _best_prefix(self, params, node, node.limits, missing_left, best.score)
                if score > WORST:
                    cut = make_cut(int64(fields[CANDIDATE]), missing_left, lines.names[position + n_moved])
                    best = better(best, BestSplit(score, cut))
        return best

    def level_histogram(
        self, params: KernelParams, node: Node, rows: NodeRows, index: int, levels: StatsTable
    ) -> int:
        lines = _take_levels(self, params, bins_of(self, rows, index), span_of(in_batch(self, index)))
        n_levels = lines.sizes[N_PLACES]
        for level in range(n_levels):
            for slot in range(node.width):
                slot_array(levels, slot)[level] = 0.0
            slot_array(levels, LEVELS)[level], slot_array(levels, node.width + ID_SLOT)[level] = (
                1.0,
                lines.names[level],
            )
            if n_levels <= MASKED_LEVELS:
                slot_array(levels, MASK_LOW if level < 32 else MASK_HIGH)[level] = 1 << (level & 31)
        for row in range(rows.n):
            level, entry = lines.places[row], rows.entries[row]
            slot_array(levels, 0)[level] += lines.weights[row]
            slot_array(levels, EVENTS)[level] += inputs_of(params, entry)[0] > 0.0
            if len(params.counts_draws):
                slot_array(levels, node.width - 1)[level] += draws_of(params, entry)
        params.criterion.describe_places(lines, levels)
        return n_levels

    def focus(self, params: KernelParams, rows: NodeRows, candidate: int) -> None:
        feature = int64(candidate_at(self, candidate)[CANDIDATE_FEATURE])
        # The wave's ranks are still needed for the partition, and a regressor has no use for `slots`.
        for row in range(rows.n):
            self.slots[row] = bins_in_row(params, rows.entries[row])[feature]
        _take_levels(self, params, self.slots, gathering.measure(self.slots, rows.n))

    def best_cut(self, params: KernelParams, node: Node, cuts: StatsTable, limits: Limits) -> BestSplit:
        lines, best = lines_of(params.criterion, self.smem), no_split()
        if cuts.stride > cuts.n:  # prefixes of `gmem.order`, and not all subsets
            for position in range(lines.sizes[N_PLACES]):
                lines.positions[self.gmem.order[position]] = position
            _make_sequence(params, lines)
            return _best_prefix(self, params, node, limits, 0, WORST)
        for index in range(cuts.n):
            score = split_score(params, node, group_at(cuts, index), limits)
            best = better(best, BestSplit(score, int64(slot_array(cuts, node.width + ID_SLOT)[index])))
        return best


@device_function
def _take_levels(thread: Thread, params: KernelParams, bins: Pointer, span: BinRange) -> Lines:
    lines = lines_of(params.criterion, thread.smem)
    _place_rows(thread, lines, bins, span, 0)
    _order_by_bin(params, lines, 0)
    params.criterion.index_places(lines)
    return lines

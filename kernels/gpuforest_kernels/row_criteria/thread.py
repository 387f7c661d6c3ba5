"""A CPU thread that puts a node's rows in a feature's order, for a criterion that reads them."""

from .._numba.compiling import routine, rule
from ..cpu import gathering
from ..cpu.gathering import ranks_of
from ..cpu.growing import Thread
from ..cpu.scoring import list_seen
from ..shared.arithmetic import INFINITY
from ..shared.casts import int64
from ..shared.cuts import (
    EXACT_ROWS,
    Best,
    Span,
    better,
    bucket_of,
    bucket_shift,
    count_buckets,
    last_rank_in,
    make_cut,
    no_split,
)
from ..shared.fixed_point import Frame
from ..shared.node_stats import WORST, Limits, Node, Tally, split_score
from ..shared.params import Job, Rows, draws_of, inputs_of, is_categorical, ranks_in_row
from ..shared.primitives import Pointer, shifted, viewed
from ..shared.workspace import (
    FEATURE,
    NAME_LINE,
    TURN,
    TURN_FEATURE,
    Table,
    column,
    in_turn,
    in_wave,
    line,
    span_of,
)
from .buffers import EVENTS, LEVELS, MASK_HIGH, MASK_LOW, MASKED_LEVELS, N_PLACES, N_ROWS, Lines, lines_of


@rule
def _place_few_rows(lines: Lines, ranks: Pointer, n: int) -> int:
    """Each distinct rank is a place."""
    ordered, n_places = lines.sequence, 0
    for row in range(n):
        key, place = int64(ranks[row]) << 8 | row, 0
        for other in range(n):
            place += (int64(ranks[other]) << 8 | other) < key
        ordered[place] = key
    for index in range(n):
        n_places += index == 0 or ordered[index] >> 8 != ordered[index - 1] >> 8
        lines.names[n_places - 1], lines.places[ordered[index] & 0xFF] = ordered[index] >> 8, n_places - 1
    return n_places


@routine
def _place_rows(thread: Thread, lines: Lines, ranks: Pointer, span: Span, shift: int) -> None:
    n = lines.sizes[N_ROWS]
    if n <= EXACT_ROWS:
        lines.sizes[N_PLACES] = _place_few_rows(lines, ranks, n)
        return
    for row in range(n):
        thread.seen[bucket_of(int64(ranks[row]), span.low, shift)] = 1
    lines.sizes[N_PLACES] = n_places = list_seen(thread, count_buckets(span, shift))
    for place in range(n_places):
        thread.cells[thread.occupied[place]] = place
        lines.names[place] = last_rank_in(span, shift, thread.occupied[place])
    for row in range(n):
        lines.places[row] = thread.cells[bucket_of(int64(ranks[row]), span.low, shift)]
    for place in range(n_places):
        thread.cells[thread.occupied[place]] = 0


@routine
def _make_sequence(job: Job, lines: Lines) -> None:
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
    job.criterion.take_sequence(lines)


@rule
def _order_by_rank(job: Job, lines: Lines, n_moved: int) -> None:
    """But the first `n_moved` places go last."""
    n_places = lines.sizes[N_PLACES]
    for place in range(n_places):
        lines.positions[place] = place - n_moved + n_places * (place < n_moved)
    _make_sequence(job, lines)


@rule
def _count_needed(thread: Thread, job: Job, lines: Lines, limits: Limits, first: int, step: int) -> int:
    """How many rows a side needs from this end of the sequence."""
    weight = draws = events = 0.0
    for index in range(lines.sizes[N_ROWS]):
        row = lines.sequence[first + index * step]
        entry = _entries(thread)[row]
        weight, draws = weight + lines.weights[row], draws + draws_of(job, entry)
        events += abs(inputs_of(job, entry)[0]) if limits.total else 0.0
        if weight >= limits.weight and draws >= limits.draws and events >= limits.total:
            return index + 1
    return lines.sizes[N_ROWS]


@rule
def _entries(thread: Thread) -> Pointer:
    """A copy of the node's, in a line of `amounts` that this team has no other use for."""
    return shifted(thread.amounts, viewed(thread.near.factors, int64)[N_ROWS])


@routine
def _best_prefix(thread: Thread, job: Job, node: Node, limits: Limits, first: int, floor: float) -> Best:
    """The cut is the last position on the left."""
    lines = lines_of(job.criterion, thread.near)
    n, last = lines.sizes[N_ROWS], lines.sizes[N_PLACES] - 2
    n_left = _count_needed(thread, job, lines, limits, 0, 1)
    n_right = _count_needed(thread, job, lines, limits, n - 1, -1)
    while first <= last and lines.starts[first + 1] < n_left:
        first += 1
    while first <= last and n - lines.starts[last + 1] < n_right:
        last -= 1
    if first > last:
        return no_split()
    return job.criterion.best_prefix(lines, first, last, floor, node.slack if job.fast else INFINITY)


class PassThread(Thread):
    def tally(self, job: Job, rows: Rows) -> Tally:
        job.criterion.sort_entries(job, rows)
        return gathering.tally(self, job, rows)

    def add_moments(self, job: Job, rows: Rows, frame: Frame) -> int:
        lines, events = lines_of(job.criterion, self.near), 0.0
        lines.sizes[N_ROWS] = rows.n
        for row in range(rows.n):
            lines.weights[row], _entries(self)[row] = self.amounts[row], rows.entries[row]
            events += inputs_of(job, rows.entries[row])[0] > 0.0
        for moment in range(job.criterion.n_moments()):
            self.near.totals[1 + moment] = 0.0
        self.near.totals[EVENTS] = events
        job.criterion.begin_node(job, rows, lines)
        return 0

    def prepare(self, job: Job, node: Node, rows: Rows, depth: int) -> None:
        gathering.forget_constants(self, depth)

    def best_numeric(self, job: Job, node: Node, rows: Rows, n_in_wave: int) -> Best:
        best, lines = no_split(), lines_of(job.criterion, self.near)
        for index in range(n_in_wave):
            fields = in_wave(self, index)
            if is_categorical(job.bins, fields[FEATURE]):
                continue
            span = span_of(fields)
            _place_rows(self, lines, ranks_of(self, rows, index), span, bucket_shift(span))
            for missing_left in range(1 + span.has_missing):
                n_moved = span.has_missing - missing_left
                _order_by_rank(job, lines, n_moved)
                score, position = _best_prefix(self, job, node, node.limits, missing_left, best.score)
                if score > WORST:
                    cut = make_cut(int64(fields[TURN]), missing_left, lines.names[position + n_moved])
                    best = better(best, Best(score, cut))
        return best

    def pool(self, job: Job, node: Node, rows: Rows, index: int, levels: Table) -> int:
        lines = _take_levels(self, job, ranks_of(self, rows, index), span_of(in_wave(self, index)))
        n_levels = lines.sizes[N_PLACES]
        for level in range(n_levels):
            for slot in range(node.width):
                line(levels, slot)[level] = 0.0
            line(levels, LEVELS)[level], line(levels, node.width + NAME_LINE)[level] = 1.0, lines.names[level]
            if n_levels <= MASKED_LEVELS:
                line(levels, MASK_LOW if level < 32 else MASK_HIGH)[level] = 1 << (level & 31)
        for row in range(rows.n):
            level, entry = lines.places[row], rows.entries[row]
            line(levels, 0)[level] += lines.weights[row]
            line(levels, EVENTS)[level] += inputs_of(job, entry)[0] > 0.0
            if len(job.counts_draws):
                line(levels, node.width - 1)[level] += draws_of(job, entry)
        job.criterion.describe_places(lines, levels)
        return n_levels

    def focus(self, job: Job, rows: Rows, turn: int) -> None:
        feature = int64(in_turn(self, turn)[TURN_FEATURE])
        # The wave's ranks are still needed for the partition, and a regressor has no use for `slots`.
        for row in range(rows.n):
            self.slots[row] = ranks_in_row(job, rows.entries[row])[feature]
        _take_levels(self, job, self.slots, gathering.measure(self.slots, rows.n))

    def best_cut(self, job: Job, node: Node, cuts: Table, limits: Limits) -> Best:
        lines, best = lines_of(job.criterion, self.near), no_split()
        if cuts.stride > cuts.n:  # prefixes of `far.order`, and not all subsets
            for position in range(lines.sizes[N_PLACES]):
                lines.positions[self.far.order[position]] = position
            _make_sequence(job, lines)
            return _best_prefix(self, job, node, limits, 0, WORST)
        for index in range(cuts.n):
            score = split_score(job, node, column(cuts, index), limits)
            best = better(best, Best(score, int64(line(cuts, node.width + NAME_LINE)[index])))
        return best


@rule
def _take_levels(thread: Thread, job: Job, ranks: Pointer, span: Span) -> Lines:
    lines = lines_of(job.criterion, thread.near)
    _place_rows(thread, lines, ranks, span, 0)
    _order_by_rank(job, lines, 0)
    job.criterion.index_places(lines)
    return lines

"""Decides where a binned table is kept: on its device, in host memory, or in a scratch file."""

from typing import NamedTuple

from gpuforest._core.units import format_bytes
from gpuforest.backends.interface import Backend, DoesNotFit
from gpuforest.engine.memory_estimates import MemoryEstimates
from gpuforest.engine.streaming.budget import StreamingBudget, divide_budget

# The values of `MemoryPlan.location`, worded to complete its log message.
ON_DEVICE = "stays in its memory"
ON_HOST = "is streamed from the host's memory"
IN_SCRATCH = "is streamed from a scratch file"

# Like Python itself and the compiled code, this much host memory for bin edges is not counted in the budget.
_EDGES_ALLOWANCE = 128 << 20
# A CPU fit that needs less than this does not ask the system what is available, which would slow it.
_SURELY_AVAILABLE = 32 << 20
# A tree no deeper than this takes a few megabytes at most.
_SMALL_TREE_DEPTH = 16


class MemoryPlan(NamedTuple):
    """Where one device's fit keeps the binned table, and the bytes that it is expected and allowed to use."""

    device: str
    location: str  # of the binned table: ON_DEVICE, ON_HOST or IN_SCRATCH
    table_bytes: int
    # Estimates of the peak use, not counting the finished trees:
    host_bytes: int
    gpu_bytes: int = 0
    binning_bytes: int = 0  # on the host, in addition; mostly freed before trees grow
    scratch_bytes: int = 0
    # What growing may use, or 0 for no limit:
    host_budget: int = 0
    device_budget: int = 0

    def streaming_budget(self, sizes: MemoryEstimates, n_users: int = 1) -> StreamingBudget:
        """Return the step sizes for out-of-core growing, when `n_users` GPUs share the host's budget."""
        return divide_budget(
            sizes, self.location == IN_SCRATCH, self.host_budget // n_users, self.device_budget
        )

    def __str__(self) -> str:
        amounts = self.host_bytes, self.gpu_bytes, self.binning_bytes, self.scratch_bytes
        uses = zip(amounts, ("on the host", "on the GPU", "for binning", "of scratch space"), strict=True)
        estimates = ", ".join(f"{format_bytes(n_bytes)} {use}" for n_bytes, use in uses if n_bytes)
        return (
            f"Training on {self.device}: the binned table ({format_bytes(self.table_bytes)}) "
            f"{self.location}. Estimated memory, besides the trees: {estimates}."
        )


def _check_fits(sizes: MemoryEstimates, backend: Backend, need: int, budget: int, note: str = "") -> None:
    """Raise `DoesNotFit` if the bytes needed on `backend` exceed its budget. `note` ends the message."""
    if need <= budget:
        return
    where, amount = "the host" if backend.gpu is None else backend.name, format_bytes(budget)
    bound = f"memory_limit is {amount}" if budget == backend.memory_limit else f"{amount} is available"
    raise DoesNotFit(
        f"The job needs at least {format_bytes(need)} of memory on {where}, but {bound}. Its binned table "
        f"takes {format_bytes(sizes.table)}, its targets and weights {format_bytes(sizes.targets)}, and its "
        f"bin edges about {format_bytes(sizes.edges)}. {note}".rstrip()
    )


def _counted_edges(sizes: MemoryEstimates) -> int:
    """Return the bytes of bin edges that count against the host's budget."""
    return max(sizes.edges - _EDGES_ALLOWANCE, 0)


def _min_working_bytes(sizes: MemoryEstimates) -> int:
    """Return the minimum bytes to grow one tree in memory, and on a GPU also to bin, excluding the table."""
    tree_bytes = sizes.backend.tree_bytes(sizes.dummy_context)
    return tree_bytes if sizes.backend.gpu is None else max(tree_bytes, sizes.binning(sizes.backend))


def must_find_edges_first(sizes: MemoryEstimates) -> bool:
    """True if the bin edges must be found on the host before planning, because their upper bound is large.

    The bound can be far too high: a column of flags has only two edges. But a GPU with enough memory for the
    bound finds the edges faster than the host would.
    """
    if sizes.edges <= _EDGES_ALLOWANCE:
        return False
    stored, backend = sizes.table + sizes.targets + sizes.edges, sizes.backend
    return backend.gpu is None or backend.memory_budget() < stored + _min_working_bytes(sizes)


def check_edges(sizes: MemoryEstimates, budget: int, n_bytes: int) -> None:
    """Record that the bin edges found so far take `n_bytes`, and raise `DoesNotFit` if that is too much."""
    sizes.edges = n_bytes
    need = sizes.targets + 3 * _counted_edges(sizes)  # at the peak, three copies exist
    _check_fits(sizes, sizes.host, need, budget, "The edges may be more: not all rows have been read.")


def choose_plan(sizes: MemoryEstimates, why_not_streamed: str | None) -> MemoryPlan:
    """Return a plan that keeps the table on the device if it fits there, and streams it otherwise.

    `why_not_streamed` is the reason, if any, that the criterion cannot train out of core.
    """
    backend, on_gpu = sizes.backend, sizes.backend.gpu is not None
    edges = sizes.edges if on_gpu else _counted_edges(sizes)
    stored, growing = sizes.table + sizes.targets + edges, backend.growing_bytes(sizes.dummy_context)
    binning = sizes.binning(backend) + sizes.edges - edges
    plan = MemoryPlan(backend.name, ON_DEVICE, sizes.table, stored + growing, binning_bytes=binning)
    if not (on_gpu or backend.memory_limit) and stored + growing + binning < _SURELY_AVAILABLE:
        return plan

    budget, working = backend.memory_budget(), _min_working_bytes(sizes)
    if why_not_streamed:
        _check_fits(sizes, backend, stored + working, budget, f"It cannot be streamed: {why_not_streamed}.")
    else:
        # Growing in memory on half the threads is still faster than streaming.
        working *= -(-backend.n_parallel_trees // 2)
        if budget < stored + working:
            return plan_streaming(sizes, budget)
    peak, spare = min(stored + max(growing, working), budget), budget - stored
    if on_gpu:
        host_bytes = sizes.targets + 8 * min(backend.block_cells, sizes.table // 2)
        return MemoryPlan(backend.name, ON_DEVICE, sizes.table, host_bytes, peak, device_budget=spare)
    return plan._replace(host_bytes=peak, device_budget=spare)


def plan_streaming(sizes: MemoryEstimates, device_budget: int) -> MemoryPlan:
    """Return an out-of-core plan, with the table in host memory if it fits there, else in a scratch file."""
    backend, working, edges = sizes.backend, 2 * sizes.min_to_stream(), _counted_edges(sizes)
    budget = device_budget if backend.gpu is None else sizes.host.memory_budget()
    stored, max_depth = sizes.targets + edges, sizes.dummy_context.params.max_depth
    _check_fits(sizes, sizes.host, stored + working, budget)
    on_host = budget - stored - sizes.table >= max(working, (budget - stored) // 3)
    stored += sizes.table * on_host
    # The rest is left for the finished trees, the table's reader, and the system's cache of scratch files.
    host_budget = (budget - stored) * (3 if max_depth <= _SMALL_TREE_DEPTH else 2) // 4
    steps = divide_budget(sizes, not on_host, host_budget, device_budget)
    spill_bytes = steps.spilled_rows * sizes.row
    spills_to_disk = not steps.spills_to_memory and max_depth > backend.shallow_depth
    plan = MemoryPlan(
        device=backend.name,
        location=ON_HOST if on_host else IN_SCRATCH,
        table_bytes=sizes.table,
        host_bytes=stored + steps.n_growers * steps.grower_bytes + spill_bytes * steps.spills_to_memory,
        binning_bytes=sizes.binning(sizes.host.with_memory_limit(host_budget)) + sizes.edges - edges,
        scratch_bytes=sizes.table * (not on_host) + spill_bytes * spills_to_disk,
        host_budget=host_budget,
        device_budget=host_budget,
    )
    return plan if backend.gpu is None else with_gpu_budget(sizes, plan, device_budget)


def with_gpu_budget(sizes: MemoryEstimates, plan: MemoryPlan, budget: int) -> MemoryPlan:
    """Return an out-of-core plan adapted to a GPU with `budget` bytes. The table stays where it is."""
    _check_fits(sizes, sizes.backend, sizes.min_to_stream(), budget)
    plan = plan._replace(device=sizes.backend.name, device_budget=budget)
    return plan._replace(gpu_bytes=plan.streaming_budget(sizes).grower_bytes)

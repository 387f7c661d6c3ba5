"""Decides where a binned table lives: on its device, in the host's memory, or in a scratch file."""

from typing import NamedTuple

from gpuforest._core.units import format_bytes
from gpuforest.backends.interface import Backend, DoesNotFit
from gpuforest.engine.memory_estimates import MemoryEstimates
from gpuforest.engine.streaming.budget import StreamingBudget, divide_budget

ON_DEVICE = "stays in its memory"
ON_HOST = "is streamed from the host's memory"
IN_SCRATCH = "is streamed from a scratch file"

# Like Python itself and the compiled code, this much of the host's memory for bin edges is not counted.
_EDGES_ALLOWANCE = 128 << 20
# Asking the system what is available would slow a job that needs less than this.
_SURELY_AVAILABLE = 32 << 20
# A tree of this depth takes a few megabytes at most.
_SMALL_TREE_DEPTH = 16


class MemoryPlan(NamedTuple):
    device: str
    place: str  # of the binned table
    table_bytes: int
    # Estimates of the most that the fit takes, besides the trees:
    host_bytes: int
    gpu_bytes: int = 0
    binning_bytes: int = 0  # more on the host, mostly given back before trees grow
    scratch_bytes: int = 0
    # What growing may take, or 0 for no limit:
    host_budget: int = 0
    device_budget: int = 0

    def shares(self, sizes: MemoryEstimates, n_users: int = 1) -> StreamingBudget:
        """For a streamed table, which several GPUs may use."""
        return divide_budget(sizes, self.place == IN_SCRATCH, self.host_budget // n_users, self.device_budget)

    def __str__(self) -> str:
        amounts = self.host_bytes, self.gpu_bytes, self.binning_bytes, self.scratch_bytes
        uses = zip(amounts, ("on the host", "on the GPU", "for binning", "of scratch space"), strict=True)
        estimates = ", ".join(f"{format_bytes(n_bytes)} {use}" for n_bytes, use in uses if n_bytes)
        return (
            f"Training on {self.device}: the binned table ({format_bytes(self.table_bytes)}) {self.place}. "
            f"Estimated memory, besides the trees: {estimates}."
        )


def _too_large(
    sizes: MemoryEstimates, backend: Backend, need: int, budget: int, reason: str = ""
) -> DoesNotFit:
    where = "the host" if backend.gpu is None else backend.name
    bound = (
        f"memory_limit is {format_bytes(budget)}"
        if budget == backend.memory_limit
        else f"{format_bytes(budget)} is available"
    )
    return DoesNotFit(
        f"The job needs at least {format_bytes(need)} of memory on {where}, but {bound}. Its binned table takes "
        f"{format_bytes(sizes.table)}, its targets and weights {format_bytes(sizes.targets)}, and its bin edges about "
        f"{format_bytes(sizes.edges)}. {reason}".rstrip()
    )


def _counted_edges(sizes: MemoryEstimates) -> int:
    """On the host."""
    return max(sizes.edges - _EDGES_ALLOWANCE, 0)


def needs_real_edges(sizes: MemoryEstimates) -> bool:
    """Whether the most that they could take is too loose a bound to plan by: a flag has only two.

    A GPU that has room for the most finds them sooner than the host would.
    """
    backend = sizes.backend
    if sizes.edges <= _EDGES_ALLOWANCE:
        return False
    return (
        backend.gpu is None
        or backend.memory_budget() < sizes.table + sizes.targets + sizes.edges + _min_on_gpu(sizes)
    )


def _min_on_gpu(sizes: MemoryEstimates) -> int:
    """Beside the table."""
    return max(sizes.backend.tree_bytes(sizes.outline), sizes.binning(sizes.backend))


def check_edges(sizes: MemoryEstimates, budget: int, n_bytes: int) -> None:
    """While a wide table's edges are being found. They are held three times over, at the end."""
    sizes.edges = n_bytes
    if (need := sizes.targets + 3 * _counted_edges(sizes)) > budget:
        raise _too_large(
            sizes, sizes.host, need, budget, "The edges may be more: not all rows have been read."
        )


def choose_plan(sizes: MemoryEstimates, why_not_streamed: str | None) -> MemoryPlan:
    backend, on_gpu = sizes.backend, sizes.backend.gpu is not None
    edges = sizes.edges if on_gpu else _counted_edges(sizes)
    held, growing = sizes.table + sizes.targets + edges, backend.growing_bytes(sizes.outline)
    binning = sizes.binning(backend) + sizes.edges - edges
    if not (on_gpu or backend.memory_limit) and held + growing + binning < _SURELY_AVAILABLE:
        return MemoryPlan(backend.name, ON_DEVICE, sizes.table, held + growing, binning_bytes=binning)

    budget, least = (
        backend.memory_budget(),
        _min_on_gpu(sizes) if on_gpu else backend.tree_bytes(sizes.outline),
    )
    if not why_not_streamed:
        least *= -(-backend.n_growers // 2)  # streaming is slower than half the threads
    if budget < held + least:
        if why_not_streamed:
            raise _too_large(
                sizes, backend, held + least, budget, f"It cannot be streamed: {why_not_streamed}."
            )
        return plan_streaming(sizes, budget)
    need = min(held + max(growing, least), budget)
    if on_gpu:
        host_bytes = sizes.targets + 8 * min(backend.block_cells, sizes.table // 2)
        return MemoryPlan(backend.name, ON_DEVICE, sizes.table, host_bytes, need, device_budget=budget - held)
    return MemoryPlan(
        backend.name, ON_DEVICE, sizes.table, need, binning_bytes=binning, device_budget=budget - held
    )


def plan_streaming(sizes: MemoryEstimates, device_budget: int) -> MemoryPlan:
    backend, least = sizes.backend, sizes.min_to_stream()
    budget = device_budget if backend.gpu is None else sizes.host.memory_budget()
    held = sizes.targets + _counted_edges(sizes)
    if budget < held + 2 * least:
        raise _too_large(sizes, sizes.host, held + 2 * least, budget)
    on_host = budget - held - sizes.table >= max(2 * least, (budget - held) // 3)
    held += sizes.table * on_host
    # The rest is for the trees, the table's reader, and the system's cache of scratch files.
    max_depth = sizes.outline.params.max_depth
    host_budget = (budget - held) * (3 if max_depth <= _SMALL_TREE_DEPTH else 2) // 4
    shares = divide_budget(sizes, not on_host, host_budget, device_budget)
    spill = shares.spilled_rows * sizes.row
    spills_to_disk = not shares.spills_to_memory and max_depth > backend.streamed_levels
    plan = MemoryPlan(
        device=backend.name,
        place=ON_HOST if on_host else IN_SCRATCH,
        table_bytes=sizes.table,
        host_bytes=held + shares.n_growers * shares.grower_bytes + spill * shares.spills_to_memory,
        binning_bytes=sizes.binning(sizes.host.with_memory_limit(host_budget))
        + sizes.edges
        - _counted_edges(sizes),
        scratch_bytes=sizes.table * (not on_host) + spill * spills_to_disk,
        host_budget=host_budget,
        device_budget=host_budget,
    )
    return plan if backend.gpu is None else with_gpu_budget(sizes, plan, device_budget)


def with_gpu_budget(sizes: MemoryEstimates, plan: MemoryPlan, budget: int) -> MemoryPlan:
    """For a streamed table that stays where it is."""
    if budget < sizes.min_to_stream():
        raise _too_large(sizes, sizes.backend, sizes.min_to_stream(), budget)
    plan = plan._replace(device=sizes.backend.name, device_budget=budget)
    return plan._replace(gpu_bytes=plan.shares(sizes).grower_bytes)

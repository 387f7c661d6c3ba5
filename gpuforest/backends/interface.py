"""The `Backend` interface that the CPU and CUDA implement, and the values that cross it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.types import Array, FastStats
from gpuforest.tree.forest import Forest
from gpuforest_kernels.shared.params import BinMapper, KernelParams
from gpuforest_kernels.shared.permutation_importance import Donors, LossTotals, RowBlock, Scoring
from gpuforest_kernels.shared.rng import BootstrapSampler
from gpuforest_kernels.shared.routing import Voting
from gpuforest_kernels.shared.shap import ShapPlan
from gpuforest_kernels.shared.streaming import RowChunk, UpperSplits
from gpuforest_kernels.shared.workspace import ScratchDims

# A block of rows has one cell for this many bytes of the memory budget: sorting a block takes several times
# its size, and most of the budget is needed for other things.
BYTES_PER_BLOCK_CELL = 256


class RowArrays(NamedTuple):
    """The fields of `KernelParams` that change when the kernels are given other rows."""

    bins: Array
    labels: Array
    inputs: Array
    weights: tuple[Array, ...]


class SubtreeBatch(NamedTuple):
    """Subtrees of out-of-core trees, with all their rows, on the host. Each is grown like a whole tree."""

    rows: RowArrays
    entries: np.ndarray  # int64: for each row, its index in `rows`, its label and its number of draws
    tasks: np.ndarray  # int64: the fields of a `NodeTask` for each subtree's root
    tree_weights: np.ndarray  # int64: for each subtree, the total weight of the tree that it belongs to


# Some consecutive trees, and the counts of the categorical split searches made while growing them.
GrownTrees = tuple[Forest, FastStats]
# Out-of-core data is passed as functions that read it, so that only the part in use is in memory.
ChunkLoader = Callable[[], tuple[RowArrays, RowChunk]]
BatchLoader = Callable[[], SubtreeBatch]


class GrowContext(NamedTuple):
    """All that growing a tree reads: the binned table, targets and parameters, on the backend's device."""

    params: KernelParams
    sampler: BootstrapSampler
    dims: ScratchDims
    n_classes: int  # 0 for regression
    memory_budget: int | None = None  # bytes that growing may take
    columns: Array = None  # CPU only: a column-major copy of the bins
    stop: Array = None  # CPU only: a flag that makes the growing threads return
    pinned: Array = None  # GPU only: keeps alive the pinned host memory that `params` points into

    @property
    def max_entries(self) -> int:
        """The largest possible number of distinct rows in one tree's bootstrap sample."""
        return min(self.sampler.n_rows, self.sampler.n_draws or self.sampler.n_rows)

    @property
    def likely_entries(self) -> int:
        """The expected number of distinct rows in one tree's bootstrap sample."""
        n_rows, n_draws = self.sampler.n_rows, self.sampler.n_draws
        return math.ceil(-n_rows * math.expm1(-n_draws / n_rows)) if n_draws else n_rows

    def with_rows(self, rows: RowArrays) -> "GrowContext":
        """Return a context whose kernels read `rows` in place of the whole table."""
        return self._replace(params=self.params._replace(**rows._asdict()))


def aligned(make: Callable[..., Array], length: int, dtype: Any) -> Array:
    """Return `make(length, dtype)`, aligned to a cache line and padded so that SIMD loads may overrun it."""
    itemsize = np.dtype(dtype).itemsize
    memory = make(length + 128 // itemsize, dtype)
    start = -memory.ctypes.data % 64 // itemsize if isinstance(memory, np.ndarray) else 0
    return memory[start : start + length]


def aligned_rows(make: Callable[..., Array], n_rows: int, width: int) -> Array:
    """Return an `aligned` uint16 matrix, allocated by `make`: `zeros` or `empty` of NumPy or CuPy."""
    return aligned(make, n_rows * width, np.uint16).reshape(n_rows, width)


def map_arrays(value: Any, function: Callable[[Array], Array]) -> Any:
    """Return `value` with `function` applied to every array in it, through any nesting of (named) tuples."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_arrays(item, function) for item in value)
    return function(value) if getattr(value, "ndim", 0) else value


class DoesNotFit(MemoryError):
    """Raised when a fit needs more memory than it may use, even out of core.

    The message gives the minimum that is needed, and the sizes of the binned table, the targets and the bin
    edges. Retrying does not help: raise `memory_limit`, free some memory, or use fewer rows or columns.

    Examples
    --------
    >>> import gpuforest
    >>> from sklearn.datasets import load_wine
    >>> model = gpuforest.RandomForestClassifier(memory_limit=10_000, random_state=0)
    >>> try:
    ...     model.fit(*load_wine(return_X_y=True))
    ... except gpuforest.DoesNotFit as error:
    ...     print("memory_limit is 10 kB" in str(error))
    True
    """


def too_many_draws(params: KernelParams) -> ValueError:
    """Return the error for a row whose number of draws overflows the bits that an entry has for it."""
    return ValueError(
        f"One row was drawn more than {(1 << 31 - params.label_bits) - 1:,} times, the limit with "
        f"{params.n_classes:,} classes. Lower max_samples, or even out the weights."
    )


class Backend(ABC):
    """One device, with a method for each job that launches kernels.

    Call the methods inside `stage`. A `block` is a matrix of feature values for some rows, on any device.
    Other arrays, given or returned, are on this device unless a docstring says otherwise.
    """

    name: str  # "cpu" or "cuda:N"
    gpu: int | None  # the GPU's number, or None for the CPU
    xp: ModuleType  # NumPy or CuPy
    block_cells: int  # cells of the table that are read at a time
    max_block_cells: int  # the larger limit on a block for binning a wide table
    sort_cells: int  # cells that are sorted at a time to find bin edges
    min_cells: int  # a memory limit does not lower the three sizes above below this
    max_fixed_labels: int  # up to this many classes, kernels are compiled for the exact number
    n_parallel_trees: int  # trees that grow independently at once, each needing its own memory
    min_trees: int  # the fewest trees per call of `grow` that keep the device busy
    chunk_bytes: int  # the preferred size of a row chunk in out-of-core training
    shallow_depth: int  # a subtree no deeper than this costs less to grow by passes than by spilling its rows
    memory_limit: int | None = None  # in bytes; it applies to the device and to the host alike
    other_gpus: Sequence["Backend"] = ()  # the GPUs that were selected together with this one

    # Memory

    def with_memory_limit(self, memory_limit: int | None) -> "Backend":
        """Return a backend for the same device, with this limit and with blocks small enough for it."""
        if memory_limit is None:
            return self
        limited, max_cells = copy(self), max(memory_limit // BYTES_PER_BLOCK_CELL, self.min_cells)
        limited.memory_limit = memory_limit
        for name in ("block_cells", "max_block_cells", "sort_cells"):
            setattr(limited, name, min(getattr(self, name), max_cells))
        return limited

    def memory_budget(self, freed: int = 0) -> int:
        """Return the bytes that a job may take after releasing `freed`, leaving a tenth for the system."""
        free = (self.free_bytes() + freed) * 9 // 10
        return min(free, self.memory_limit or free)

    @abstractmethod
    def free_bytes(self) -> int:
        """Return the bytes of the device's memory that can be allocated at present."""

    @abstractmethod
    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        """Return the bytes needed to grow one tree, or one subtree of `n_entries` distinct rows.

        Only the context's sizes are read, so its table and targets may be placeholders.
        """

    @abstractmethod
    def growing_bytes(self, context: GrowContext) -> int:
        """Return the bytes that growing a forest would use if memory were plentiful."""

    def holds(self, forest: Forest) -> bool:
        """True if all the forest's trees fit in the device's memory at once."""
        return True

    # Running work and moving arrays

    @abstractmethod
    def stage(self, name: str) -> AbstractContextManager[Any]:
        """Return a context that makes the device current and waits for it on exit. Profilers show `name`."""

    def map_parallel(self, function: Callable, items: Sequence) -> list:
        """Return `function(item)` for each item, in order. The CPU backend spreads the calls over threads."""
        return list(map(function, items))

    @abstractmethod
    def to_device(self, array: Array | None) -> Array:
        """Return an array from any device as a contiguous, writable one here, copying only if needed.

        None is returned as it is.
        """

    def view_on_device(self, block: Array) -> Array:
        """Return the block on this device for reading only, with any strides."""
        return self.to_device(block)

    def to_host(self, array: Array) -> np.ndarray:
        """Return a NumPy or CuPy array as a NumPy array."""
        return array if isinstance(array, np.ndarray) else array.get()

    def to_input_device(self, array: Array, gpu: int | None) -> Array:
        """Return a result on the device that its input came from: GPU number `gpu`, or the host for None."""
        if gpu is None:
            return self.to_host(array)
        import cupy

        with cupy.cuda.Device(gpu):
            return cupy.asarray(array)

    # Binning

    def column_values(self, block: Array, columns: np.ndarray) -> Array:
        """Return a matrix whose row `i` has every distinct value of column `columns[i]` of the block.

        The block is on this device. Repeated values may be dropped, and rows padded with NaN.
        """
        return block.T[self.xp.asarray(columns)]

    @abstractmethod
    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None:
        """Write the bin of each cell of `block` into `bins`, a uint16 matrix whose rows may be padded."""

    @abstractmethod
    def checksum(self, array: Array, first_byte: int = 0) -> int:
        """Return a checksum of a contiguous array that is the same on every device.

        `first_byte` is its offset in a larger array, whose checksum is the sum of its parts' modulo 2**64.
        """

    # Growing in memory

    def prepare_in_memory(self, context: GrowContext) -> GrowContext:
        """Return the context with anything added that speeds up `grow` and is worth keeping between calls."""
        return context

    @abstractmethod
    def grow(self, context: GrowContext, trees: range) -> Generator[GrownTrees]:
        """Grow the trees with these numbers, and yield them in order, a few at a time."""

    # Growing out of core

    def prepare_out_of_core(self, context: GrowContext) -> GrowContext:
        """Return a host context moved to this device without its rows, which the next two methods load."""
        return context

    @abstractmethod
    def run_pass(
        self, context: GrowContext, chunks: Sequence[ChunkLoader], paths: UpperSplits, sums: Any
    ) -> list:
        """Accumulate `sums` over all row chunks, for the nodes that `paths` leads to.

        `paths` and `sums`, an empty `PassStats` or `Histograms` that may be overwritten, are on the host.
        Returns one or more partial sums of that type, on the host, for the caller to merge.
        """

    @abstractmethod
    def grow_subtree_batches(self, context: GrowContext, batches: Sequence[BatchLoader]) -> list[GrownTrees]:
        """Load and grow each batch of subtrees. Returns a forest of subtrees for each, on the host."""

    # Bootstrap samples

    @abstractmethod
    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        """Return int64 (trees, blocks): how many of a tree's draws fall in each `SAMPLE_BLOCK` of rows."""

    @abstractmethod
    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        """Return uint8 (trees, rows), 1 where a tree drew a row, for `n_rows` rows from `first_block` on."""

    # Using fitted trees, which are given on the host

    @abstractmethod
    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        """Return int64 (rows, voting.n_totals): the fixed-point sum of each row's leaf values.

        With `in_bag`, a tree votes only on the rows that it did not draw.
        """

    @abstractmethod
    def leaves(self, forest: Forest, block: Array) -> Array:
        """Return int64 (rows, trees): the node number of the leaf that each row reaches in each tree."""

    @abstractmethod
    def add_shap_values(self, plan: ShapPlan, tiles: Array, totals: Array) -> None:
        """Add the SHAP values of the planned trees to `totals[tile, output, column, lane]`, in tree order.

        `plan` is on the host. `tiles[tile, column, lane]` holds the rows' values, one row to a lane.
        """

    @abstractmethod
    def add_permutation_losses(
        self, forest: Forest, rows: RowBlock, donors: Donors, scoring: Scoring, totals: LossTotals
    ) -> None:
        """Add to `totals` how much the loss on out-of-bag `rows` rises when a column is taken from a donor.

        The backend must hold the whole forest: see `holds`.
        """

"""What training and prediction ask of a device."""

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
from gpuforest_kernels.shared.rng import BootstrapSampler
from gpuforest_kernels.shared.routing import Voting
from gpuforest_kernels.shared.streaming import Paths, RowChunk
from gpuforest_kernels.shared.workspace import ScratchDims

# Sorting a block takes several times its size, and most of the memory is for other things.
BYTES_PER_BLOCK_CELL = 256


class RowData(NamedTuple):
    """The fields of a job that change with its rows."""

    bins: Array
    labels: Array
    moments: Array
    weights: tuple[Array, ...]


class SubtreeBatch(NamedTuple):
    """Subtrees of streamed trees, with all their rows, on the host. Each is grown as if it were a tree."""

    rows: RowData
    entries: np.ndarray
    tasks: np.ndarray  # int64 (subtrees, TASK_FIELDS)
    tree_weights: np.ndarray


class GrowContext(NamedTuple):
    """A binned table with its settings, as arrays on the backend's device."""

    params: KernelParams
    sampler: BootstrapSampler
    dims: ScratchDims
    n_classes: int  # 0 for regression
    memory_budget: int | None = None  # bytes that growing may take
    # On the CPU: the ranks again, column-major; and the flag that stops the threads.
    columns: Array = None
    stop: Array = None
    pinned: Array = None  # host memory that a GPU's job points into

    @property
    def max_entries(self) -> int:
        """In one tree's bag."""
        return min(self.sampler.n_rows, self.sampler.n_draws or self.sampler.n_rows)

    @property
    def likely_entries(self) -> int:
        n_rows, n_draws = self.sampler.n_rows, self.sampler.n_draws
        return math.ceil(-n_rows * math.expm1(-n_draws / n_rows)) if n_draws else n_rows

    def with_rows(self, rows: RowData) -> "GrowContext":
        return self._replace(params=self.params._replace(**rows._asdict()))


def aligned(make: Callable[..., Array], length: int, dtype: Any) -> Array:
    """`make(length, dtype)`, from the start of a cache line, with room to read a vector past it."""
    itemsize = np.dtype(dtype).itemsize
    memory = make(length + 128 // itemsize, dtype)
    start = -memory.ctypes.data % 64 // itemsize if isinstance(memory, np.ndarray) else 0
    return memory[start : start + length]


def map_arrays(value: Any, move: Callable[[Array], Array]) -> Any:
    """With `move` applied to each array, however deep in tuples."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_arrays(item, move) for item in value)
    return move(value) if getattr(value, "ndim", 0) else value


class DoesNotFit(MemoryError):
    """A job needs more memory than it may use, however it is divided. Trying it again will not help."""


def too_many_draws(params: KernelParams) -> ValueError:
    return ValueError(
        f"One row was drawn more than {(1 << 31 - params.label_bits) - 1:,} times, the limit with "
        f"{params.n_classes:,} classes. Lower max_samples, or even out the weights."
    )


class Backend(ABC):
    """Methods take blocks of values from any device, and return arrays on their own, inside a `stage`."""

    name: str
    gpu: int | None
    xp: ModuleType
    block_cells: int  # values read at a time
    max_block_cells: int  # the same, for binning a wide table
    sort_cells: int  # values sorted at a time
    max_fixed_labels: int  # up to this many classes, kernels are compiled for their number
    min_cells: int  # a limit on memory does not lower those three below this
    n_growers: int  # trees that grow side by side, each with memory of its own
    chunk_bytes: int  # of a streamed table at a time
    streamed_levels: int  # passes over this many levels cost less than setting a subtree's rows aside
    min_trees: int  # that keep the device busy
    memory_limit: int | None = None  # bytes, on the device and on the host alike

    def with_memory_limit(self, memory_limit: int | None) -> "Backend":
        """The same device, held to a limit."""
        if memory_limit is None:
            return self
        limited = copy(self)
        limited.memory_limit, most = (
            memory_limit,
            max(memory_limit // BYTES_PER_BLOCK_CELL, self.min_cells),
        )
        for name in ("block_cells", "max_block_cells", "sort_cells"):
            setattr(limited, name, min(getattr(self, name), most))
        return limited

    def memory_budget(self, freed: int = 0) -> int:
        """What a job may take, once it has `freed` some. Part of what is free is left for the system."""
        free = (self.free_bytes() + freed) * 9 // 10
        return min(free, self.memory_limit or free)

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def tree_bytes(self, context: GrowContext, n_entries: int | None = None) -> int:
        """What it takes to grow a tree, or a subtree of `n_entries`. It reads none of the work's arrays."""

    @abstractmethod
    def growing_bytes(self, context: GrowContext) -> int:
        """The same for a forest, if there is memory to spare."""

    def ready(self, context: GrowContext) -> GrowContext:
        """With whatever speeds up `grow` and is worth keeping between its calls."""
        return context

    def adopt(self, context: GrowContext) -> GrowContext:
        """For `sweep` and `grow_subtree_batches`, from work on the host. They bring its rows as they go."""
        return context

    @abstractmethod
    def run_pass(
        self,
        context: GrowContext,
        loads: Sequence[Callable[[], tuple[RowData, RowChunk]]],
        paths: Paths,
        sums: Any,
    ) -> list:
        """Fills `PassStats` or `Histograms`, which may be reused. Returns one or more on the host, to be merged."""

    @abstractmethod
    def grow_subtree_batches(
        self, context: GrowContext, loads: Sequence[Callable[[], SubtreeBatch]]
    ) -> list[tuple[Forest, FastStats]]:
        """On the host."""

    def to_host(self, array: Array) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else array.get()

    def to_input_device(self, array: Array, gpu: int | None) -> Array:
        """The array on the device that the input came from."""
        if gpu is None:
            return self.to_host(array)
        import cupy

        with cupy.cuda.Device(gpu):
            return cupy.asarray(array)

    @abstractmethod
    def stage(self, name: str) -> AbstractContextManager[Any]:
        """Makes the device current, and waits for its work on leaving."""

    @abstractmethod
    def to_device(self, array: Array | None) -> Array:
        """A contiguous, writable array on this device, copied only if need be. None stays None."""

    def view_on_device(self, block: Array) -> Array:
        """The block on this device, with any strides."""
        return self.to_device(block)

    def lines(self, block: Array, columns: np.ndarray) -> Array:
        """A line for each of these columns, with all its values. Repeats may be dropped, and NaN added."""
        return block.T[self.xp.asarray(columns)]

    @abstractmethod
    def map_parallel(self, function: Callable, items: list) -> list:
        """`map`, in parallel where that helps."""

    @abstractmethod
    def checksum(self, array: Array, first_byte: int = 0) -> int:
        """The same on every device. Those of an array's pieces add up, modulo 2**64, to the whole one's."""

    @abstractmethod
    def bin_block(self, mapper: BinMapper, block: Array, bins: Array) -> None: ...

    @abstractmethod
    def grow(self, context: GrowContext, trees: range) -> Generator[tuple[Forest, FastStats]]:
        """The trees in order, a few at a time."""

    @abstractmethod
    def block_draws(self, sampler: BootstrapSampler, trees: range) -> Array:
        """How many of each tree's draws fall in each block of rows."""

    @abstractmethod
    def in_bag(
        self, sampler: BootstrapSampler, trees: range, block_draws: Array, first_block: int, n_rows: int
    ) -> Array:
        """uint8 (trees, rows): 1 where the tree drew the row."""

    @abstractmethod
    def vote(self, forest: Forest, voting: Voting, block: Array, in_bag: Array | None) -> Array:
        """int64 (rows, voting.n_totals)."""

    @abstractmethod
    def leaves(self, forest: Forest, block: Array) -> Array:
        """int64 (rows, trees)."""

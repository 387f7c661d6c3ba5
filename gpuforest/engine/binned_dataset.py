"""A binned training table with its targets, stored where its `MemoryPlan` says."""

import threading
from functools import partial

from gpuforest._core.types import Array, Blocks, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.engine.bin_edges import find_bin_edges
from gpuforest.engine.binned_rows import TableLayout, blocks_to_bin, checksum_of_rows, digest_of, row_stride
from gpuforest.engine.grow_context import integer_weights, make_context
from gpuforest.engine.memory_plan import IN_SCRATCH, MemoryPlan
from gpuforest.engine.streaming.store import MemoryStore, ScratchStore, Store
from gpuforest.engine.tree_completion import TreeCompleter
from gpuforest_kernels.shared.params import BinMapper


class BinnedDataset:
    """Bins a table on `backend`. The targets stay there, and the bins there or in a scratch file.

    `mapper` is on the host; if it is None, the bin edges are found here. Given a `TableLayout` in place of a
    table, the dataset starts empty, and `put` fills it with rows that were binned elsewhere.
    """

    def __init__(
        self,
        plan: MemoryPlan,
        backend: Backend,
        table: Table | TableLayout,
        mapper: BinMapper | None,
        targets: Targets,
        tree_params: TreeParams,
        scratch_dir: str | None,
    ) -> None:
        self.plan, self.backend, self.n_users, self._lock = plan, backend, 1, threading.Lock()
        xp, n_rows, n_levels = backend.xp, table.n_rows, table.n_levels
        in_scratch = plan.location == IN_SCRATCH
        targets, stride = targets.with_arrays(backend.to_device), row_stride(len(n_levels))
        self.complete_trees = TreeCompleter(targets)
        self.targets = targets = targets._replace(weights=integer_weights(xp, targets.weights))
        blocks = tuple if isinstance(table, TableLayout) else partial(blocks_to_bin, table, backend)
        mapper = map_arrays(mapper, backend.to_device) or find_bin_edges(backend, blocks(), n_rows, n_levels)
        self.store: Store = (
            ScratchStore(scratch_dir, stride) if in_scratch else MemoryStore(xp, n_rows, stride)
        )
        # Checksumming rows on their way to a scratch file saves `digest` from reading them back.
        self._checksums: list[int] = []
        try:
            for start, block in blocks():
                with self.store.writing(start, len(block)) as bins:
                    backend.bin_block(mapper, block, bins)
                    if in_scratch:
                        self._checksums.append(checksum_of_rows(backend, start, bins))
        except BaseException:
            self.store.close()
            raise
        context = make_context(
            xp, backend.max_fixed_labels, mapper, self.store.rows, n_levels, targets, tree_params
        )
        self.context = context._replace(memory_budget=plan.device_budget or None)

    def put(self, start: int, bins: Array) -> None:
        """Store binned rows from row `start` on. They may be on any device, and padded or not."""
        step = max(self.backend.block_cells // bins.shape[1], 1)
        for first in range(0, len(bins), step):
            block = self.backend.view_on_device(bins[first : first + step])
            with self.store.writing(start + first, len(block)) as rows:
                rows[:, : block.shape[1]] = block

    def blocks(self) -> Blocks:
        """Yield the table as pairs of a first row's number and a block of padded, binned rows."""
        n_rows, stride = self.context.sampler.n_rows, self.context.params.row_stride
        step = max(4 * self.backend.block_cells // stride, 1)
        for start in range(0, n_rows, step):
            yield start, self.store.read(start, min(start + step, n_rows))

    def digest(self) -> str:
        """Return the hash of the bin edges, bins, targets and weights."""
        checksums = self._checksums or (checksum_of_rows(self.backend, *block) for block in self.blocks())
        return digest_of(self.backend, self.context.params.mapper, sum(checksums), self.targets)

    def share(self) -> "BinnedDataset":
        """Count one more user, such as another GPU's trainer, and return the dataset."""
        with self._lock:
            self.n_users += 1
        return self

    def release(self) -> None:
        """Count one user fewer, and close the store after the last."""
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                self.store.close()

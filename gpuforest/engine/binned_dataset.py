"""A binned table with its targets, where a plan puts it."""

import threading
from collections.abc import Iterator
from functools import partial

from gpuforest._core.types import Array, Table, Targets, TreeParams
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.engine.bin_edges import find_bin_edges
from gpuforest.engine.binned_rows import TableLayout, blocks_to_bin, checksum_of_rows, digest_of, row_stride
from gpuforest.engine.grow_context import integer_weights, make_context
from gpuforest.engine.memory_plan import IN_SCRATCH, MemoryPlan
from gpuforest.engine.streaming.store import MemoryStore, ScratchStore, Store
from gpuforest.engine.tree_completion import TreeCompleter
from gpuforest_kernels.shared.params import BinMapper


class BinnedDataset:
    """Its arrays are on the device of `home`, which bins the table unless that is done elsewhere.

    `mapper` are on the host, if they are known already.
    """

    def __init__(
        self,
        plan: MemoryPlan,
        home: Backend,
        table: Table | TableLayout,
        mapper: BinMapper | None,
        targets: Targets,
        tree_params: TreeParams,
        scratch_dir: str | None,
    ) -> None:
        self.plan, self.home, self.n_users, self._lock = plan, home, 1, threading.Lock()
        brought, stride = targets.with_arrays(home.to_device), row_stride(len(table.n_levels))
        self.finish = TreeCompleter(brought)
        self.targets = brought._replace(weights=integer_weights(home.xp, brought.weights))
        blocks = partial(blocks_to_bin, table, home) if not isinstance(table, TableLayout) else tuple
        mapper = map_arrays(mapper, home.to_device) or find_bin_edges(
            home, blocks(), table.n_rows, table.n_levels
        )
        self.store: Store = (
            ScratchStore(scratch_dir, stride)
            if plan.place == IN_SCRATCH
            else MemoryStore(home.xp, table.n_rows, stride)
        )
        # Hashing rows on their way to scratch saves reading them again.
        self._checksums: list[int] = []
        try:
            for start, block in blocks():
                with self.store.filling(start, len(block)) as bins:
                    home.bin_block(mapper, block, bins)
                    if plan.place == IN_SCRATCH:
                        self._checksums.append(checksum_of_rows(home, start, bins))
        except BaseException:
            self.store.close()
            raise
        context = make_context(
            home.xp, home.max_fixed_labels, mapper, self.store.rows, table.n_levels, self.targets, tree_params
        )
        self.context = context._replace(memory_budget=plan.device_budget or None)

    def put(self, start: int, bins: Array) -> None:
        step = max(self.home.block_cells // bins.shape[1], 1)
        for first in range(0, len(bins), step):
            part = self.home.view_on_device(bins[first : first + step])
            with self.store.filling(start + first, len(part)) as rows:
                rows[:, : part.shape[1]] = part

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Padded ranks, each block after its first row's number."""
        n_rows, step = (
            self.context.sampler.n_rows,
            max(4 * self.home.block_cells // self.context.params.row_stride, 1),
        )
        for start in range(0, n_rows, step):
            yield start, self.store.read(start, min(start + step, n_rows))

    def digest(self) -> str:
        checksums = self._checksums or (checksum_of_rows(self.home, *block) for block in self.blocks())
        return digest_of(self.home, self.context.params.mapper, sum(checksums), self.targets)

    def share(self) -> "BinnedDataset":
        with self._lock:
            self.n_users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                self.store.close()

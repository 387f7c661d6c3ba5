"""A binned table with its targets, where a plan puts it."""

import threading
from collections.abc import Iterator
from functools import partial

from gpuforest._core.types import Array, Growth, Table, Targets
from gpuforest.backends.interface import Backend, moved
from gpuforest.engine.bin_edges import find_bins
from gpuforest.engine.binned_rows import BinnedTable, blocks_to_bin, checksum_of_rows, digest_of, row_stride
from gpuforest.engine.grow_context import Finisher, integer_weights, make_work
from gpuforest.engine.memory_plan import IN_SCRATCH, Plan
from gpuforest.engine.streaming.store import MemoryStore, ScratchStore, Store
from gpuforest_kernels.shared.params import Bins


class Holding:
    """Its arrays are on the device of `home`, which bins the table unless that is done elsewhere.

    `bins` are on the host, if they are known already.
    """

    def __init__(
        self,
        plan: Plan,
        home: Backend,
        table: Table | BinnedTable,
        bins: Bins | None,
        targets: Targets,
        growth: Growth,
        scratch_dir: str | None,
    ) -> None:
        self.plan, self.home, self.n_users, self._lock = plan, home, 1, threading.Lock()
        brought, stride = targets.with_arrays(home.bring), row_stride(len(table.n_levels))
        self.finish = Finisher(brought, growth)
        self.targets = brought._replace(weights=integer_weights(home.xp, brought.weights))
        blocks = partial(blocks_to_bin, table, home) if not isinstance(table, BinnedTable) else tuple
        bins = moved(bins, home.bring) or find_bins(home, blocks(), table.n_rows, table.n_levels)
        self.store: Store = (
            ScratchStore(scratch_dir, stride)
            if plan.place == IN_SCRATCH
            else MemoryStore(home.xp, table.n_rows, stride)
        )
        # Hashing rows on their way to scratch saves reading them again.
        self._checksums: list[int] = []
        try:
            for start, block in blocks():
                with self.store.filling(start, len(block)) as ranks:
                    home.rank(bins, block, ranks)
                    if plan.place == IN_SCRATCH:
                        self._checksums.append(checksum_of_rows(home, start, ranks))
        except BaseException:
            self.store.close()
            raise
        work = make_work(
            home.xp, home.most_fixed_labels, bins, self.store.rows, table.n_levels, self.targets, growth
        )
        self.work = work._replace(room=plan.device_room or None)

    def put(self, start: int, ranks: Array) -> None:
        step = max(self.home.block_cells // ranks.shape[1], 1)
        for first in range(0, len(ranks), step):
            part = self.home.near(ranks[first : first + step])
            with self.store.filling(start + first, len(part)) as rows:
                rows[:, : part.shape[1]] = part

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Padded ranks, each block after its first row's number."""
        n_rows, step = self.work.bagging.n_rows, max(4 * self.home.block_cells // self.work.job.row_stride, 1)
        for start in range(0, n_rows, step):
            yield start, self.store.read(start, min(start + step, n_rows))

    def digest(self) -> str:
        checksums = self._checksums or (checksum_of_rows(self.home, *block) for block in self.blocks())
        return digest_of(self.home, self.work.job.bins, sum(checksums), self.targets)

    def share(self) -> "Holding":
        with self._lock:
            self.n_users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                self.store.close()

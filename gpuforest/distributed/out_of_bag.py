"""Out-of-bag votes on several devices or workers, each of which takes some of the rows."""

from typing import NamedTuple

import numpy as np

from gpuforest._core.types import Blocks, Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.data.arrays import to_host
from gpuforest.data.rows import EncodedTable
from gpuforest.engine.bootstrap import BootstrapSamples, sampler_of
from gpuforest.tree.forest import Forest
from gpuforest.tree.voting import Votes
from gpuforest_kernels.shared.rng import BootstrapSampler

# Weights and groups stay on the host if they would take more than an eighth of a GPU's memory.
_MAX_BYTES_PER_CELL = 32


def sampler_on_host(targets: Targets, tree_params: TreeParams) -> BootstrapSampler:
    return sampler_of(targets.with_arrays(to_host), tree_params, select_backend("cpu", None))


def _place_sampler(backend: Backend, sampler: BootstrapSampler) -> tuple[Backend, BootstrapSampler]:
    """Return the backend that is to recompute the draws, and the sampler on its device."""
    n_bytes = sampler.cumulative_weights.nbytes + sampler.groups.nbytes
    if backend.gpu is not None and n_bytes > _MAX_BYTES_PER_CELL * backend.block_cells:
        return select_backend("cpu", None), sampler
    return backend, map_arrays(sampler, backend.to_device)


def count_block_draws(backend: Backend, sampler: BootstrapSampler, trees: range) -> np.ndarray:
    """Return how many of each tree's draws fall in each block of rows.

    This goes through every draw, so devices divide the trees, and their results are concatenated.
    """
    with backend.stage("out_of_bag"):
        device, sampler = _place_sampler(backend, sampler)
        return device.to_host(device.block_draws(sampler, trees))


class OutOfBagVoter(NamedTuple):
    """What a device needs in order to count the out-of-bag votes of any rows."""

    forest: Forest
    hard: bool
    trees: range
    n_levels: np.ndarray
    sampler: BootstrapSampler  # on the host
    block_draws: np.ndarray  # `count_block_draws` for all the trees

    def votes(self, backend: Backend, blocks: Blocks) -> list[tuple[int, Votes]]:
        """Return the votes of these blocks of the training table, for `collect_votes`."""
        votes: list[tuple[int, Votes]] = []
        with backend.stage("out_of_bag"):
            samples = BootstrapSamples(*_place_sampler(backend, self.sampler), self.trees, self.block_draws)
            for start, block in blocks:
                rows = EncodedTable(block, len(block), self.n_levels)
                votes += samples.votes(backend, rows, self.forest, self.hard, start)
        return votes

"""`BootstrapSamples` for devices that each vote on some of the rows. Their `BootstrapSampler` is on the host."""

import numpy as np

from gpuforest._core.types import Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, map_arrays
from gpuforest.data.arrays import to_host
from gpuforest.engine.bootstrap import BootstrapSamples, sampler_of
from gpuforest_kernels.shared.rng import BootstrapSampler

# At most an eighth of a GPU's memory. Larger weights and groups stay on the host.
_MAX_BYTES_PER_CELL = 32


def sampler_on_host(targets: Targets, tree_params: TreeParams) -> BootstrapSampler:
    return sampler_of(targets.with_arrays(to_host), tree_params, select_backend("cpu", None))


def _home(backend: Backend, sampler: BootstrapSampler) -> tuple[Backend, BootstrapSampler]:
    n_bytes = sampler.cumulative_weights.nbytes + sampler.groups.nbytes
    if backend.gpu is not None and n_bytes > _MAX_BYTES_PER_CELL * backend.block_cells:
        return select_backend("cpu", None), sampler
    return backend, map_arrays(sampler, backend.to_device)


def count_block_draws(backend: Backend, sampler: BootstrapSampler, trees: range) -> np.ndarray:
    """This goes through every draw, so devices divide the trees, and their results are concatenated."""
    with backend.stage("out_of_bag"):
        home, sampler = _home(backend, sampler)
        return home.to_host(home.block_draws(sampler, trees))


def draws_for(
    backend: Backend, sampler: BootstrapSampler, trees: range, block_draws: np.ndarray
) -> BootstrapSamples:
    """Call it inside a stage of the backend."""
    return BootstrapSamples(*_home(backend, sampler), trees, block_draws)

"""`Draws` for devices that each vote on some of the rows. Their `Bagging` is on the host."""

import numpy as np

from gpuforest._core.types import Growth, Targets
from gpuforest.backends import select_backend
from gpuforest.backends.interface import Backend, moved
from gpuforest.data.arrays import to_host
from gpuforest.engine.bootstrap import Draws, bagging_of
from gpuforest_kernels.shared.rng import Bagging

# At most an eighth of a GPU's memory. Larger weights and groups stay on the host.
_MOST_BYTES_PER_CELL = 32


def bagging_on_host(targets: Targets, growth: Growth) -> Bagging:
    return bagging_of(targets.with_arrays(to_host), growth, select_backend("cpu", None))


def _home(backend: Backend, bagging: Bagging) -> tuple[Backend, Bagging]:
    n_bytes = bagging.odds_before.nbytes + bagging.groups.nbytes
    if backend.gpu is not None and n_bytes > _MOST_BYTES_PER_CELL * backend.block_cells:
        return select_backend("cpu", None), bagging
    return backend, moved(bagging, backend.bring)


def count_block_draws(backend: Backend, bagging: Bagging, trees: range) -> np.ndarray:
    """This goes through every draw, so devices divide the trees, and their results are concatenated."""
    with backend.stage("out_of_bag"):
        home, bagging = _home(backend, bagging)
        return home.to_host(home.block_draws(bagging, trees))


def draws_for(backend: Backend, bagging: Bagging, trees: range, block_draws: np.ndarray) -> Draws:
    """Call it inside a stage of the backend."""
    return Draws(*_home(backend, bagging), trees, block_draws)

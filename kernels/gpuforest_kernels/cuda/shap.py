"""The TreeSHAP kernel. A warp takes a tile of 32 rows through the same steps, so its lanes never diverge."""

from typing import NamedTuple

from .._numba.compiling import with_methods
from .._numba.gpu_launch import Kernel
from ..shared.casts import float64
from ..shared.primitives import Pointer
from ..shared.routing import goes_left
from ..shared.shap import ShapPlan, cell_at, run_program
from .intrinsics import lane_number, warp_number
from .looping import long_strided


class Tiles(NamedTuple):
    """The rows to explain, in tiles of one row to a lane."""

    values: Pointer  # (tiles, columns, lanes)
    n_tiles: int
    n_columns: int


@with_methods
class _Lane(NamedTuple):
    """One lane's access to cells, which hold a number for each row of a tile (see `shared.shap`)."""

    lane: int

    def read_lanes(self, cell: Pointer) -> float:
        return cell[self.lane]

    def write_lanes(self, cell: Pointer, value: float) -> None:
        cell[self.lane] = value

    def in_all_lanes(self, value: float) -> float:
        return float64(value)

    def lanes_go_left(self, test: int, payload: int, records: Pointer, cell: Pointer) -> float:
        return 1.0 if goes_left(test, payload, records, cell[self.lane]) else 0.0


@Kernel
def explain_tiles(
    plan: ShapPlan, first_tree: int, n_trees: int, tiles: Tiles, stacks: Pointer, n_warps: int, gains: Pointer
) -> None:
    """Add SHAP values to `gains[tree, tile, output]`, counting trees from `first_tree`.

    A warp owns one of `stacks`, and one tree and output for one tile. A lane owns a row, and reads nothing
    that another lane wrote.
    """
    warp = warp_number()
    n_items = n_trees * plan.n_outputs * tiles.n_tiles if warp < n_warps else 0
    for item in long_strided(warp, n_items, n_warps):
        program, tile = divmod(item, tiles.n_tiles)
        tree, output = divmod(program, plan.n_outputs)
        run_program(
            _Lane(lane_number()),
            plan,
            first_tree * plan.n_outputs + program,
            cell_at(tiles.values, tile * tiles.n_columns),
            cell_at(stacks, warp * plan.stack_cells),
            cell_at(gains, ((tree * tiles.n_tiles + tile) * plan.n_outputs + output) * tiles.n_columns),
        )

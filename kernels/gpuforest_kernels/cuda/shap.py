"""TreeSHAP on a GPU: a tile's rows are a warp. All its lanes take the same steps, so they never diverge."""

from typing import NamedTuple

from .._numba.compiling import with_methods
from ..shared.casts import float64
from ..shared.primitives import Pointer
from ..shared.routing import goes_left
from ..shared.shap import ShapPlan, cell_at, run_program
from .intrinsics import Kernel, lane_number, warp_number
from .looping import long_strided


class Tiles(NamedTuple):
    values: Pointer  # (tiles, columns, lanes)
    n_tiles: int
    n_columns: int


@with_methods
class _Lane(NamedTuple):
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
    plan: ShapPlan,
    first_tree: int,
    n_trees: int,
    tiles: Tiles,
    stacks: Pointer,
    n_stacks: int,
    gains: Pointer,
) -> None:
    """A warp owns a stack, and one program for one tile. It adds to `gains[tree, tile, output]`, counting
    trees from `first_tree`. No lane reads what another wrote."""
    warp = warp_number()
    n_items = n_trees * plan.n_outputs * tiles.n_tiles if warp < n_stacks else 0
    for item in long_strided(warp, n_items, n_stacks):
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

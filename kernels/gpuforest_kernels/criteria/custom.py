"""Builds a criterion class from a user's compiled functions."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from .._numba.caching import USERS_CODE
from .._numba.compiling import device_function
from ..shared.arithmetic import Real, count_lanes, lane_of, product, with_lane
from ..shared.casts import float64
from ..shared.criteria import UNKNOWN, Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import Product, Scaling, are_constant, plain_sum, scaled
from ..shared.primitives import Pointer

# Numba tells named tuples apart by name, so each generated class gets a number.
_class_numbers = count()


def tuple_reader(length: int, read: Callable[[Any, int], float]) -> Callable[[Any], tuple]:
    """Return a device function that maps `source` to `(read(source, 0), read(source, 1), ...)`."""
    if not length:
        return device_function(lambda source: ())
    earlier, last = tuple_reader(length - 1, read), length - 1
    return device_function(lambda source: earlier(source) + (read(source, last),))  # noqa: RUF005


def tuple_writer(length: int | None) -> Callable[[Pointer, Any], None]:
    """Return a device function that stores a tuple of `length` at a pointer; or one number, for None."""
    earlier = tuple_writer(length - 1) if length and length > 1 else device_function(lambda out, items: None)
    last = (length or 1) - 1
    item_of = device_function((lambda items: items[last]) if length else (lambda item: item))

    @device_function
    def write(out: Pointer, items: Any) -> None:
        earlier(out, items)
        out[last] = item_of(items)

    return write


@device_function
def _real_sum(source: tuple[Group, NodeInfo, int], slot: int) -> float:
    """Return one of a group's sums in the user's units, from one SIMD lane."""
    group, info, lane = source
    return product(lane_of(group.at(slot), lane), info.factors[slot])


@device_function
def _ceiling(info: NodeInfo, n_statistics: int) -> float:
    """Return the score that the node would have if each row were a group of its own."""
    return product(float64(info.squares), info.factors[n_statistics + 1])


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    n_statistics: int
    weight_unit: float  # the user's weight that an integer weight of 1 stands for


@criterion
class _Custom(_Fields):
    """The part of a user's criterion that calls none of their functions.

    A row's inputs are its statistics, then its score as a group of one. The factors convert the weight and
    the sums of those inputs to the user's units.
    """

    def n_inputs(self) -> int:
        return self.n_statistics + 1

    def n_moments(self) -> int:
        return self.n_statistics

    def n_factors(self) -> int:
        return self.n_statistics + 2

    def quantizer(self, scaling: Scaling, ranges: Pointer, moment: int) -> Product:
        return plain_sum(scaling, ranges, moment, self.n_statistics)

    def write_factors(self, info: NodeInfo) -> None:
        info.factors[0] = self.weight_unit
        for index in range(self.n_statistics + 1):
            info.factors[1 + index] = self.weight_unit / info.scaling.unit / scaled(info.ranges, index).scale

    def loss(self, score: float, info: NodeInfo) -> float:
        return max(_ceiling(info, self.n_statistics) - score, 0.0)

    def real_loss(self, loss: float, info: NodeInfo) -> float:
        return loss / self.weight_unit

    def slack(self, score: float, loss: float, info: NodeInfo) -> float:
        return product(abs(score) + loss + product(info.weight, self.weight_unit), 2.0**-30)

    def is_settled(self, node: Node) -> bool:
        return are_constant(node.info.ranges, self.n_statistics) or node.score == UNKNOWN

    def restrict(self, is_legal: Any, score: Real, left: Group, right: Group, limits: Any) -> Any:
        return is_legal & (score < UNKNOWN / 2)

    def sorts_exactly(self, n_labels: int) -> bool:
        return False

    def n_coordinates(self, info: NodeInfo) -> int:
        return self.n_statistics

    def coordinate(self, group: Group, info: NodeInfo, index: int) -> float:
        return group.at(1 + index)

    def impurity(self, node: Node) -> float:
        if node.score == UNKNOWN:
            return 0.0
        return (_ceiling(node.info, self.n_statistics) - node.score) / (node.weight * self.weight_unit)


def custom_class(n_statistics: int, score_of: Callable, values_of: Callable, n_values: int | None) -> Any:
    """Return a criterion class. `score_of` and `values_of` are device functions of `(weight, *sums)`."""
    sums_of, write = tuple_reader(n_statistics + 1, _real_sum), tuple_writer(n_values)

    def score(self: Any, group: Group, info: NodeInfo) -> Fraction:
        # A user's function may branch, so the CPU calls it on one SIMD lane at a time.
        scores = group.at(0)
        for lane in range(count_lanes(scores)):
            found = float64(score_of(*sums_of((group, info, lane))))
            scores = with_lane(scores, found if abs(found) < UNKNOWN / 4 else UNKNOWN, lane)
        return scores, 1.0

    def write_values(self: Any, node: Node, values: Pointer) -> None:
        write(values, values_of(*sums_of((node.total, node.info, 0))))

    methods = {"score": score, "write_values": write_values}
    return type(f"{USERS_CODE}{next(_class_numbers)}", (_Custom,), methods)

"""Makes a criterion of a user's functions."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from .._numba.caching import USERS_CODE
from .._numba.compiling import device_function
from ..shared.arithmetic import Real, count_lanes, lane_of, product, with_lane
from ..shared.casts import float64
from ..shared.criteria import UNKNOWN, Fraction, Group, Node, NodeInfo, criterion
from ..shared.fixed_point import Frame, Product, are_constant, plain_sum, scaled
from ..shared.primitives import Pointer

# Numba tells named tuples apart by their names.
_class_numbers = count()


def reader(length: int, read: Callable[[Any, int], float]) -> Callable[[Any], tuple]:
    """Compiled code for `(read(source, 0), read(source, 1), ...)`."""
    if not length:
        return device_function(lambda source: ())
    earlier, last = reader(length - 1, read), length - 1
    return device_function(lambda source: earlier(source) + (read(source, last),))  # noqa: RUF005


def writer(length: int | None) -> Callable[[Pointer, Any], None]:
    """Compiled code that stores a tuple of this length, or a lone number if that is None."""
    earlier = writer(length - 1) if length and length > 1 else device_function(lambda out, items: None)
    last = (length or 1) - 1
    item_of = device_function((lambda items: items[last]) if length else (lambda item: item))

    @device_function
    def write(out: Pointer, items: Any) -> None:
        earlier(out, items)
        out[last] = item_of(items)

    return write


@device_function
def _real_sum(source: tuple[Group, NodeInfo, int], slot: int) -> float:
    group, info, lane = source
    return product(lane_of(group.at(slot), lane), info.factors[slot])


@device_function
def _ceiling(info: NodeInfo, n_statistics: int) -> float:
    return product(float64(info.squares), info.factors[n_statistics + 1])


class _Fields(NamedTuple):
    fixed_labels: tuple[int]
    n_statistics: int
    weight_unit: float  # what the user's weight is, for each unit of the engine's


@criterion
class _Custom(_Fields):
    """A row's inputs are its statistics, then its score alone. Factors bring sums to the user's units."""

    def n_inputs(self) -> int:
        return self.n_statistics + 1

    def n_moments(self) -> int:
        return self.n_statistics

    def n_factors(self) -> int:
        return self.n_statistics + 2

    def term(self, frame: Frame, ranges: Pointer, moment: int) -> Product:
        return plain_sum(frame, ranges, moment, self.n_statistics)

    def write_factors(self, info: NodeInfo) -> None:
        info.factors[0] = self.weight_unit
        for index in range(self.n_statistics + 1):
            info.factors[1 + index] = self.weight_unit / info.frame.unit / scaled(info.ranges, index).scale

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
    """Both functions are compiled rules, which take a weight and the sums of the statistics."""
    sums_of, write = reader(n_statistics + 1, _real_sum), writer(n_values)

    def score(self: Any, group: Group, info: NodeInfo) -> Fraction:
        # A user's function may branch, so the CPU takes its vector a number at a time.
        scores = group.at(0)
        for lane in range(count_lanes(scores)):
            found = float64(score_of(*sums_of((group, info, lane))))
            scores = with_lane(scores, found if abs(found) < UNKNOWN / 4 else UNKNOWN, lane)
        return scores, 1.0

    def write_values(self: Any, node: Node, values: Pointer) -> None:
        write(values, values_of(*sums_of((node.total, node.info, 0))))

    return type(
        f"{USERS_CODE}{next(_class_numbers)}", (_Custom,), {"score": score, "write_values": write_values}
    )

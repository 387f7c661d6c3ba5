"""How a node turns a row's inputs into integers, whose sums stay under 2**53, where float64 is still exact.

Each node has its own centres and scales, so an outlier blurs only the nodes that hold it. Squared error has
one input, whose range is in the node's tally. For a job with `summaries`, `ranges` has the lowest and the
highest value of each input, as sortable bits.

A term's `fixed(inputs, weight)` gives what a row adds to a moment's slot, and to the node's `squares`.
"""

from typing import NamedTuple

from .._numba.compiling import device_function, with_methods
from .arithmetic import exponent_above, from_sortable_bits, power_of_two, product
from .casts import float64, int64
from .primitives import Pointer, bit_length

# A node's weighted sum of numbers from -1 to 1 is scaled to this many bits.
SUM_BITS = 51


@with_methods
class Frame(NamedTuple):
    """The term of squared error."""

    centre: float
    scale: float
    square_scale: float
    unit: float  # what 1 comes to, in a row of weight 1

    def fixed(self, inputs: Pointer, weight: int) -> tuple[int, int]:
        deviation = (inputs[0] - self.centre) * self.scale
        weighted = deviation * float64(weight)
        return int64(weighted), int64(weighted * deviation * self.square_scale)

    def spaced(self, stride: int) -> "Frame":
        return self


@device_function
def frame_for(low: float, high: float, weight: int) -> Frame:
    half_low, half_high = product(low, 0.5), product(high, 0.5)
    spare_bits = SUM_BITS - bit_length(weight)
    scale = power_of_two(spare_bits - exponent_above(half_high - half_low))
    return Frame(half_low + half_high, scale, power_of_two(7 - spare_bits), power_of_two(spare_bits))


class Reading(NamedTuple):
    """One input, brought to between -1 and 1; or a constant."""

    input: int
    centre: float
    scale: float
    constant: float


@device_function
def constant(value: float) -> Reading:
    return Reading(0, 0.0, 0.0, value)


@device_function
def range_of(ranges: Pointer, index: int) -> tuple[float, float]:
    return from_sortable_bits(ranges[2 * index]), from_sortable_bits(ranges[2 * index + 1])


@device_function
def centred(ranges: Pointer, index: int) -> Reading:
    low, high = range_of(ranges, index)
    half_low, half_high = product(low, 0.5), product(high, 0.5)
    return Reading(
        index, half_low + half_high + 0.0, power_of_two(-exponent_above(half_high - half_low)), 0.0
    )


@device_function
def scaled(ranges: Pointer, index: int) -> Reading:
    """Zero stays zero."""
    low, high = range_of(ranges, index)
    return Reading(index, 0.0, power_of_two(-exponent_above(max(-low, high))), 0.0)


@device_function
def are_constant(ranges: Pointer, n_inputs: int) -> bool:
    n_varying = 0
    for index in range(n_inputs):
        low, high = range_of(ranges, index)
        n_varying += low < high
    return n_varying == 0


@device_function
def _read(reading: Reading, inputs: Pointer) -> float:
    return product(inputs[reading.input] - reading.centre, reading.scale) + reading.constant


@device_function
def _spaced(reading: Reading, stride: int) -> Reading:
    return Reading(reading.input * stride, reading.centre, reading.scale, reading.constant)


@with_methods
class Product(NamedTuple):
    """The moment is `a * b + ridge`, and the square is `c * d`. No positive amount is rounded to zero."""

    a: Reading
    b: Reading
    c: Reading
    d: Reading
    unit: float
    ridge: float
    extra: int  # added to each row's integer

    def fixed(self, inputs: Pointer, weight: int) -> tuple[int, int]:
        unit = self.unit * float64(weight)
        amount = (product(_read(self.a, inputs), _read(self.b, inputs)) + self.ridge) * unit
        square = _read(self.c, inputs) * _read(self.d, inputs) * unit
        return (max(int64(amount), 1) if amount > 0.0 else int64(amount)) + self.extra, int64(square)

    def spaced(self, stride: int) -> "Product":
        """For a row whose inputs lie `stride` apart."""
        a, b = _spaced(self.a, stride), _spaced(self.b, stride)
        return Product(
            a, b, _spaced(self.c, stride), _spaced(self.d, stride), self.unit, self.ridge, self.extra
        )


@device_function
def plain_sum(frame: Frame, ranges: Pointer, moment: int, ceiling: int) -> Product:
    """An input as it is. The first moment also sums the input `ceiling`, as the node's squares."""
    one, once = constant(1.0), constant(1.0 if moment == 0 else 0.0)
    return Product(scaled(ranges, moment), one, scaled(ranges, ceiling), once, frame.unit, 0.0, 0)

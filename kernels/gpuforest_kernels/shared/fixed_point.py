"""Fixed-point statistics: how a node turns each row's float inputs into integers.

Integer sums do not depend on the order of the rows, and these stay under 2**53, where float64 is still exact.
Each node centres and scales the inputs by their range in that node, so an outlier costs precision only in the
nodes that hold it. Squared error has one input, whose range is in `NodeStats`. A job with node summaries
keeps `ranges`, an int64 array of `sortable_bits`:

    | lowest of input 0 | highest of input 0 | lowest of input 1 | ...

A criterion supplies a quantizer, `Scaling` or `Product`, for each moment. It has two methods:

    quantize(inputs, weight)    what a row adds to the moment's slot, and to the node's `squares`
    with_stride(stride)         the same quantizer, for a row whose inputs lie `stride` apart
"""

from typing import NamedTuple

from .._numba.compiling import device_function, with_methods
from .arithmetic import exponent_above, from_sortable_bits, power_of_two, product
from .casts import float64, int64
from .primitives import Pointer, bit_length

# A node's weighted sum of numbers from -1 to 1 is scaled to this many bits.
SUM_BITS = 51


@with_methods
class Scaling(NamedTuple):
    """A node's fixed-point scales. It is also the quantizer of squared error."""

    centre: float
    scale: float
    square_scale: float  # brings the sum of squares into the range of an int64
    unit: float  # the integer that stands for 1.0, in a row of weight 1

    def quantize(self, inputs: Pointer, weight: int) -> tuple[int, int]:
        deviation = (inputs[0] - self.centre) * self.scale
        weighted = deviation * float64(weight)
        return int64(weighted), int64(weighted * deviation * self.square_scale)

    def with_stride(self, stride: int) -> "Scaling":
        return self


@device_function
def scaling_for(low: float, high: float, weight: int) -> Scaling:
    """Return the scales of a node with this range of the target and this total weight."""
    half_low, half_high = product(low, 0.5), product(high, 0.5)
    spare_bits = SUM_BITS - bit_length(weight)
    scale = power_of_two(spare_bits - exponent_above(half_high - half_low))
    return Scaling(half_low + half_high, scale, power_of_two(7 - spare_bits), power_of_two(spare_bits))


class InputReader(NamedTuple):
    """Reads `(inputs[input] - centre) * scale + constant`: an input brought into [-1, 1], or a constant."""

    input: int
    centre: float
    scale: float
    constant: float


@device_function
def constant(value: float) -> InputReader:
    return InputReader(0, 0.0, 0.0, value)


@device_function
def range_of(ranges: Pointer, index: int) -> tuple[float, float]:
    """Return the lowest and highest value of an input in the node."""
    return from_sortable_bits(ranges[2 * index]), from_sortable_bits(ranges[2 * index + 1])


@device_function
def centred(ranges: Pointer, index: int) -> InputReader:
    """Return a reader of one input, centred on the middle of its range and scaled into [-1, 1]."""
    low, high = range_of(ranges, index)
    half_low, half_high = product(low, 0.5), product(high, 0.5)
    scale = power_of_two(-exponent_above(half_high - half_low))
    return InputReader(index, half_low + half_high + 0.0, scale, 0.0)


@device_function
def scaled(ranges: Pointer, index: int) -> InputReader:
    """Return a reader of one input, scaled into [-1, 1] without centring, so that zero stays zero."""
    low, high = range_of(ranges, index)
    return InputReader(index, 0.0, power_of_two(-exponent_above(max(-low, high))), 0.0)


@device_function
def are_constant(ranges: Pointer, n_inputs: int) -> bool:
    """True if each of the first `n_inputs` inputs has a single value in the node."""
    n_varying = 0
    for index in range(n_inputs):
        low, high = range_of(ranges, index)
        n_varying += low < high
    return n_varying == 0


@device_function
def _read(reader: InputReader, inputs: Pointer) -> float:
    return product(inputs[reader.input] - reader.centre, reader.scale) + reader.constant


@device_function
def _strided(reader: InputReader, stride: int) -> InputReader:
    return InputReader(reader.input * stride, reader.centre, reader.scale, reader.constant)


@with_methods
class Product(NamedTuple):
    """Quantizes the moment `a * b + ridge` and the square `c * d`. A positive moment never rounds to 0."""

    a: InputReader
    b: InputReader
    c: InputReader
    d: InputReader
    unit: float
    ridge: float
    extra: int  # added to each row's integer

    def quantize(self, inputs: Pointer, weight: int) -> tuple[int, int]:
        unit = self.unit * float64(weight)
        amount = (product(_read(self.a, inputs), _read(self.b, inputs)) + self.ridge) * unit
        square = _read(self.c, inputs) * _read(self.d, inputs) * unit
        return (max(int64(amount), 1) if amount > 0.0 else int64(amount)) + self.extra, int64(square)

    def with_stride(self, stride: int) -> "Product":
        a, b = _strided(self.a, stride), _strided(self.b, stride)
        c, d = _strided(self.c, stride), _strided(self.d, stride)
        return Product(a, b, c, d, self.unit, self.ridge, self.extra)


@device_function
def plain_sum(scaling: Scaling, ranges: Pointer, moment: int, ceiling: int) -> Product:
    """Return the quantizer that sums input `moment`. Moment 0 also sums input `ceiling` into `squares`."""
    one, once = constant(1.0), constant(1.0 if moment == 0 else 0.0)
    return Product(scaled(ranges, moment), one, scaled(ranges, ceiling), once, scaling.unit, 0.0, 0)

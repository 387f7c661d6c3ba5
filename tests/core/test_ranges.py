"""Work is divided evenly, at the boundaries that saved shards have."""

from gpuforest._core.ranges import even_slices


def test_slices_are_even_and_never_empty():
    assert even_slices(8, 3) == [slice(0, 2), slice(2, 5), slice(5, 8)]
    assert even_slices(2, 5) == [slice(0, 1), slice(1, 2)]

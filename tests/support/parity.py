"""For tests that compare the results of two devices."""

import numpy as np

# With this, the kernels for large nodes split all but the smallest, in several chunks.
LARGE_NODES = {"small_rows": 32, "chunk_rows": 64}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_array_equal(found[name], value, name, strict=True)
        else:
            assert found[name] == value, name

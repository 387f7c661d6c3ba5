import gc
import os
from importlib.util import find_spec

import pytest

from gpuforest.backends import count_gpus

pytest_plugins = ["tests.support.commands", "tests.support.object_store"]


def pytest_collection_modifyitems(items):
    # These files compile most of the kinds of job that the rest use, and few of the same ones. With other
    # files first, two workers would often compile the same code at once.
    first = [
        "estimators/test_parameters",
        "engine/test_extremes",
        "engine/test_streaming",
        "kernels/test_splits",
    ]
    items.sort(key=lambda item: [*(f"tests/{path}" in item.nodeid for path in first), True].index(True))


def pytest_collection_finish():
    # Compiling makes so many objects that the collector would keep scanning all that the tests import.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    # A backend that fails to start on a GPU is a failure, and no reason to skip.
    if item.get_closest_marker("gpu") and not (count_gpus() and find_spec("cupy")):
        (pytest.fail if os.environ.get("GPUFOREST_REQUIRE_GPU") else pytest.skip)(
            "There is no GPU, or no CuPy."
        )


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param

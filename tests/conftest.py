import os
from importlib.util import find_spec

import pytest

from gpuforest.backends import count_gpus

pytest_plugins = ["tests.support.commands", "tests.support.object_store"]


def pytest_runtest_setup(item):
    # A backend that fails to start on a GPU is a failure, and no reason to skip.
    if item.get_closest_marker("gpu") and not (count_gpus() and find_spec("cupy")):
        (pytest.fail if os.environ.get("GPUFOREST_REQUIRE_GPU") else pytest.skip)(
            "There is no GPU, or no CuPy."
        )


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param

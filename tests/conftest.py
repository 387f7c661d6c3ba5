import os

import pytest

from gpuforest.backends import select_backend

pytest_plugins = ["tests.support.commands", "tests.support.object_store"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            select_backend("cuda", None)
        except RuntimeError as error:
            if os.environ.get("GPUFOREST_REQUIRE_GPU"):
                raise
            pytest.skip(str(error))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param

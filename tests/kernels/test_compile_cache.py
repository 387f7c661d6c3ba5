"""Machine code is kept between runs, but not after a change to a device function that it calls."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpuforest_kernels

# Each prints a checksum of three items, and whether its code came from the cache.
SCRIPTS = {
    "cpu": """
import numpy as np
from gpuforest_kernels.cpu.binning import checksum
print(checksum(np.ones(3, np.uint16), 0), len(checksum.stats.cache_hits))
""",
    "cuda": """
import cupy
from gpuforest_kernels.cuda.binning import checksum
total = cupy.zeros(1, "int64")
checksum(1, cupy.ones(3, "uint16"), 3, 0, total)
print(total.item(), len(checksum.dispatcher.stats.cache_hits))
""",
}
NEW_FUNCTION = """
@device_function
def checksum_term(position, value):
    return uint64(7)
"""


def test_editing_a_device_function_recompiles_its_callers(device, tmp_path):
    copy = tmp_path / "gpuforest_kernels"
    shutil.copytree(Path(gpuforest_kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("__py*"))

    def run():
        # The working directory comes first on the path, so the copy hides the package.
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONSAFEPATH": ""}
        printed = subprocess.check_output(
            [sys.executable, "-c", SCRIPTS[device]], cwd=tmp_path, env=environment
        )
        return tuple(map(int, printed.split()))

    total, n_hits = run()
    assert n_hits == 0
    assert run() == (total, 1)
    with open(copy / "shared" / "binning.py", "a") as file:
        file.write(NEW_FUNCTION)
    assert run() == (21, 0)

"""Scratch files never outlive a fit, and a folder that will not do is named."""

import errno
import re
import shutil
import subprocess
import sys

import pytest

import gpuforest
from gpuforest.engine.streaming import store
from tests.oracles import tables


def fit_in_scratch(folder):
    kind = tables.WEIGHTED_ENTROPY
    sample = kind.sample(0, 27_000, values=(1, 3, 20, 5000), levels=(2, 3, 11, 300))
    return kind.fit(gpuforest, sample, memory_limit=1_300_000, scratch_dir=folder)


def test_a_scratch_folder_that_is_missing_or_too_small_is_named(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"scratch folder .*absent.* scratch_dir"):
        fit_in_scratch(str(tmp_path / "absent"))
    usage = shutil.disk_usage(tmp_path)._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs .* MB there, and 5 kB is free") as caught:
        fit_in_scratch(str(tmp_path))
    assert caught.value.errno == errno.ENOSPC


def test_a_disk_that_fills_midway_is_named_and_its_files_are_closed(tmp_path, monkeypatch):
    resource, opened, open_file = pytest.importorskip("resource"), [], store.tempfile.TemporaryFile
    fit_in_scratch(str(tmp_path))  # compiles, which writes files too
    monkeypatch.setattr(
        store.tempfile, "TemporaryFile", lambda **more: opened.append(open_file(**more)) or opened[-1]
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The table fits, and the spilled rows do not; then not even the table.
    for n_bytes in (500_000, 100_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
        try:
            with pytest.raises(OSError, match=f"scratch folder {re.escape(str(tmp_path))} cannot be used"):
                fit_in_scratch(str(tmp_path))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.closed for file in opened} == {True}


def test_a_scratch_file_vanishes_when_its_process_is_killed(tmp_path, pytestconfig):
    script = f"""
import sys
sys.path[:0] = {[str(path) for path in pytestconfig.getini("pythonpath")]}
import numpy
from gpuforest.engine.streaming.store import ScratchStore
store = ScratchStore({str(tmp_path)!r}, 4)
store.write(3, numpy.full((2, 4), 7, numpy.uint16))
print(store.read(3, 5).sum(), flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdout.readline().strip() == b"56"
        child.kill()
    assert not list(tmp_path.iterdir())

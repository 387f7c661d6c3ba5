"""What a fit takes from its machine, and how soon it gives it back."""

import gc
import signal
import sys
import threading

import pytest

import gpuforest
from gpuforest.backends.cpu import growing
from gpuforest.backends.host_memory import available_bytes
from tests.oracles import tables

KIND = tables.CLASSES_WITH_LEVELS
V2, V1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"


def group(folder, limit, used, cached=0):
    if V1 in folder:
        names = "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"
        statistics = f"active_file 999\ntotal_active_file {cached}\ntotal_inactive_file {cached}"
    else:
        names = "memory.max", "memory.current", "memory.stat"
        statistics = f"anon 5\nactive_file {cached}\ninactive_file {cached}"
    return {folder + name: text for name, text in zip(names, (limit, used, statistics), strict=True)}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, 1_024_000),
        ("0::/", group(V2, "max", 5000), 1_024_000),
        ("0::/", group(V2, 9000, 5000, 100), 4200),
        ("0::/job/step", group(V2 + "job/", 9000, 8000) | group(V2 + "job/step/", 7000, 10), 1000),
        ("4:cpu:/a\n3:memory:/docker/abc", group(V1, 9000, 5000, 100), 4200),
        ("0::/", group(V2, 9000, 9500), 0),
    ],
    ids=["no group", "no limit", "a container", "a parent's limit", "version 1", "over the limit"],
)
def test_available_memory_counts_the_limits_of_cgroups(membership, files, expected, tmp_path):
    system = {"proc/self/cgroup": membership, "proc/meminfo": "MemFree: 7 kB\nMemAvailable:    1000 kB\n"}
    for name, text in (system | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_bytes(tmp_path) == expected


def test_ctrl_c_cuts_short_one_large_tree(monkeypatch):
    sample, grow_trees = KIND.sample(0, 200_000, values=(5000,) * 4, levels=(3, 6)), growing.grow_trees
    ended, n_nodes = threading.Event(), []

    def interrupted(thread, *arguments):
        ended.wait(0.2)  # until the pool has finished starting this thread
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            if thread.stop[0] or ended.wait(0.01):
                break
        outcome = grow_trees(thread, *arguments)
        n_nodes.append(arguments[-1].node_starts[1])
        ended.set()
        return outcome

    monkeypatch.setattr(growing, "grow_trees", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            KIND.fit(gpuforest, sample, n_estimators=1, n_jobs=1, bootstrap=False, max_features=None)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert ended.wait(300)
    assert n_nodes == [1]


def test_memory_stays_flat_over_200_rounds_of_fit_and_predict(device, monkeypatch):
    sample = KIND.sample(0, 40)
    in_use = [sys.getallocatedblocks, threading.active_count]
    if device == "cuda":
        import cupy

        from gpuforest_kernels._numba import gpu_arguments

        monkeypatch.setattr(gpu_arguments, "_MAX_KEPT", 1)  # else it is anywhere between empty and full
        # A simulated driver keeps a list of numbers for each event that CuPy makes.
        in_use[0] = lambda: sum(type(item) is not list for item in gc.get_objects())
        in_use.append(lambda: -cupy.cuda.Device().mem_info[0] - cupy.get_default_memory_pool().free_bytes())

    def rounds(n):
        for _ in range(n):
            KIND.fit(gpuforest, sample, n_estimators=1, max_depth=2, device=device).predict(sample.X[:3])
        sys._clear_type_cache()  # which keeps up to 4,096 names that Numba looked up
        gc.collect()
        return [measure() for measure in in_use]

    before, after = rounds(20), rounds(200)
    assert after[0] - before[0] < 200  # less than an object a round
    assert all(now <= then for now, then in zip(after[1:], before[1:], strict=True))

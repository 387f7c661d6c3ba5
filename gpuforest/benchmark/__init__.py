"""Timers, memory probes and generated tables, for `gpuforest benchmark` and the benchmark scripts."""

"""What `gpuforest benchmark` and the scripts in benchmarks/ measure with."""

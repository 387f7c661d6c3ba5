"""Fits that survive being stopped, and fits that are shared among the tasks of an array job."""

from gpuforest.batch.jobs import fit, fit_shard
from gpuforest.batch.merging import merge

__all__ = ["fit", "fit_shard", "merge"]

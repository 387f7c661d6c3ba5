"""Quantile regression forests (Meinshausen). `gpuforest.tree.quantile_trees` describes their arrays."""

from gpuforest.postprocess.quantiles.leaf_samples import LeafSampleIndexer
from gpuforest.postprocess.quantiles.prediction import calibrate_quantiles, has_quantiles, predict_quantiles

__all__ = ["LeafSampleIndexer", "calibrate_quantiles", "has_quantiles", "predict_quantiles"]

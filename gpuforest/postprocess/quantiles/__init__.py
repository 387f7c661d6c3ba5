"""Quantile regression forests (Meinshausen). `gpuforest.tree.quantile_trees` describes their arrays."""

from gpuforest.postprocess.quantiles.leaf_samples import LeafSampleIndexer
from gpuforest.postprocess.quantiles.prediction import calibrated, has_quantiles, predict_quantiles

__all__ = ["LeafSampleIndexer", "calibrated", "has_quantiles", "predict_quantiles"]

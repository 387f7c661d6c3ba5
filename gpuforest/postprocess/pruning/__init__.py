"""Makes fitted trees smaller: best-first trimming, and CART's cost-complexity pruning."""

from gpuforest.criteria.losses import loss_name
from gpuforest.postprocess.pruning.alpha_search import cross_validated_curve, out_of_bag_curve
from gpuforest.postprocess.pruning.curves import stored_curve
from gpuforest.postprocess.pruning.forests import prune, pruning_path

__all__ = ["cross_validated_curve", "loss_name", "out_of_bag_curve", "prune", "pruning_path", "stored_curve"]

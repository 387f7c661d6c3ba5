"""Split criteria and their targets. The public names let you write your own: see `Criterion`."""

from gpuforest.criteria.custom import Criterion
from gpuforest.criteria.functions import exp, log, product

__all__ = ["Criterion", "exp", "log", "product"]

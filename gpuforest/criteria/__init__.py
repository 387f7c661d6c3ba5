"""Write a criterion of your own. docs/criteria.md has an example."""

from gpuforest.criteria.custom import Criterion
from gpuforest.criteria.functions import exp, log, product

__all__ = ["Criterion", "exp", "log", "product"]

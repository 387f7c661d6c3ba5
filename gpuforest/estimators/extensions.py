"""The methods and attributes that pruning and quantiles add to an estimator."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuforest._core.types import Array
from gpuforest.estimators.access import state_of
from gpuforest.fit.dispatch import rowwise
from gpuforest.fit.parameters import select_cpu
from gpuforest.fit.tables import open_table
from gpuforest.postprocess import pruning
from gpuforest.postprocess.quantiles import calibrated, has_quantiles, predict_quantiles

# What a fit can do without, if only its unpruned trees are wanted.
_UNPRUNED = {"ccp_alpha": 0.0, "oob_score": False, "quantiles": False}


class Prunable:
    @property
    def ccp_alpha_(self) -> float:
        """The alpha that the trees were pruned with, whether it was given or chosen."""
        return float(state_of(self).tree_params.ccp_alpha)

    @property
    def pruning_curve_(self) -> Bunch:
        """The held-out loss at each alpha that `ccp_alpha="cv"` or `"oob"` tried."""
        state = state_of(self)
        if (curve := pruning.curve_in(state.extras)) is None:
            raise AttributeError("pruning_curve_ needs a fit with ccp_alpha='cv' or ccp_alpha='oob'.")
        return Bunch(**curve._asdict(), loss=pruning.loss_name(state.forest, state.tree_params.criterion))

    def cost_complexity_pruning_path(self, X: Any, y: Any, *more: Any, **named: Any) -> Bunch:
        """Grow unpruned trees, and list the `ccp_alphas` that shrink them, with `impurities` and `n_leaves`.

        It takes the arguments of `fit`, and leaves this estimator as it was.
        """
        model = clone(self)
        model.set_params(**{name: _UNPRUNED[name] for name in _UNPRUNED.keys() & model.get_params().keys()})
        state = state_of(model.fit(X, y, *more, **named))
        return pruning.pruning_path(state.forest, state.tree_params.criterion)


class PredictsQuantiles:
    n_jobs: int | None
    memory_limit: int | str | None

    @rowwise
    def predict_quantiles(
        self, X: Any, quantiles: Any = (0.05, 0.5, 0.95), *, calibrate: bool = True
    ) -> Array:
        """Quantiles of each row's target, shaped (rows, quantiles), or (rows,) for a single number.

        `calibrate` corrects the levels by the coverage that they reach out of bag.
        """
        state, levels = state_of(self), np.asarray(quantiles)
        if not has_quantiles(state.forest):
            raise ValueError("predict_quantiles needs a forest that was fitted with quantiles=True.")
        is_numbers = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
        if not (is_numbers and ((levels >= 0) & (levels <= 1)).all()):
            raise ValueError(f"quantiles must be a number from 0 to 1, or a list of them. Got {quantiles!r}.")
        table = open_table(X, schema=state.schema, estimator_name=type(self).__name__).table
        cpu = select_cpu(self.n_jobs, self.memory_limit)
        asked = levels.astype(np.float64).reshape(-1)
        asked = calibrated(state.forest, asked, cpu) if calibrate else asked
        result = predict_quantiles(state.forest, table, asked, cpu)
        return cpu.to_input_device(result if levels.ndim else result[:, 0], table.gpu)

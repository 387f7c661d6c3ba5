"""The estimators' `describe` method."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuforest.reporting import Description


class Describing:
    def describe(
        self, *, importance: Any = None, curve: Any = None, max_columns: int | None = 30
    ) -> "Description":
        """The columns, importances, tree sizes, out-of-bag results and FAST's savings, to print or save.

        `importance` and `curve` add the results of `oob_permutation_importance` and `oob_curve`, which need
        the training data. Only the `max_columns` most important columns are listed; with None, all.
        """
        from gpuforest.reporting import describe

        return describe(self, importance=importance, curve=curve, max_columns=max_columns)

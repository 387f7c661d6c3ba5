"""The estimators' `describe` method."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuforest.looking import Description


class Describing:
    def describe(
        self, *, importance: Any = None, curve: Any = None, max_columns: int | None = 30
    ) -> "Description":
        """The columns, importances, tree sizes, out-of-bag results and FAST's savings, for printing or saving.

        `importance` and `curve` add the results of `oob_permutation_importance` and `oob_curve`, which need the
        training data. `max_columns` limits the columns listed to the most important; None lists all.
        """
        from gpuforest.looking import describe

        return describe(self, importance=importance, curve=curve, max_columns=max_columns)

"""Runs the job of `gpuforest demo` in scikit-learn. The arguments are the numbers of rows and trees."""

import sys

import numpy as np
import pyarrow as pa
from sklearn.ensemble import RandomForestClassifier

from gpuforest.data.generated import mixed_table

if __name__ == "__main__":
    rows, trees = map(int, sys.argv[1:])
    *columns, y = (
        (column.combine_chunks().dictionary_encode().indices if column.type == pa.string() else column)
        .cast(pa.float32())
        .to_numpy(zero_copy_only=False)
        for column in mixed_table(rows).columns
    )
    model = RandomForestClassifier(trees, oob_score=True, n_jobs=-1, random_state=0)
    print(f"accuracy {model.fit(np.column_stack(columns), y).oob_score_:.4f}")

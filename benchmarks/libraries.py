"""Adapters that run each library at equal settings: full depth, soft votes and no out-of-bag score."""

import logging
import pickle
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.jobs import forest
from benchmarks.tables import is_category, ordinal
from gpuforest.backends import count_gpus


class Settings(NamedTuple):
    n_classes: int  # 0 for regression
    max_features: int
    threads: int
    seed: int


class ScikitLearn:
    """scikit-learn, and the base class of the other adapters. It gets levels as ordinal codes.

    Only `fit` and `predict` are timed, and not the `*_input` methods that convert the data for them.
    """

    module = "sklearn.ensemble"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.library = import_module(self.module)
        self.model: Any = None

    @classmethod
    def is_available(cls) -> bool:
        return find_spec(cls.module.split(".")[0]) is not None

    def accepts(self, X: Any) -> bool:
        return True

    def training_input(self, X: Any, y: Any) -> tuple[Any, ...]:
        return self.test_input(X), y.cat.codes.to_numpy(np.int32) if is_category(y) else y.to_numpy(float)

    def test_input(self, X: Any) -> Any:
        return ordinal(X)

    def row_input(self, X: Any) -> Any:
        # Threads only slow one row down.
        self.model.n_jobs = 1
        return self.test_input(X)

    def options(self) -> dict[str, Any]:
        return {"n_jobs": self.settings.threads}

    def fit(self, data: tuple[Any, ...], trees: int) -> None:
        n_classes, max_features, _, seed = self.settings
        equal = {"n_estimators": trees, "max_depth": None, "max_features": max_features, "random_state": seed}
        self.model = forest(not n_classes, self.library, **equal, **self.options()).fit(*data)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict_proba(X) if self.settings.n_classes else self.model.predict(X)

    def class_numbers(self, levels: Any) -> np.ndarray:
        """Return the index in `levels` of the class of each column of the probabilities."""
        return np.asarray(self.model.classes_)

    def saved_bytes(self) -> int:
        sizes: list[int] = []  # counted, not kept: a pickle can take gigabytes
        sink = SimpleNamespace(write=lambda part: sizes.append(memoryview(part).nbytes))
        pickle.dump(self.model, sink, protocol=5)
        return sum(sizes)


class NativeCategories(ScikitLearn):
    """scikit-learn's own categorical splits, which take at most two classes and 255 levels."""

    def accepts(self, X: Any) -> bool:
        self.categorical = [is_category(X[name]) for name in X]
        n_levels = max((len(X[name].cat.categories) for name in X.columns[self.categorical]), default=0)
        is_supported = "categorical_features" in self.library.RandomForestClassifier().get_params()
        return is_supported and self.settings.n_classes <= 2 and 0 < n_levels <= 255

    def options(self) -> dict[str, Any]:
        return super().options() | {"categorical_features": self.categorical}


class _WithoutMissing(ScikitLearn):
    """Replaces missing values with one below all others, which a single split can separate."""

    def training_input(self, X: Any, y: Any) -> tuple[Any, ...]:
        self.filler = np.nanmin(ordinal(X), axis=0, initial=0) - 1
        return super().training_input(X, y)

    def test_input(self, X: Any) -> Any:
        matrix = ordinal(X)
        return np.where(np.isnan(matrix), self.filler, matrix)


class Intelex(_WithoutMissing):
    """scikit-learn-intelex. Given NaN, it would silently run scikit-learn's code instead."""

    module = "sklearnex.ensemble"


class Cuml(_WithoutMissing):
    """cuML, in a release that takes `max_depth=None`."""

    module = "cuml.ensemble"

    @classmethod
    def is_available(cls) -> bool:
        return super().is_available() and count_gpus() > 0

    def options(self) -> dict[str, Any]:
        return {"output_type": "numpy"}


class Ydf(ScikitLearn):
    """YDF, with tables in its own in-memory format. As in gpuforest, a missing category is a level."""

    module = "ydf"

    def training_input(self, X: Any, y: Any) -> tuple[Any, ...]:
        self.library.verbose(0)
        logging.getLogger("absl").setLevel(logging.ERROR)  # it warns that level codes look like numbers
        semantic, n_classes = self.library.Semantic, self.settings.n_classes
        labels = y.cat.codes.to_numpy().astype(bytes) if n_classes else y.to_numpy(float)
        columns = [("target", semantic.CATEGORICAL if n_classes else semantic.NUMERICAL)]
        options = {"include_all_columns": True, "min_vocab_frequency": 1, "max_vocab_count": -1}
        table = self.row_input(X) | {"target": labels}
        return (self.library.create_vertical_dataset(table, columns, **options),)

    def test_input(self, X: Any) -> Any:
        columns = self.row_input(X)
        spec = self.model.data_spec()
        return self.library.create_vertical_dataset(columns, data_spec=spec, required_columns=list(columns))

    def row_input(self, X: Any) -> Any:
        return {
            name: column.cat.codes.to_numpy().astype(bytes) if is_category(column) else column.to_numpy("f4")
            for name, column in X.items()
        }

    def fit(self, data: tuple[Any, ...], trees: int) -> None:
        n_classes, max_features, threads, seed = self.settings
        self.model = self.library.RandomForestLearner(
            label="target",
            task=self.library.Task.CLASSIFICATION if n_classes else self.library.Task.REGRESSION,
            num_trees=trees,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=max_features,
            winner_take_all=False,
            compute_oob_performances=False,
            num_threads=threads,
            random_seed=seed,
        ).train(*data)

    def predict(self, X: Any) -> np.ndarray:
        result = self.model.predict(X, num_threads=1 if isinstance(X, dict) else self.settings.threads)
        return np.column_stack([1 - result, result]) if self.settings.n_classes == 2 else result

    def class_numbers(self, levels: Any) -> np.ndarray:
        return np.array(self.model.label_classes(), int)

    def saved_bytes(self) -> int:
        return len(self.model.serialize())


class Ours(ScikitLearn):
    """gpuforest on the CPU. It takes the DataFrame as read, so its encoding is timed."""

    module, device = "gpuforest", "cpu"

    def training_input(self, X: Any, y: Any) -> tuple[Any, ...]:
        return X, y

    def test_input(self, X: Any) -> Any:
        return X

    def row_input(self, X: Any) -> Any:
        return X.to_numpy()

    def options(self) -> dict[str, Any]:
        return super().options() | {"device": self.device}

    def class_numbers(self, levels: Any) -> np.ndarray:
        return levels.get_indexer(self.model.classes_)

    def saved_bytes(self) -> int:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(path := Path(folder, "model"))
            return path.stat().st_size


class OursOnCuda(Ours):
    device = "cuda"

    @classmethod
    def is_available(cls) -> bool:
        return count_gpus() > 0 and find_spec("cupy") is not None


LIBRARIES: dict[str, type[ScikitLearn]] = {
    "gpuforest": Ours,
    "sklearn": ScikitLearn,
    "sklearn-native": NativeCategories,
    "intelex": Intelex,
    "ydf": Ydf,
    "gpuforest-cuda": OursOnCuda,
    "cuml": Cuml,
}

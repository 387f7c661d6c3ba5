"""Everything public has a complete docstring whose example runs, and the reference page follows them."""

import doctest
import inspect

import pytest

from docs.make_reference import ESTIMATORS, PAGE, public_methods, public_objects, render
from gpuforest import RandomForestClassifier
from gpuforest._core.docstrings import section_entries
from gpuforest.cli import main

PUBLIC = {cls.__name__: cls for cls in ESTIMATORS} | public_objects()
METHODS = {method.__qualname__: method for cls in ESTIMATORS for method in public_methods(cls).values()}
# Users get these from a function or an attribute, and never call them.
RESULTS = ("model.", "OobCurve", "PermutationImportance", "Error", "DoesNotFit")
# These examples compile kinds of job that no quick test needs.
SLOW = ["ModelForest", "ModelTree", "gpuforest.Criterion"]


@pytest.mark.parametrize("name", [name for name in PUBLIC | METHODS if not any(map(name.count, RESULTS))])
def test_each_parameter_is_described(name):
    item = (PUBLIC | METHODS)[name]
    described = {key.lstrip("*") for key, (_, text) in section_entries(item.__doc__).items() if text}
    assert described == inspect.signature(item).parameters.keys() - {"self"}


@pytest.mark.filterwarnings("ignore:No tree left out", "ignore:FigureCanvasAgg")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in PUBLIC]
)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    assert example.examples
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


def test_each_fitted_attribute_is_described():
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    fitted = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    fitted |= {"feature_names_in_", "pruning_curve_"}  # which other fits have
    assert fitted == section_entries(model.__doc__, "Attributes").keys()


def test_the_reference_page_is_current():
    assert PAGE.read_text() == render(), "Run: python docs/make_reference.py"


def test_train_help_has_each_parameters_description_and_choices(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10000")
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    shown, entries = capsys.readouterr().out, section_entries(RandomForestClassifier.__doc__)
    for name in entries.keys() - {"categorical_features", "verbose", "warm_start"}:
        assert " ".join(entries[name][1].replace("`", "").split()) in shown
    assert all(choice in shown for choice in ('"log2"', '"absolute_error"', '"hard"', "survival"))

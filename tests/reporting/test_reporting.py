"""Rules, descriptions and their commands."""

import datetime
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score

import gpuforest
from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_text
from gpuforest.cli import main
from gpuforest.inspection import oob_curve, oob_permutation_importance
from gpuforest.reporting import sections
from tests.support.tables_to_show import HOSTILE, chain, hostile_table, mixed_table

SETTINGS = {"random_state": 0, "device": "cpu"}
RULE = re.compile(r"((?:\|   )*)\|-- (\w+) (.*?)(, or missing)?(?: -> (.*) \(([\d,]+) \w+, leaf (\d+)\))?")


def holds(column, test):
    """A condition, as a reader would take it."""
    operator, text = re.fullmatch(r"(is not|is|not in|in|[<>]=?) \{?(.*?)\}?", test).groups()
    if text == "missing":
        return column.isna() == (operator == "is")
    if operator[0] not in "<>":
        return column.notna() & (column.isin(text.split(", ")) != ("not" in operator))
    value = pd.Timestamp(text) if column.dtype.kind == "M" else float(text)
    return {"<": column.lt, "<=": column.le, ">": column.gt, ">=": column.ge}[operator](value)


def follow(text, X):
    """The leaf that the printed rules give each row."""
    leaves, reached = np.full(len(X), -1), [np.ones(len(X), bool)]
    for line in text.splitlines()[1:]:
        indent, name, test, or_missing, *_, leaf = RULE.fullmatch(line).groups()
        del reached[len(indent) // 4 + 1 :]
        reached.append(reached[-1] & (holds(X[name], test) | (X[name].isna() & bool(or_missing))).to_numpy())
        if leaf:
            assert (leaves[reached[-1]] == -1).all()
            leaves[reached[-1]] = int(leaf)
    return leaves


@pytest.fixture(scope="module")
def forest():
    X, y = mixed_table(400)
    return RandomForestClassifier(30, oob_score=True, **SETTINGS).fit(X, (y > y.median()).rename("high"))


def test_the_rules_route_rows_as_the_model_does(forest):
    X = mixed_table(3000, seed=1)[0]
    X["size"] = (np.arange(len(X)) % 120 * 0.05 - 3).round(2)  # on the thresholds
    X.loc[::7, ["colour", "shop"]] = "unseen"
    X.loc[::11, "size"] = np.nan
    for tree in (0, 29):
        text = export_text(forest, tree, max_depth=None, max_levels=None)
        np.testing.assert_array_equal(follow(text, X), forest.apply(X)[:, tree])


def test_a_small_tree_in_full():
    X = pd.DataFrame({"size": [1, 1, 2, 2, 2, 2, 2, 2.0], "colour": [*"aaaabbb", None]})
    model = DecisionTreeClassifier(**SETTINGS).fit(X, ["x", "x", "y", "y", "z", "z", "z", "y"])
    assert export_text(model, max_depth=1).splitlines() == [
        "all -> y: 37.5%, z: 37.5%, x: 25.0% (8 rows, node 0)",
        "|-- colour is b -> z: 100% (3 rows, leaf 1)",
        "|-- colour is not b, or missing -> y: 60.0%, x: 40.0% (5 rows, node 2, 2 leaves below)",
    ]
    assert export_text(model, node=2, feature_names=["s", "c"]).splitlines()[1:] == [
        "|-- s <= 1.5 -> x: 100% (2 rows, leaf 3)",
        "|-- s > 1.5, or missing -> y: 100% (3 rows, leaf 4)",
    ]


NOON = datetime.datetime(2024, 3, 1, 12)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([1.6, 1.7], "< 1.65"),  # float32 has 1.64999998
        ([123456789, 123456790], "<= 123456789.5"),
        ([2**62, 2**62 + 1], "<= 4611686018427387904.5"),
        ([-1e-300, -3e-300], "<= -2e-300"),
        ([-np.inf, 0.0], "<= -inf"),
        ([1.0, None], "is not missing"),
        ([NOON, NOON.replace(second=2)], "<= 2024-03-01 12:00:01"),
        ([datetime.date(1969, 12, 29), datetime.date(1969, 12, 31)], "<= 1969-12-30"),
        (
            pa.array([1709294400 * 10**9 + n for n in (0, 4)], pa.timestamp("ns", "UTC")),
            "< 2024-03-01 12:00:00.000000002 UTC",
        ),
        ([datetime.timedelta(days=-3), datetime.timedelta(seconds=-1)], "<= -1 day 12:00:00.5"),
        (pa.array([NOON.date(), datetime.date(2025, 1, 1)]).dictionary_encode(), "is 202[45]-0[13]-01"),
        (["missing", "a, b"], "is '(missing|a, b)'"),
        (["", " "], "is ' ?'"),
    ],
)
def test_values_read_as_users_know_them(values, rule):
    X = pa.table({"v": values, "constant": ["c", "c"]})
    line = export_text(DecisionTreeClassifier(**SETTINGS).fit(X, [0, 1])).splitlines()[1]
    assert re.match(rf"\|-- v {rule}(, or missing)? -> ", line), line


def test_a_description_puts_a_threshold_between_days_at_noon():
    X = pa.table({"v": [datetime.date(2024, 7, 6), datetime.date(2024, 7, 7)], "constant": ["c", "c"]})
    model = DecisionTreeClassifier(**SETTINGS).fit(X, [0, 1])
    assert "v <= 2024-07-06 12:00:00" in str(model.describe())
    assert "v <= 2024-07-06 12:01:04" in export_text(model)


def test_a_deep_tree_and_thousands_of_levels():
    model, _ = chain(1500)
    assert export_text(model, max_depth=None).endswith(
        "|-- x > 1499.5, or missing -> 0: 100% (1 row, leaf 3000)"
    )
    assert export_text(model).endswith("(1,491 rows, node 20, 1,491 leaves below)")

    X = pd.DataFrame({"level": [f"l{code:04}" for code in range(5000)] * 2})
    model = DecisionTreeClassifier(level_penalty=0, **SETTINGS).fit(X, np.arange(len(X)) % 2)
    assert re.search(r"in \{(l\d{4}, ){10}\.\.\. 2,490 more\}", export_text(model))
    np.testing.assert_array_equal(follow(export_text(model, max_levels=None), X), model.apply(X))
    assert "5,000 levels: l0000, l0001, l0002, l0003, ..." in str(model.describe())


X_OF_LEAVES = pd.DataFrame(
    {"x": np.tile(np.arange(40.0), 2), "z": np.arange(80) % 5, "group": np.repeat(["a", "b"], 40)}
)
IS_B = (X_OF_LEAVES["group"] == "b").to_numpy()


def two_leaves(model, y, **vectors):
    model.set_params(max_depth=1, **SETTINGS).fit(X_OF_LEAVES, y, **vectors)
    assert "|-- group is " in str(model.describe())
    return sorted(re.findall(r"group .* -> (.*) \(40 rows", export_text(model, digits=3)))


def test_leaves_of_values_rates_and_lines():
    assert two_leaves(DecisionTreeRegressor(), 1234567.25 * IS_B) == ["y = 0", "y = 1234567.2"]
    outputs = np.column_stack([IS_B, 2.0 - IS_B, 3 * IS_B])
    assert two_leaves(DecisionTreeRegressor(), outputs) == ["0, 2, 0", "1, 1, 3"]
    assert (
        two_leaves(DecisionTreeRegressor(), pd.DataFrame(outputs, columns=[*"pqr"]))[1]
        == "p = 1, q = 1, r = 3"
    )
    rates = two_leaves(DecisionTreeRegressor(criterion="poisson"), 1 + 4 * IS_B, exposure=np.full(80, 2.0))
    assert rates == ["rate = 0.5", "rate = 2.5"]
    x, z = X_OF_LEAVES["x"], X_OF_LEAVES["z"]
    y = pd.Series(np.where(IS_B, 5 - 2 * x + z, 1 + 3 * x - 4 * z), name="cost")
    lines = two_leaves(gpuforest.ModelTree("linear", ["x", "z"], leaf_penalty=0), y)
    assert lines == ["cost = 1 + 3 * x - 4 * z", "cost = 5 - 2 * x + 1 * z"]


@pytest.mark.slow
def test_leaves_of_odds_and_risks():
    x = X_OF_LEAVES["x"]
    logistic, survival = (
        gpuforest.ModelTree(kind, ["x", "z"], split_features=["group"]) for kind in ("logistic", "survival")
    )
    assert two_leaves(logistic, np.where((x > 20) == IS_B, "yes", "no"))[0].startswith("log odds of yes = -")
    assert two_leaves(survival, np.column_stack([1 + x % 7 + 5 * IS_B, np.ones(80)]))[0].startswith(
        "log risk = "
    )


def test_the_description_has_the_model_s_numbers(forest):
    text, stats = str(forest.describe()), forest.fast_stats_
    for name, importance in zip(forest.feature_names_in_, forest.feature_importances_, strict=True):
        n_splits = sum(
            (forest.feature_names_in_[t.tree_.feature[t.tree_.feature >= 0]] == name).sum()
            for t in forest.estimators_
        )
        shown = re.search(rf"^  {name} +([\d.]+)%[ #]+([\d,]+) ", text, re.MULTILINE)
        assert (float(shown[1]), shown[2]) == (round(100 * importance, 1), f"{n_splits:,}")
    for sizes in (
        [t.get_depth() for t in forest.estimators_],
        [t.get_n_leaves() for t in forest.estimators_],
    ):
        assert f"median {sorted(sizes)[14]}, from {min(sizes)} to {max(sizes)}\n" in text
    assert re.search(rf"Skipped by FAST .* {stats['skipped']:,}\n", text)
    for fact in (
        f"{forest.oob_score_:.4f} (accuracy)",
        "400 of 400",
        forest.fingerprint(),
        "n_estimators=30",
        "dates",
    ):
        assert fact in text
    assert "the first 1 of 4 columns" in str(forest.describe(max_columns=1))


def test_a_huge_forest_is_described_from_its_first_trees(forest, monkeypatch):
    monkeypatch.setattr(sections, "MAX_NODES_READ", forest.forest_.node_starts[3])
    text = str(forest.describe())
    assert text.count("the first 3 of the 30 trees") == 2
    assert f"30 trees, {len(forest.forest_.nodes):,} nodes" in text


def test_a_custom_score_keeps_its_name(tmp_path):
    X, y = mixed_table(100)
    RandomForestClassifier(30, oob_score=f1_score, **SETTINGS).fit(X, y > y.median()).save(tmp_path / "model")
    assert "(f1_score)" in str(gpuforest.load(tmp_path / "model").describe())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text():
    X, y = hostile_table()
    model = RandomForestClassifier(30, oob_score=True, **SETTINGS).fit(X, y)
    description = model.describe(
        importance=oob_permutation_importance(model, X, y), curve=oob_curve(model, X, y)
    )
    for html in (description.to_html(), description._repr_html_()):
        page = Page(html)
        assert {"table", "svg", "pre"} <= page.tags
        assert not page.tags & {"script", "img", "link", "b"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert all(name in page.text for name in HOSTILE if name.isprintable())
        assert "mathjax_ignore" in html
    for text in (str(description), export_text(model), page.text):
        assert text.replace("\n", "").isprintable()
        assert r"\x1b[2J" in text


def test_bad_arguments(forest):
    with pytest.raises(NotFittedError):
        RandomForestClassifier().describe()
    for name, value in {
        "tree": 30,
        "node": -1,
        "max_depth": 1.5,
        "max_levels": 0,
        "digits": 18,
        "feature_names": ["a"],
    }.items():
        with pytest.raises(ValueError, match=f"^{name} must"):
            export_text(forest, **{name: value})
    X, y = hostile_table()
    other = RandomForestClassifier(5, **SETTINGS).fit(X, y)
    with pytest.raises(ValueError, match="other columns"):
        forest.describe(importance=oob_permutation_importance(other, X, y))


def test_commands(forest, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    forest.save("model.arrow")
    description = gpuforest.load("model.arrow").describe()
    assert main(["describe", "model.arrow"]) == 0
    assert capsys.readouterr().out == f"{description}\n"
    assert main(["rules", "model.arrow", "--tree", "2", "--max-depth", "3"]) == 0
    assert capsys.readouterr().out == export_text(forest, 2, max_depth=3) + "\n"
    for name, content in {"page.html": description.to_html(), "page.txt": f"{description}\n"}.items():
        assert main(["describe", "model.arrow", "--out", name]) == 0
        assert (tmp_path / name).read_text(encoding="utf-8") == content
    assert main(["describe", "model.arrow", "--out", "model.arrow"]) == 2
    assert gpuforest.load("model.arrow").fingerprint() == forest.fingerprint()

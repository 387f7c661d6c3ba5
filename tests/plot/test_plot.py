import io
import itertools
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.patches import FancyBboxPatch

from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, ModelTree, RandomForestClassifier
from gpuforest.cli import main
from gpuforest.inspection import oob_curve, oob_permutation_importance
from gpuforest.plot import plot_importances, plot_oob_curve, plot_pruning_path, plot_tree
from tests.support.tables_to_show import HOSTILE, chain, hostile_table, mixed_table

SETTINGS = {"random_state": 0, "device": "cpu"}


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def hostile():
    X, y = hostile_table()
    return RandomForestClassifier(10, **SETTINGS).fit(X, y), X, y


def cards_of(ax):
    return [patch.get_window_extent() for patch in ax.patches if isinstance(patch, FancyBboxPatch)]


def drawn_text(ax):
    """What a reader sees: mathematics would come out as separate glyphs."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.BytesIO(), format="svg")
    return [text.text or "" for text in ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")]


@pytest.mark.parametrize("kind", ["classes", "values", "outputs", "models"])
def test_cards_hold_their_text_and_do_not_overlap(kind):
    X, y = mixed_table(400)
    model, y = {
        "classes": (DecisionTreeClassifier(), y > y.median()),
        "values": (DecisionTreeRegressor(), y),
        "outputs": (DecisionTreeRegressor(), np.column_stack([y, y**2, -y])),
        "models": (ModelTree("linear", ["size", "day"]), y),
    }[kind]
    model.set_params(max_depth=3, **SETTINGS).fit(X, y)
    ax = plot_tree(model, ax=pyplot.subplots(figsize=(9, 7), dpi=200)[1] if kind == "values" else None)
    cards = cards_of(ax)
    assert len(cards) == model.tree_.node_count
    assert not any(one.overlaps(other) for one, other in itertools.combinations(cards, 2))
    for text in ax.texts[:-2] if kind == "classes" else ax.texts:  # the last two are the legend
        assert any(card.count_contains(text.get_window_extent().corners()) == 4 for card in cards)
    assert all(ax.figure.bbox.count_contains(card.corners()) == 4 for card in cards)


def test_large_trees_are_cut_or_refused_and_a_lone_leaf_is_drawn():
    deep, X = chain(1500)
    assert any("1,494 leaves below" in text.get_text() for text in plot_tree(deep).texts)
    with pytest.raises(ValueError, match="too much for one picture"):
        plot_tree(deep, max_depth=100)
    assert len(cards_of(plot_tree(DecisionTreeRegressor(**SETTINGS).fit(X, np.ones(len(X)))))) == 1


def test_users_text_stays_text(hostile):
    model, X, y = hostile
    assert set(HOSTILE[:3]) <= set(drawn_text(plot_tree(model, max_depth=1)))
    assert {*HOSTILE[:4], repr(HOSTILE[4])} <= set(drawn_text(plot_importances(model)))
    assert "$x$" in drawn_text(plot_oob_curve(oob_curve(model, X, y), label="$x$"))


def test_bars_and_lines_show_the_results(hostile):
    model, X, y = hostile
    permutation = oob_permutation_importance(model, X, y)
    for source, values in ((model, model.feature_importances_), (permutation, permutation.mean)):
        ax = plot_importances(source, max_columns=3, feature_names=list("abcde"))
        shown = [
            (label.get_text(), bar.get_width())
            for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
        ]
        assert shown == sorted(zip("abcde", values, strict=True), key=lambda pair: -pair[1])[:3]
    curve = oob_curve(model, X, y)
    np.testing.assert_array_equal(plot_oob_curve(curve).lines[0].get_xydata().T, [curve.n_trees, curve.error])
    with pytest.raises(TypeError, match="oob_curve"):
        plot_oob_curve(model)


def test_pruning_paths():
    X, y = mixed_table(200)
    model = DecisionTreeRegressor(**SETTINGS | {"min_samples_leaf": 3}).fit(X, y)
    path = model.cost_complexity_pruning_path(X, y)
    for source in (path, model):
        np.testing.assert_allclose(
            plot_pruning_path(source).lines[0].get_xydata().T, [path.ccp_alphas, path.impurities]
        )
    model.set_params(ccp_alpha="cv").fit(X, y)
    losses, chosen = plot_pruning_path(model).lines
    np.testing.assert_array_equal(losses.get_ydata(), model.pruning_curve_.losses)
    assert chosen.get_xdata() == [model.get_n_leaves()]


def test_command(hostile, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hostile[0].save("model.arrow")
    for picture, name, start in [
        (["tree", "--max-depth", "1"], "a.png", b"\x89PNG"),
        (["importances"], "b.svg", b"<?xml"),
        (["pruning-path"], "c.pdf", b"%PDF"),
    ]:
        assert main(["plot", picture[0], "model.arrow", *picture[1:], "--out", name]) == 0
        assert (tmp_path / name).read_bytes().startswith(start)
    assert main(["plot", "importances", "model.arrow", "--tree", "1", "--out", "d.png"]) == 2
    assert main(["plot", "tree", "model.arrow", "--out", "d.doc"]) == 2
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["plot", "tree", "model.arrow", "--out", "d.png"]) == 2
    assert "pip install '.[plot]'" in capsys.readouterr().err

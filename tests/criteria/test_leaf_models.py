import math

import numpy as np
import pytest

from gpuforest._core.leaf_models import LEAF_MODELS
from gpuforest._core.types import LeafSpec
from gpuforest_kernels.shared.voting import LINKS


@pytest.mark.parametrize(
    ("link", "name", "inverse"),
    [
        (None, "constant", float),
        ("identity", "linear", float),
        ("logistic", "logistic", lambda value: 1 / (1 + math.exp(-value))),
        ("exp", "survival", math.exp),
    ],
)
def test_a_stored_link_names_its_leaf_model(link, name, inverse):
    model, values = LeafSpec(link=link).model, [-30.0, -1.0, 0.0, 2.5]
    assert (model.name, model.link, model.is_survival) == (name, link, name == "survival")
    np.testing.assert_allclose(model.inverse_link(np.array(values)), list(map(inverse, values)), rtol=1e-14)


def test_the_kernels_know_every_link():
    assert {model.link for model in LEAF_MODELS.values()} == set(LINKS)

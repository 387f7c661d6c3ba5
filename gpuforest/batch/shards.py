"""Which trees a shard grows, and what it needs of a fit."""

import os
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from gpuforest._core.ranges import even_slice
from gpuforest.io.urls import Location

PLACEHOLDER = "{shard}"


class Shard(NamedTuple):
    """Share `number` of `of` shares of a forest's trees."""

    number: int  # from 0
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def is_possible(self) -> bool:
        return all(isinstance(value, Integral) for value in self) and 0 <= self.number < self.of

    def trees(self, n_trees: int) -> range:
        return range(n_trees)[even_slice(n_trees, self.of, self.number)]


def numbered(path: Location, number: int) -> str:
    """Return the path with the shard's number in place of the placeholder."""
    return os.fspath(path).replace(PLACEHOLDER, str(number))


def check_shard(shard: Shard, parameters: Mapping[str, Any]) -> None:
    """Raise a ValueError unless merging such shards gives the single job's model. Defaults may be absent."""
    if not shard.is_possible():
        raise ValueError(f"There is no shard {shard}: N shards are numbered from 0 to N - 1.")
    if not isinstance(parameters.get("random_state"), Integral):
        raise ValueError(
            "Shards need the same integer random_state (--random-state), or they share no forest."
        )
    if isinstance(alpha := parameters.get("ccp_alpha"), str):
        raise ValueError(
            f"ccp_alpha={alpha!r} needs all the trees and the table together, which shards never have. "
            "Give a number, such as the ccp_alpha_ of a smaller fit."
        )
    if callable(parameters.get("oob_score")):
        raise ValueError(
            "A shard cannot keep a function as oob_score. Use oob_score=True, and apply the function to the "
            "merged model's out-of-bag predictions."
        )

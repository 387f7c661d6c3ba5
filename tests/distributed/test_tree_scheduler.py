"""Dealing trees to growers that stall, vanish and fail. Here a part is just the range of its trees."""

import threading
from typing import NamedTuple

import pytest

from gpuforest._core.cancellation import check_cancelled
from gpuforest.distributed.tree_scheduler import TreeScheduler, WorkerLost

PATIENCE = 60


class Trees(NamedTuple):
    numbers: range

    @property
    def n_trees(self):
        return len(self.numbers)


class Grower:
    """Takes three trees at a time, and calls `before` ahead of each."""

    def __init__(self, before=lambda tree: None):
        self.before, self.grown, self.interrupted = before, [], threading.Event()

    def batch_size(self, n_waiting):
        return 3

    def grow(self, trees):
        for tree in trees:
            self.before(tree)
            self.grown.append(tree)
            yield Trees(range(tree, tree + 1)), None

    def interrupt(self):
        self.interrupted.set()


def deal(trees, first, second, second_may_start):
    for part, _ in TreeScheduler(trees).parts(
        lambda: [first, second] if second_may_start.is_set() else [first]
    ):
        yield from part.numbers


def test_a_free_grower_takes_what_a_stalled_one_has_not_and_the_order_holds():
    started, rest_is_grown = threading.Event(), threading.Event()
    slow = Grower(lambda tree: (started.set(), rest_is_grown.wait(PATIENCE)))
    quick = Grower(lambda tree: tree == 19 and rest_is_grown.set())
    assert list(deal(range(5, 20), slow, quick, started)) == list(range(5, 20))
    assert (slow.grown, quick.grown) == ([5, 6, 7], list(range(8, 20)))


def test_what_a_lost_grower_left_is_grown_once_by_another():
    is_lost = threading.Event()

    def vanish(tree):
        if tree == 4:
            is_lost.set()
            raise WorkerLost

    lost, other = Grower(vanish), Grower()
    assert list(deal(range(10), lost, other, is_lost)) == list(range(10))
    assert (lost.grown, sorted(other.grown)) == ([0, 1, 2, 3], [4, 5, 6, 7, 8, 9])


def test_a_failure_comes_after_the_trees_before_it_and_stops_every_thread():
    def fail(tree):
        if tree == 4:
            raise MemoryError("full")

    grower, received = Grower(fail), []
    with pytest.raises(MemoryError, match="full"):
        received.extend(deal(range(10), grower, None, threading.Event()))
    assert received == [0, 1, 2, 3]
    assert grower.interrupted.is_set()
    assert "gpuforest grower" not in [thread.name for thread in threading.enumerate()]


def test_closing_stops_a_grower_within_its_batch():
    grower = Grower(lambda tree: tree and grower.interrupted.wait(PATIENCE))
    trees = deal(range(10), grower, None, threading.Event())
    assert next(trees) == 0
    trees.close()
    assert grower.grown in ([0], [0, 1])


def test_closing_stops_a_grower_within_a_tree():
    started, outcome = threading.Event(), []

    def work_on(tree):
        if tree:
            started.set()
            grower.interrupted.wait(PATIENCE)
            check_cancelled()
            outcome.append("went on")

    grower = Grower(work_on)
    trees = deal(range(10), grower, None, threading.Event())
    assert next(trees) == 0
    assert started.wait(PATIENCE)
    check_cancelled()  # other threads go on
    trees.close()
    assert not outcome

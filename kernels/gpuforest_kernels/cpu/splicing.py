"""Joins parts of a tree that were grown separately."""

import numpy as np

from ..layout import LEAF, LINK, NODE_WORDS, PAYLOAD, TEST
from ..shared.primitives import pointers, ptr_add
from ..shared.routing import record_length
from .intrinsics import copy_items, cpu_kernel


@cpu_kernel
def append_nodes(
    nodes: np.ndarray,
    records: np.ndarray,
    link_offset: int,
    out: np.ndarray,
    out_records: np.ndarray,
    n_written: int,
) -> int:
    """Copy `nodes` to `out`, adding `link_offset` to their child links. Return the new `n_written`.

    Their records go to `out_records` from word `n_written` on. One call writes just those parts of the two
    arrays.
    """
    source, target = pointers(records), pointers(out_records)
    for node in range(len(nodes)):
        words, copy = ptr_add(pointers(nodes), node * NODE_WORDS), ptr_add(pointers(out), node * NODE_WORDS)
        length = record_length(words, source)
        copy[LINK], copy[TEST] = words[LINK] + link_offset * (words[LINK] < LEAF), words[TEST]
        copy[PAYLOAD] = n_written if length else words[PAYLOAD]
        if length:
            copy_items(ptr_add(source, words[PAYLOAD]), ptr_add(target, n_written), length)
        n_written += length
    return n_written

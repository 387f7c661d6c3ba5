"""Separates the splits of grown trees from their summaries (see `shared.summaries`)."""

import numpy as np

from ..layout import LEAF, LINK, PAYLOAD, TEST
from .intrinsics import cpu_kernel


@cpu_kernel
def unwrap_splits(
    nodes: np.ndarray,
    node_starts: np.ndarray,
    wrapped: np.ndarray,
    wrapped_starts: np.ndarray,
    records: np.ndarray,
    record_starts: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """Unwrap every split's record, in one thread.

    Updates `nodes`, and writes `records`, `record_starts` and `summaries`. The last has a row for each split,
    which holds the bits of its float64 summary.
    """
    length, end = summaries.shape[1], 0
    for tree in range(len(node_starts) - 1):
        first_split = (node_starts[tree] - tree) // 2
        for node in range(node_starts[tree], node_starts[tree + 1]):
            source, n_words = wrapped_starts[tree] + nodes[node, PAYLOAD], length
            if nodes[node, LINK] < LEAF:
                for word in range(length):
                    summaries[first_split + nodes[node, LINK] // 2, word] = wrapped[source + 1 + word]
                n_words, source = wrapped[source] - length - 2, source + length + 3
                nodes[node, TEST], nodes[node, PAYLOAD] = wrapped[source - 2], wrapped[source - 1]
            if n_words:
                nodes[node, PAYLOAD] = end - record_starts[tree]
            for word in range(n_words):
                records[end + word] = wrapped[source + word]
            end += n_words
        record_starts[tree + 1] = end

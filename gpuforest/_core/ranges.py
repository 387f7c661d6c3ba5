"""Divides work evenly."""


def even_slices(n_items: int, n_parts: int) -> list[slice]:
    """Split `n_items` into `n_parts` consecutive slices whose lengths differ by at most 1.

    There are fewer slices if some would be empty, but always one. Saved shards rely on these boundaries.
    """
    n_parts = max(min(n_parts, n_items), 1)
    return [slice(n_items * part // n_parts, n_items * (part + 1) // n_parts) for part in range(n_parts)]

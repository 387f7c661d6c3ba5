"""Divides work evenly."""


def even_slice(n_items: int, n_parts: int, part: int) -> slice:
    """Return one of `n_parts` consecutive slices of `n_items`. Saved shards rely on these boundaries."""
    return slice(n_items * part // n_parts, n_items * (part + 1) // n_parts)


def even_slices(n_items: int, n_parts: int) -> list[slice]:
    """Split `n_items` into `n_parts` even slices, or into fewer if some would be empty, but at least one."""
    n_parts = max(min(n_parts, n_items), 1)
    return [even_slice(n_items, n_parts, part) for part in range(n_parts)]

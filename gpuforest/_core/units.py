"""Formats amounts of memory."""


def format_bytes(n_bytes: float) -> str:
    """Return a size with three significant digits and a decimal unit, such as "1.25 GB"."""
    for unit in ("kB", "MB", "GB"):
        if (n_bytes := n_bytes / 1000) < 999.5:
            return f"{n_bytes:.3g} {unit}"
    return f"{n_bytes / 1000:.3g} TB"

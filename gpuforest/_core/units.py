"""Amounts of memory as text."""


def format_bytes(n_bytes: float) -> str:
    for unit in ("kB", "MB", "GB"):
        if (n_bytes := n_bytes / 1000) < 999.5:
            return f"{n_bytes:.3g} {unit}"
    return f"{n_bytes / 1000:.3g} TB"

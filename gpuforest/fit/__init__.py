"""The driver of a fit: read, bin, plan, grow and post-process."""

"""Criteria that score a split by passing over the node's rows, and the CPU thread that runs them."""

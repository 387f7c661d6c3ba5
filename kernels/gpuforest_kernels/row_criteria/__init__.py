"""Criteria whose scores need passes over rows, and the CPU team that makes those passes."""

"""Loops for one CPU thread."""

"""Fitted trees: their flat arrays, and how to decode, view and validate them."""

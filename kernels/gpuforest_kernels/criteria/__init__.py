"""Criteria that score a group from its sums, on either device. `shared.criteria` defines the interface."""

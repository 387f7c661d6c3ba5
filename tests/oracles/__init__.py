"""Brute force in plain NumPy, from the documented rules. Nothing here imports the engine."""

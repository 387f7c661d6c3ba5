"""Rules that compile for both devices, so that both grow the same forest."""

"""Types and small utilities that every layer uses."""

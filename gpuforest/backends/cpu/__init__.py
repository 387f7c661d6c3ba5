"""The CPU backend, and the compiled work that always runs on the host."""

"""The CPU backend, and the launches of kernels that run on the host whichever device is selected."""

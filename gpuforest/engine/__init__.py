"""Training and prediction on one device: the binned table, its memory plan, the bootstrap and growing."""

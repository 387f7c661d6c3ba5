"""Post-processing of grown trees: pruning, and storing the training rows that quantile prediction needs."""

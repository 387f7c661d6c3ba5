"""What is done to grown trees: pruning, and indexing samples for quantiles."""

"""The criteria beyond Gini, entropy and squared error. `shared.criteria` describes what one is."""

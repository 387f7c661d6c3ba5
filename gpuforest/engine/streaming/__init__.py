"""Out-of-core training: grows trees on a binned table that does not fit in the device's memory.

The upper nodes of a batch of trees are split depth by depth, with two passes over the table for each depth:
one for node statistics, then one for histograms (`passes`). Once a node is small enough, one more pass spills
its rows to host memory or a scratch file (`store`), and the device grows its subtree as it would a whole tree
(`subtrees`). `grower` drives these steps, and `budget` sizes them. Every split is chosen by the same compiled
rules as in memory, so the trees are identical.
"""

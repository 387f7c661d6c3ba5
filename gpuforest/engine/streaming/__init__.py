"""Grows trees on a table that their device cannot hold.

The top levels of a batch of trees are split by passes over the table, two to a level (`upper_nodes`, `passes`). Once
a node is small enough, one more pass sets its rows aside, and the device grows its subtree as it would a
whole tree (`subtrees`). Every decision is a shared rule of a node's rows, so the trees are the usual ones.
"""

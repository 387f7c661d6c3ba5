"""The CUDA kernels. Decisions that shape a tree are in `shared`; the loops over rows are here.

    intrinsics, looping        warp and block primitives, and loops over a grid
    binning, bootstrap         bin a table, and draw each tree's rows
    upper_tree                 the table of upper nodes, and the assembly of finished trees
    large_state, large_nodes   split large nodes breadth first, with many warps to a node
    subtrees                   grow each small node's subtree depth first, with one warp
    gathering, scoring         one warp's passes over rows and histograms, used by both of those
    streaming                  passes over row chunks, for out-of-core training
    predicting, shap, permutation_importance

A warp is 32 threads, its lanes, that run in step. A block has 4 warps unless a kernel says otherwise. What a
thread, warp or block "owns" it takes one at a time, striding over the grid, so any number of blocks will do.
Unless a kernel says what a block owns, a block is only a bundle of independent warps.
"""

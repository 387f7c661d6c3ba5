"""Device functions that compile for both the CPU and CUDA, so that both grow the same forest.

The terms used here, and the module that defines each:

    bin             a cell's value, quantized to 16 bits; 0 is missing                   binning
    entry           one distinct in-bag row of a tree, with its label and draws          params
    group           a set of rows, given by its statistics: a sum for each slot          criteria
    moment          a statistic of a regression target, summed in fixed point            fixed_point
    bucket, cut     one slot of a numeric feature's histogram; a threshold after one     cuts
    level           one value of a categorical feature; its bin is its code              subsets
    ψ, FAST         a bound on a categorical feature's score; the search that uses it    fast
    candidate       a feature's index among those that a node tries                      growing
    thread group    what grows a node: one CPU thread, or one warp                       workspace

Two conventions let each kind of job compile only the code that it needs. A tuple's length is part of its
type, so a test of `len(field)` costs nothing at run time. And a function whose first argument comes from
`optional(field)` begins with `if argument is None: return`, which makes Numba drop the rest of it.
"""

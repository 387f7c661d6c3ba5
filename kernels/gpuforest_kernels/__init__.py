"""All the compiled code of gpuforest, written in Python and compiled by Numba.

    layout          how a fitted tree is stored
    shared/         device functions that decide every result, compiled for both the CPU and CUDA
    criteria/       further split criteria that work from histograms, for both devices
    row_criteria/   split criteria that read a node's rows, for the CPU alone
    cpu/, cuda/     the kernels that Python launches: each device's loops around `shared`
    _numba/         every use of a private interface of Numba

To learn how a tree grows, read `shared`, then `shared.growing`, then `cpu.growing`.
"""

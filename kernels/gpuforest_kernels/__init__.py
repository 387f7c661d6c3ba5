"""The compiled code of gpuforest: rules in `shared`, and their loops in `cpu` and `cuda`."""

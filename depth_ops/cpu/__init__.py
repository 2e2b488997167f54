"""Kernels for CPUs, in float32. Numba compiles them, and they run inside `jax.jit` on XLA's threads.

`tiles` is the vector layer, `products` the matrix product under the kernels, and `bridge` joins them to XLA.
Each kernel's file has the JAX function that cuts a call into items, then the task that computes one of them.
"""

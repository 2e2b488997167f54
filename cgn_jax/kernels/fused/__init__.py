"""BatchNorm fused into convolutions, as Triton kernels for NVIDIA GPUs. Importing this needs Triton."""

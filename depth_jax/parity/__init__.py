"""Proof, on the device at hand, that JAX computes what the PyTorch reference does."""

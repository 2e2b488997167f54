"""The networks and losses in ordinary PyTorch: the oracle for parity, and the peer in benchmarks.

They are written from the papers and share no code with the JAX side. Maps are (batch, channels, height, width).
Layers have the same names on both sides, so that weights and activations can be matched up.
"""

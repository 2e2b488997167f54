"""depth-jax beside the same networks in PyTorch. Run: python -m benchmarks"""

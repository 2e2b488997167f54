"""Forms made of XLA's own operations. They serve gradients, exports, accelerators and other precisions."""

"""Help for testing kernels: output capture, PTX without a GPU, and Hypothesis strategies."""

"""Help for testing kernels: output capture, PTX without a GPU, and Hypothesis strategies."""

from cute_utils.testing.capture import capture_output
from cute_utils.testing.ptx import compile_to_ptx, opcodes

__all__ = ["capture_output", "compile_to_ptx", "opcodes"]

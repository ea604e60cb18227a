"""The example GEMM beside cuBLAS, called through PyTorch: `python -m benchmarks.gemm`."""

from functools import partial

import cutlass.cute as cute
import torch
from cuda.bindings.driver import CUstream
from cutlass.cute.runtime import from_dlpack

from benchmarks.timing import microseconds
from examples.hopper_gemm import gemm


def compare(m, n, k):
    """The time of each, on the same normally distributed fp16 operands."""
    a, b, c, expected = (
        torch.randn(shape, dtype=torch.float16, device="cuda")
        for shape in ((m, k), (n, k), (m, n), (m, n))
    )
    stream = CUstream(torch.cuda.current_stream().cuda_stream)
    arguments = (*(from_dlpack(x, assumed_align=16) for x in (a, b, c)), stream)
    launches = {
        "example": partial(cute.compile(gemm, *arguments), *arguments),
        "cuBLAS": partial(torch.mm, a, b.T, out=expected),
    }
    times = microseconds(launches, stream)
    torch.testing.assert_close(c, expected, rtol=2e-3, atol=1e-3 * k**0.5)
    return times["example"], times["cuBLAS"]


def main():
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    print(f"{'M×N×K':>16} {'example':>11} {'TFLOP/s':>8} {'cuBLAS':>11} {'of cuBLAS':>10}")
    for m, n, k in ((4096, 4096, 4096), (4000, 4200, 4104), (8192, 8192, 8192)):
        ours, theirs = compare(m, n, k)
        size, rate = f"{m}×{n}×{k}", 2 * m * n * k / ours / 1e6
        print(f"{size:>16} {ours:8.1f} µs {rate:8.0f} {theirs:8.1f} µs {theirs / ours:10.0%}")


if __name__ == "__main__":
    main()

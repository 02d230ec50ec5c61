import triton
import triton.language as tl

SHIFT = tl.constexpr(1.0)


@triton.jit
def negated(x):
    return -x

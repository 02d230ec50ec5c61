import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK_M": size, "BLOCK_N": 16}) for size in (16, 32)], key=[])
@triton.jit
def matmul(C, A, B, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """For matrices of 32 by 32."""
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    k = tl.arange(0, 32)
    a = tl.load(A + rows * 32 + k[None, :], mask=rows < 32)
    b = tl.load(B + k[:, None] * 32 + columns, mask=columns < 32)
    tl.store(C + rows * 32 + columns, tl.dot(a, b), mask=(rows < 32) & (columns < 32))


def grid(meta):
    return triton.cdiv(32, meta["BLOCK_N"]), triton.cdiv(32, meta["BLOCK_M"])


if __name__ == "__main__":
    matmul[grid](torch.empty(32, 32), torch.rand(32, 32), torch.rand(32, 32))

// C = A B in float16 with float32 sums, on Hopper's tensor cores. A is row-major and B column-major.
// One producer warp fills a ring of STAGES tiles by TMA, and CONSUMERS warpgroups multiply them with wgmma.
// Knobs: BM, BN, BK, STAGES, CONSUMERS, GROUP.
#include <cuda.h>
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int ROW_BYTES = BK * sizeof(half);  // of a tile, and the span of its swizzle
constexpr int A_BYTES = BM * ROW_BYTES, STAGE_BYTES = (BM + BN) * ROW_BYTES;
constexpr int SLABS = BM / CONSUMERS / 64;  // wgmma computes 64 rows at a time

__device__ uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void barrier_init(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

__device__ void barrier_arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ void barrier_expect(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

__device__ void barrier_wait(uint64_t* barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

// What lies outside the matrix arrives as zeros, so ragged edges need no code.
__device__ void load_tile(uint32_t tile, const CUtensorMap* map, int k, int row, uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(tile), "l"(map), "r"(k), "r"(row), "r"(shared_address(barrier)) : "memory");
}

// A swizzled, K-major operand: its address, the distance between groups of eight rows, and the swizzle.
__device__ uint64_t descriptor(uint32_t address) {
  constexpr uint64_t swizzle = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
  return (address & 0x3FFFF) >> 4 | 1 << 16 | uint64_t(8 * ROW_BYTES >> 4) << 32 | swizzle << 62;
}

// wgmma names each of its sums, so every width needs its own list of operands.
#define SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12)
#define SUMS32(i) SUMS16(i), SUMS16(i + 16)
#define LIST32 \
  "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, " \
  "%25, %26, %27, %28, %29, %30, %31, %32, %33"
#define LIST64 LIST32 \
  ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, " \
  "%55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define LIST128 LIST64 \
  ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, " \
  "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, " \
  "%107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, " \
  "%125, %126, %127, %128, %129"
#define WGMMA(shape, list, ...)                                                                        \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 {" list "}, %0, %1, 1, 1, 1, 0, 0;" \
               : "+l"(a), "+l"(b), __VA_ARGS__)

__device__ __forceinline__ void multiply_add(float (&d)[BN / 2], uint64_t a, uint64_t b) {
#if BN == 64
  WGMMA("m64n64k16", LIST32, SUMS32(0));
#elif BN == 128
  WGMMA("m64n128k16", LIST64, SUMS32(0), SUMS32(32));
#else
  WGMMA("m64n256k16", LIST128, SUMS32(0), SUMS32(32), SUMS32(64), SUMS32(96));
#endif
}

// Keeps the compiler from moving a use of the sums to where wgmma may still be writing them.
__device__ __forceinline__ void pin(float (&sums)[SLABS][BN / 2]) {
#pragma unroll
  for (int i = 0; i < SLABS * BN / 2; i++) asm volatile("" : "+f"(sums[i / (BN / 2)][i % (BN / 2)])::"memory");
}

__global__ void __launch_bounds__(128 * CONSUMERS + 32)
hgemm(half* C, const __grid_constant__ CUtensorMap A, const __grid_constant__ CUtensorMap B, int M, int N, int K) {
  extern __shared__ char memory[];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  const uint32_t tiles = (shared_address(memory) + 1023) & ~1023u;  // a swizzle repeats every 1024 bytes
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, steps = (K + BK - 1) / BK;

  // Blocks walk down GROUP rows of tiles before they move right, so that neighbours share their operands in L2.
  const int a_group = GROUP * ((N + BN - 1) / BN), first = blockIdx.x / a_group * GROUP, index = blockIdx.x % a_group;
  const int height = min(GROUP, (M + BM - 1) / BM - first);
  const int top = (first + index % height) * BM, left = index / height * BN;

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; stage++) barrier_init(&full[stage], 1), barrier_init(&empty[stage], 4 * CONSUMERS);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  if (warp == 4 * CONSUMERS) {
    for (int step = 0; lane == 0 && step < steps; step++) {
      const int stage = step % STAGES;
      if (step >= STAGES) barrier_wait(&empty[stage], (step / STAGES - 1) % 2);
      barrier_expect(&full[stage], STAGE_BYTES);
      load_tile(tiles + stage * STAGE_BYTES, &A, step * BK, top, &full[stage]);
      load_tile(tiles + stage * STAGE_BYTES + A_BYTES, &B, step * BK, left, &full[stage]);
    }
    return;
  }

  const int own_rows = warp / 4 * SLABS * 64;
  float sums[SLABS][BN / 2] = {};
  pin(sums);
  for (int step = 0; step < steps; step++) {
    const int stage = step % STAGES;
    const uint32_t a = tiles + stage * STAGE_BYTES + own_rows * ROW_BYTES, b = tiles + stage * STAGE_BYTES + A_BYTES;
    barrier_wait(&full[stage], step / STAGES % 2);
    __syncwarp();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int byte = 0; byte < ROW_BYTES; byte += 16 * sizeof(half))
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++)
        multiply_add(sums[slab], descriptor(a + slab * 64 * ROW_BYTES + byte), descriptor(b + byte));
    // This step stays in flight. Once the one before it is done, that one's stage can be filled again.
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0 && lane == 0) barrier_arrive(&empty[(step - 1) % STAGES]);
  }
  __syncwarp();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);

  // A warp holds 16 rows of each slab, and a thread two neighbouring columns in every eight, of two of those rows.
#pragma unroll
  for (int slab = 0; slab < SLABS; slab++)
#pragma unroll
    for (int i = 0; i < BN / 2; i += 2) {
      const int row = top + own_rows + slab * 64 + warp % 4 * 16 + i / 2 % 2 * 8 + lane / 4;
      const int column = left + i / 4 * 8 + lane % 4 * 2;
      if (row < M && column < N)
        *(half2*)&C[size_t(row) * N + column] = __floats2half2_rn(sums[slab][i], sums[slab][i + 1]);
    }
}

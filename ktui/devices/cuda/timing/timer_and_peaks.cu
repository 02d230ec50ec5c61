// The kernels that ktui itself measures with.

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Holds the stream until the host's count in flags[0] reaches `turn`, and then for `cycles` more.
// If the host takes too long, it sets flags[1], and this hold and those behind it let go.
extern "C" __global__ void hold(volatile int* flags, unsigned long long patience_ns, int turn, int cycles) {
    const unsigned long long start = nanoseconds();
    while (flags[0] < turn && !flags[1]) {
        if (nanoseconds() - start > patience_ns) flags[1] = 1;
    }
    // By the multiprocessor's clock, since the global timer may tick as coarsely as the events do.
    for (const long long released = clock64(); clock64() - released < cycles;) {}
}

// Independent chains of multiply-adds: CHAINS * STEPS of them a thread in each round.
extern "C" __global__ void multiply_add(float* sink, float scale, float shift, int rounds) {
    float chain[CHAINS];
    for (int c = 0; c < CHAINS; c++) chain[c] = threadIdx.x + c;
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int step = 0; step < STEPS * CHAINS; step++) chain[step % CHAINS] = fmaf(chain[step % CHAINS], scale, shift);
    }
    float sum = 0;
    for (int c = 0; c < CHAINS; c++) sum += chain[c];
    if (sum < 0) *sink = sum;  // Never true, but the compiler cannot know.
}

extern "C" __global__ void copy_vectors(float4* __restrict__ to, const float4* __restrict__ from) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    to[i] = from[i];
}

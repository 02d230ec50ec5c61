// For kernels that reduce each row of a matrix. THREADS threads share a row, and a block takes ROWS rows.
#pragma once

template <class Value> struct alignas(sizeof(Value) * VEC) Vector { Value at[VEC]; };

// Combines one value from each thread of a row, and gives the result to all of them.
template <class Combine> __device__ __forceinline__ float across_row(float value, Combine combine) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    if (THREADS == 32) return value;

    __shared__ float of_warp[ROWS][THREADS / 32];
    __syncthreads();  // An earlier call may still be reading it.
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.y][threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[threadIdx.y][0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, of_warp[threadIdx.y][warp]);
    return value;
}

// Calls on_vector for this thread's vectors of a row. Rows whose length is no multiple of VEC are not aligned, and go
// to on_value one value at a time.
template <class OnVector, class OnValue>
__device__ __forceinline__ void along_row(int length, OnVector on_vector, OnValue on_value) {
    if (length % VEC == 0) {
        constexpr int unroll = UNROLL;
#pragma unroll unroll
        for (int i = threadIdx.x; i < length / VEC; i += THREADS) on_vector(i);
    } else {
#pragma unroll 1
        for (int i = threadIdx.x; i < length; i += THREADS) on_value(i);
    }
}

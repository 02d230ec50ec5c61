// y = x * weight / sqrt(mean(x^2) + epsilon) for each row, stored as float16 and summed as float32.
// With STAGE, a row waits in shared memory between the two passes instead of being read again.
#include <cuda_fp16.h>

#include "rows_cuda.cuh"

using Halves = Vector<__half>;

extern "C" __global__ void __launch_bounds__(THREADS * ROWS)
rmsnorm(__half* __restrict__ y, const __half* __restrict__ x, const __half* __restrict__ weight, float epsilon, int rows,
        int columns) {
    extern __shared__ Halves staged_rows[];
    const size_t row = size_t(blockIdx.x) * ROWS + threadIdx.y;
    const int length = row < rows ? columns : 0;  // Threads past the last row still have to reach the barriers.
    x += row * columns;
    y += row * columns;
    const Halves* x_vectors = reinterpret_cast<const Halves*>(x);
    Halves* staged = staged_rows + threadIdx.y * (columns / VEC);

    float squares = 0;
    const auto add = [&](__half value) { squares += float(value) * float(value); };
    along_row(
        length,
        [&](int i) {
            const Halves values = x_vectors[i];
            if (STAGE) staged[i] = values;
#pragma unroll
            for (int v = 0; v < VEC; v++) add(values.at[v]);
        },
        [&](int i) { add(x[i]); });
    const float scale = rsqrtf(across_row(squares, [](float a, float b) { return a + b; }) / columns + epsilon);

    const auto scaled = [&](__half value, __half by) { return __float2half(float(value) * scale * float(by)); };
    along_row(
        length,
        [&](int i) {
            Halves values = STAGE ? staged[i] : x_vectors[i];
            const Halves weights = reinterpret_cast<const Halves*>(weight)[i];
#pragma unroll
            for (int v = 0; v < VEC; v++) values.at[v] = scaled(values.at[v], weights.at[v]);
            reinterpret_cast<Halves*>(y)[i] = values;
        },
        [&](int i) { y[i] = scaled(x[i], weight[i]); });
}

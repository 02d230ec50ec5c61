// The softmax of each row. With ONLINE, one pass finds the maximum and the sum together; without, each has its own.
#include "rows_cuda.cuh"

using Floats = Vector<float>;
constexpr float LOWEST = -3.402823466e38f;

template <class Visit> __device__ __forceinline__ void each_value(const float* __restrict__ x, int length, Visit visit) {
    along_row(
        length,
        [&](int i) {
            const Floats values = reinterpret_cast<const Floats*>(x)[i];
#pragma unroll
            for (int v = 0; v < VEC; v++) visit(values.at[v]);
        },
        [&](int i) { visit(x[i]); });
}

extern "C" __global__ void __launch_bounds__(THREADS * ROWS)
softmax(float* __restrict__ y, const float* __restrict__ x, int rows, int columns) {
    const size_t row = size_t(blockIdx.x) * ROWS + threadIdx.y;
    const int length = row < rows ? columns : 0;  // Threads past the last row still have to reach the barriers.
    x += row * columns;
    y += row * columns;

    float own_top = LOWEST, sum = 0;
    each_value(x, length, [&](float value) {
        const float raised = fmaxf(own_top, value);
        if (ONLINE) sum = sum * __expf(own_top - raised) + __expf(value - raised);
        own_top = raised;
    });
    const float top = across_row(own_top, [](float a, float b) { return fmaxf(a, b); });
    if (ONLINE) sum *= __expf(own_top - top);
    else each_value(x, length, [&](float value) { sum += __expf(value - top); });
    const float scale = 1 / across_row(sum, [](float a, float b) { return a + b; });

    along_row(
        length,
        [&](int i) {
            Floats values = reinterpret_cast<const Floats*>(x)[i];
#pragma unroll
            for (int v = 0; v < VEC; v++) values.at[v] = __expf(values.at[v] - top) * scale;
            reinterpret_cast<Floats*>(y)[i] = values;
        },
        [&](int i) { y[i] = __expf(x[i] - top) * scale; });
}

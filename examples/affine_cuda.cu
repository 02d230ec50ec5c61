// y = a x + b. A thread handles ITEMS vectors of VEC floats, and loads them all before it stores any.

struct alignas(4 * VEC) Vector { float at[VEC]; };

extern "C" __global__ void __launch_bounds__(BLOCK)
affine(float* __restrict__ y, const float* __restrict__ x, float a, float b, long long n) {
    const long long vectors = n / VEC, first = (long long)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
    Vector held[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; item++)
        if (first + item * BLOCK < vectors) held[item] = reinterpret_cast<const Vector*>(x)[first + item * BLOCK];
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        if (first + item * BLOCK < vectors) {
#pragma unroll
            for (int v = 0; v < VEC; v++) held[item].at[v] = a * held[item].at[v] + b;
            reinterpret_cast<Vector*>(y)[first + item * BLOCK] = held[item];
        }
    }
    // The few values that do not fill a vector go to the first threads of the grid.
    if (first < n % VEC) y[vectors * VEC + first] = a * x[vectors * VEC + first] + b;
}

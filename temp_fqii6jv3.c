#define grid_size_x 1
#define grid_size_y 1
#define grid_size_z 1
#define block_size_x 16
#define block_size_y 16
#define block_size_z 1
#define BM 64
#define BN 64
#define BK 32
#define TM 4
#define TN 4
#define VEC 4
#define PAD 4
#define UNROLL 1
#define kernel_tuner 1
#line 1
// C = A B, all row-major. A block computes a BM x BN tile of C in steps of BK, and a thread TM x TN of that tile.
// VEC is the width of loads from global memory, and PAD keeps the transposed tile of A off a single bank.

constexpr int THREADS = (BM / TM) * (BN / TN);
// A thread's rows and columns come in runs of up to four, spread across the tile, so that a warp reads shared memory
// in contiguous vectors.
constexpr int RUN_M = TM < 4 ? TM : 4, RUN_N = TN < 4 ? TN : 4;

template <int WIDTH> struct alignas(4 * WIDTH) Floats { float at[WIDTH]; };

// VEC values of a row, with zeros past the matrix's edges. A row that is not aligned is read a value at a time.
__device__ __forceinline__ Floats<VEC> load(const float* __restrict__ matrix, int rows, int columns, int row, int column) {
    const float* start = matrix + size_t(row) * columns + column;
    if (columns % VEC == 0 && row < rows && column < columns) return *reinterpret_cast<const Floats<VEC>*>(start);
    Floats<VEC> values;
#pragma unroll
    for (int v = 0; v < VEC; v++) values.at[v] = VEC > 1 && row < rows && column + v < columns ? start[v] : 0.0f;
    return values;
}

extern "C" __global__ void __launch_bounds__(THREADS)
sgemm(float* __restrict__ C, const float* __restrict__ A, const float* __restrict__ B, int M, int N, int K) {
    __shared__ alignas(16) float tile_a[BK][BM + PAD];
    __shared__ alignas(16) float tile_b[BK][BN];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    const int top = blockIdx.y * BM, left = blockIdx.x * BN;
    const auto row_of = [](int i) { return (i / RUN_M * (BM / TM) + threadIdx.y) * RUN_M + i % RUN_M; };
    const auto column_of = [](int j) { return (j / RUN_N * (BN / TN) + threadIdx.x) * RUN_N + j % RUN_N; };
    float sum[TM][TN] = {};

    for (int k0 = 0; k0 < K; k0 += BK) {
        for (int i = thread * VEC; i < BM * BK; i += THREADS * VEC) {
            const Floats<VEC> values = load(A, M, K, top + i / BK, k0 + i % BK);
#pragma unroll
            for (int v = 0; v < VEC; v++) tile_a[i % BK + v][i / BK] = values.at[v];
        }
        for (int i = thread * VEC; i < BK * BN; i += THREADS * VEC)
            *reinterpret_cast<Floats<VEC>*>(&tile_b[i / BN][i % BN]) = load(B, K, N, k0 + i / BN, left + i % BN);
        __syncthreads();

#pragma unroll UNROLL
        for (int k = 0; k < BK; k++) {
            Floats<RUN_M> a[TM / RUN_M];
            Floats<RUN_N> b[TN / RUN_N];
#pragma unroll
            for (int i = 0; i < TM; i += RUN_M) a[i / RUN_M] = *reinterpret_cast<const Floats<RUN_M>*>(&tile_a[k][row_of(i)]);
#pragma unroll
            for (int j = 0; j < TN; j += RUN_N) b[j / RUN_N] = *reinterpret_cast<const Floats<RUN_N>*>(&tile_b[k][column_of(j)]);
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++) sum[i][j] += a[i / RUN_M].at[i % RUN_M] * b[j / RUN_N].at[j % RUN_N];
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < TM; i++) {
        const int row = top + row_of(i);
#pragma unroll
        for (int j = 0; j < TN; j++) {
            const int column = left + column_of(j);
            if (row < M && column < N) C[size_t(row) * N + column] = sum[i][j];
        }
    }
}

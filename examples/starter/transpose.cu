// ktui defines the knobs TILE, ROWS and PAD above this line, once for each schedule that it tries.

__global__ void transpose(float *out, const float *in, int m, int n) {
    __shared__ float tile[TILE][TILE + PAD];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE, x = threadIdx.x;
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (top + y < m && left + x < n) tile[y][x] = in[(size_t)(top + y) * n + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (left + y < n && top + x < m) out[(size_t)(left + y) * m + top + x] = tile[x][y];
}

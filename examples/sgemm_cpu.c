/* C = A B for row-major floats of any size, on one core.
 *
 * Three loops cut the product into blocks that stay in cache; each block is copied ("packed") into the order in which it
 * will be read; and the innermost loop keeps a small tile of C in vector registers. ktui defines the knobs:
 *
 *   MR, NV, LANES   the register tile: MR rows, each of NV vectors of LANES floats
 *   MC, NC, KC      the blocks: MC x KC of A, and KC x NC of B
 *   UNROLL          steps along K in one pass of the innermost loop
 *   PACK_A          whether A is packed too, or read where it lies
 */

#define NR (NV * LANES)
#define BLOCK_ROWS (MC / MR * MR)
#define BLOCK_COLUMNS (NC / NR * NR)

#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(count) PRAGMA(GCC unroll count)

/* One copy of each function is as fast as several, and compiles sooner. */
#ifdef __clang__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE __attribute__((noinline, noclone))
#endif

/* Rows of B and C may start anywhere, hence the alignment of a single float. */
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static inline long min(long a, long b) { return a < b ? a : b; }

/* Panels of NR columns, one row after another. Columns past the edge are zero. */
static NOINLINE void pack_b(float *restrict to, const float *restrict B, long stride, long depth, long columns) {
    long whole = columns / NR * NR;
    for (long k = 0; k < depth; k++, B += stride, to += NR) {
        for (long j = 0; j < whole; j += NR) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) ((vector *)(to + j * depth))[v] = ((const vector *)(B + j))[v];
        }
        if (whole < columns) {
            __builtin_memset(to + whole * depth, 0, NR * sizeof(float));
            __builtin_memcpy(to + whole * depth, B + whole, (columns - whole) * sizeof(float));
        }
    }
}

/* Rows past the edge repeat the last one: their sums are computed and dropped, which needs no branch. */
static inline void find_rows(const float *row[MR], const float *A, long stride, long rows) {
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) row[r] = A + min(r, rows - 1) * stride;
}

#if PACK_A
/* Panels of MR rows, one column after another. */
static NOINLINE void pack_a(float *restrict to, const float *restrict A, long stride, long depth, long rows) {
    for (long i = 0; i < rows; i += MR) {
        const float *row[MR];
        find_rows(row, A + i * stride, stride, rows - i);
        for (long k = 0; k < depth; k++, to += MR) {
            UNROLLED(MR)
            for (int r = 0; r < MR; r++) to[r] = row[r][k];
            __asm__(""); /* Vectorising this transposition would double the compile time, and gains nothing. */
        }
    }
}
#endif

/* A whole tile of C, which the product replaces or, after the first block along K, is added to. */
static NOINLINE void multiply_tile(float *restrict C, long c_stride, const float *restrict A, long a_stride, long rows,
                                   const vector *restrict B, long depth, int add) {
    vector sums[MR][NV];
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) sums[r][v] = add ? ((vector *)(C + r * c_stride))[v] : (vector){0};
    }
#if PACK_A
#define A_AT(r, k) A[(k) * MR + (r)]
#else
#define A_AT(r, k) row[r][k]
    const float *row[MR];
    find_rows(row, A, a_stride, rows);
#endif
    UNROLLED(UNROLL)
    for (long k = 0; k < depth; k++) {
        UNROLLED(MR)
        for (int r = 0; r < MR; r++) {
            UNROLLED(NV)
            for (int v = 0; v < NV; v++) sums[r][v] += A_AT(r, k) * B[k * NV + v];
        }
    }
    UNROLLED(MR)
    for (int r = 0; r < MR; r++) {
        UNROLLED(NV)
        for (int v = 0; v < NV; v++) ((vector *)(C + r * c_stride))[v] = sums[r][v];
    }
}

static NOINLINE void copy_rows(float *to, long to_stride, const float *from, long from_stride, long rows, long columns) {
    for (long r = 0; r < rows; r++) __builtin_memcpy(to + r * to_stride, from + r * from_stride, columns * sizeof(float));
}

static NOINLINE void multiply_block(float *C, long c_stride, const float *A, long a_stride, const float *packed_b,
                                    long rows, long columns, long depth, int add) {
    float edge[MR * NR] = {0}; /* Stands in for a tile that hangs over the edge of C. */
    for (long j = 0; j < columns; j += NR) {
        for (long i = 0; i < rows; i += MR) {
            long tile_rows = min(MR, rows - i), tile_columns = min(NR, columns - j);
            float *c = C + i * c_stride + j;
            const float *a = A + i * a_stride;
            const vector *b = (const vector *)(packed_b + j * depth);
            if (tile_rows == MR && tile_columns == NR) {
                multiply_tile(c, c_stride, a, a_stride, MR, b, depth, add);
            } else {
                if (add) copy_rows(edge, NR, c, c_stride, tile_rows, tile_columns);
                multiply_tile(edge, NR, a, a_stride, tile_rows, b, depth, add);
                copy_rows(c, c_stride, edge, NR, tile_rows, tile_columns);
            }
        }
    }
}

void sgemm(float *C, const float *A, const float *B, float *packed_a, float *packed_b, int M, int N, int K) {
    if (K == 0) __builtin_memset(C, 0, sizeof(float) * M * N);
    for (long j = 0; j < N; j += BLOCK_COLUMNS) {
        for (long k = 0; k < K; k += KC) {
            long columns = min(BLOCK_COLUMNS, N - j), depth = min(KC, K - k);
            pack_b(packed_b, B + k * N + j, N, depth, columns);
            for (long i = 0; i < M; i += BLOCK_ROWS) {
                long rows = min(BLOCK_ROWS, M - i);
#if PACK_A
                pack_a(packed_a, A + i * K + k, K, depth, rows);
                multiply_block(C + i * N + j, N, packed_a, depth, packed_b, rows, columns, depth, k > 0);
#else
                multiply_block(C + i * N + j, N, A + i * K + k, K, packed_b, rows, columns, depth, k > 0);
#endif
            }
        }
    }
}

// A tiled five-point stencil, with the benchmark and the check that a project would already have.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { REPEATS = 7, UNROLLING = UNROLL };

static inline float point(const float *in, int n, int y, int x) {
    const float *at = in + (size_t)y * n + x;
    return 0.2f * (at[0] + at[-1] + at[1] + at[-n] + at[n]);
}

__attribute__((noinline)) static void stencil(float *restrict out, const float *restrict in, int n) {
    for (int top = 1; top < n - 1; top += TILE_Y)
        for (int left = 1; left < n - 1; left += TILE_X) {
            int right = left + TILE_X < n - 1 ? left + TILE_X : n - 1;
            for (int y = top; y < top + TILE_Y && y < n - 1; y++)
#pragma GCC unroll UNROLLING
                for (int x = left; x < right; x++) out[(size_t)y * n + x] = point(in, n, y, x);
        }
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int count, char **words) {
    int n = count > 1 ? atoi(words[1]) : 1024;
    float *in = calloc((size_t)n * n, sizeof *in), *out = calloc((size_t)n * n, sizeof *out);
    if (!in || !out) return fputs("out of memory\n", stderr), 1;
    for (size_t i = 0; i < (size_t)n * n; i++) in[i] = i * 7919 % 1009;

    stencil(out, in, n);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = now_ms();
        stencil(out, in, n);
        printf("time_ms=%.6f\n", now_ms() - start);
    }
    for (int y = 1; y < n - 1; y++)
        for (int x = 1; x < n - 1; x++)
            if (!(fabsf(out[(size_t)y * n + x] - point(in, n, y, x)) < 1e-2f)) return printf("FAILED at %d, %d\n", y, x), 1;
    puts("PASSED");
}

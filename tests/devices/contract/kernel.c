/* One source for C, CUDA and OpenCL. The knob BEHAVIOUR picks what it does wrong, if anything. */
#include "behaviours.h"

#if defined(__OPENCL_VERSION__)
#define KERNEL __kernel void
#define GLOBAL __global
#define FOR_EACH(i, n) for (int i = get_global_id(0); i < (n); i += get_global_size(0))
#define TABLE __constant float *table,
#elif defined(__CUDACC__)
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define FOR_EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)
#define TABLE
__constant__ float table[4];
#else
#define KERNEL void
#define GLOBAL
#define FOR_EACH(i, n) for (int i = 0; i < (n); i++)
#define TABLE const float *table,
#endif

#define FAULT(array) (*(GLOBAL volatile float *)((unsigned long)(array) & 0xff0) = 1)

typedef struct {
    short low;
    double high;
} Pair;

/* Timed launches are not checked, so this one faults unless every launch finds its memory as the first did. */
KERNEL first(GLOBAL float *scratch, GLOBAL const float *x, GLOBAL const float *total, int n) {
    FOR_EACH(i, n) {
        if (scratch[i * STRIDE] != 0 || total[i] != x[i]) FAULT(scratch);
        scratch[i * STRIDE] += 2 * x[i];
    }
}

KERNEL second(GLOBAL float *out, GLOBAL float *total, GLOBAL float *scratch, GLOBAL float *x, GLOBAL float *columns,
              GLOBAL float *nothing, TABLE GLOBAL long *integers, GLOBAL double *reals, int n, signed char i8,
              unsigned char u8, short i16, unsigned short u16, int i32, unsigned u32, long i64, unsigned long u64,
              float f32, double f64, Pair pair) {
    FOR_EACH(i, n) {
        if (BEHAVIOUR != unwritten || i != 5) out[i] = scratch[i * STRIDE] + table[i % 4] + columns[i % 6];
        total[i] += 1;
        if (i != 7) continue;
        integers[0] = i8, integers[1] = u8, integers[2] = i16, integers[3] = u16, integers[4] = i32;
        integers[5] = u32, integers[6] = i64, integers[7] = u64 >> 1, integers[8] = pair.low;
        reals[0] = f32, reals[1] = f64, reals[2] = pair.high;
        if (BEHAVIOUR == wrong_value) out[i] += 1;
        if (BEHAVIOUR == not_a_number) out[i] *= (f32 - f32) / (f32 - f32);
        if (BEHAVIOUR == changed_input) x[i] += 1;
        if (BEHAVIOUR == overrun) out[n] = 1;
        if (BEHAVIOUR == crash) FAULT(out);
        if (BEHAVIOUR == hang) while (((GLOBAL volatile float *)x)[i] < 1e30f) continue;
#if BEHAVIOUR == compile_error
        out[i] = misspelt;
#endif
    }
}

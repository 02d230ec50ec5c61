/* The contract's CUDA kernels, launched from the host. */
#include "kernel.cu"

extern "C" void launch_first(float *scratch, const float *x, const float *total, int n) {
    first<<<(n + 15) / 16, 16>>>(scratch, x, total, n);
}

extern "C" void launch_second(float *out, float *total, float *scratch, float *x, float *columns, float *nothing,
                              const float *values, long *integers, double *reals, int n, signed char i8,
                              unsigned char u8, short i16, unsigned short u16, int i32, unsigned u32, long i64,
                              unsigned long u64, float f32, double f64, Pair pair, cudaStream_t stream) {
    cudaMemcpyToSymbolAsync(table, values, sizeof table, 0, cudaMemcpyDeviceToDevice, stream);
    second<<<(n + 15) / 16, 16, 0, stream>>>(out, total, scratch, x, columns, nothing, integers, reals, n, i8, u8, i16,
                                             u16, i32, u32, i64, u64, f32, f64, pair);
}

/* The contract's C kernels in a program that checks them itself. */
#include <stdio.h>
#include <stdlib.h>

#include "kernel.c"

int main(int count, char **words) {
    static float out[64], total[64], scratch[64 * STRIDE], x[64], zeros[6];
    int n = atoi(words[1]);
    long integers[9];
    double reals[3];
    for (int i = 0; i < n; i++) x[i] = total[i] = i + 1;
    first(scratch, x, total, n);
    second(out, total, scratch, x, zeros, zeros, zeros, integers, reals, n, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, (Pair){0, 0});
    for (int i = 0; i < n; i++)
        if (out[i] != 2 * x[i]) return printf("FAILED at %d\n", i), 1;
    return puts("PASSED"), 0;
}

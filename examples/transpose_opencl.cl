/* out = the transpose of in, which has `rows` rows of `columns` floats.
 *
 * A work-group of TILE x ROWS_AT_ONCE items moves one TILE x TILE square. With STAGE it goes through local memory, so
 * that both the reads and the writes run along rows; PAD shifts each staged row to spread a column over the banks.
 */
__kernel void transpose(__global float *restrict out, __global const float *restrict in, int rows, int columns) {
    const int x = get_local_id(0), y = get_local_id(1);
    const long left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
#if STAGE
    __local float tile[TILE][TILE + PAD];
    for (int i = y; i < TILE; i += ROWS_AT_ONCE)
        if (top + i < rows && left + x < columns) tile[i][x] = in[(top + i) * columns + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = y; i < TILE; i += ROWS_AT_ONCE)
        if (left + i < columns && top + x < rows) out[(left + i) * rows + top + x] = tile[x][i];
#else
    for (int i = y; i < TILE; i += ROWS_AT_ONCE)
        if (top + i < rows && left + x < columns) out[(left + x) * rows + top + i] = in[(top + i) * columns + left + x];
#endif
}

/* ktui defines the knobs ROWS and COLUMNS above this line, once for each schedule that it tries. */

void transpose(float *restrict out, const float *restrict in, int m, int n) {
    for (int top = 0; top < m; top += ROWS)
        for (int left = 0; left < n; left += COLUMNS)
            for (int j = left; j < left + COLUMNS && j < n; j++)
                for (int i = top; i < top + ROWS && i < m; i++)
                    out[(long)j * m + i] = in[(long)i * n + j];
}

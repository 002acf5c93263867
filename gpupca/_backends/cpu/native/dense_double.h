/* The Krylov pass over a dense matrix in float64, of the values that `scatter` reads. */

enum {
    DOUBLE_VECTORS = GROUP / HALF_LANES,
    DOUBLE_TILE = LANES > 4 ? 12 / DOUBLE_VECTORS : 2, /* derived: as PASS_TILE */
    DOUBLE_COLUMNS = 120, /* chosen: in a window; a multiple of DOUBLE_TILE and SCATTER_PANEL */
    DOUBLE_PREFETCHES = PASS_ROWS * DOUBLE_COLUMNS / DOUBLE_TILE / TERMS_PER_PREFETCH,
};

/* As add_products. */
INLINE void add_double_products(const double *left, ptrdiff_t across, ptrdiff_t along,
                                const double *right, ptrdiff_t terms, double *out,
                                Prefetcher *ahead) {
    Doubles sums[DOUBLE_TILE][DOUBLE_VECTORS];
    UNROLLED for (int i = 0; i < DOUBLE_TILE; i++) {
        UNROLLED for (int k = 0; k < DOUBLE_VECTORS; k++) sums[i][k] = (Doubles){0};
        __builtin_prefetch(out + i * GROUP, 1);
        __builtin_prefetch(out + i * GROUP + GROUP / 2, 1);
    }
    for (ptrdiff_t start = 0; start < terms; start += TERMS_PER_PREFETCH) {
        prefetch_some(ahead);
        const double *end = right + GROUP * smaller(TERMS_PER_PREFETCH, terms - start);
        for (; right != end; right += GROUP, left += along) {
            UNROLLED for (int k = 0; k < DOUBLE_VECTORS; k++) {
                UNROLLED for (int i = 0; i < DOUBLE_TILE; i++)
                    sums[i][k] += doubles_at(right)[k] * left[i * across];
            }
        }
    }
    UNROLLED for (int i = 0; i < DOUBLE_TILE; i++) {
        UNROLLED for (int k = 0; k < DOUBLE_VECTORS; k++) doubles_at(out + i * GROUP)[k] += sums[i][k];
    }
}

/* Form a block, window by window, and write its scores. */
static void score_doubles(const Dense *matrix, const Pass *pass, ptrdiff_t row, ptrdiff_t rows,
                          double *block, double *scores) {
    Doubles unused[SCATTER_VECTORS] = {{0}};
    memset(scores, 0, PASS_ROWS * GROUP * sizeof(double));
    for (ptrdiff_t column = 0; column < matrix->width; column += DOUBLE_COLUMNS) {
        Window window = window_at(matrix, row, rows, column, DOUBLE_COLUMNS);
        Window next = window_after(matrix, window, PASS_ROWS, DOUBLE_COLUMNS);
        Prefetcher ahead = plan_window_prefetch(matrix, next, DOUBLE_PREFETCHES);
        double *values = block + column * PASS_ROWS;
        const double *vectors = (const double *)pass->vectors + column * GROUP;
        for (ptrdiff_t j = 0; j < window.columns; j += SCATTER_PANEL)
            pack_doubles(matrix, window_at(matrix, row, rows, column + j, SCATTER_PANEL),
                         doubles_at(values + j), DOUBLE_COLUMNS / HALF_LANES, unused);
        for (ptrdiff_t i = 0; i < rows; i += DOUBLE_TILE)
            add_double_products(values + i * DOUBLE_COLUMNS, DOUBLE_COLUMNS, 1, vectors,
                                window.columns, scores + i * GROUP, &ahead);
    }
    double sums[GROUP] = {0};
    for (ptrdiff_t i = 0; i < rows; i++) {
        const double factor = matrix->factors ? matrix->factors[row + i] : 1;
        for (int k = 0; k < GROUP; k++) {
            scores[i * GROUP + k] -= factor * pass->center[k];
            sums[k] += factor * scores[i * GROUP + k];
        }
    }
    for (int k = 0; k < GROUP; k++) pass->sums[k] += sums[k];
}

static Status dense_apply_double(const Dense *matrix, const Pass *pass) {
    const ptrdiff_t width = matrix->width;
    const ptrdiff_t padded = round_up(width, DOUBLE_COLUMNS);
    const ptrdiff_t window_values = PASS_ROWS * DOUBLE_COLUMNS;
    Workspace space = {0};
    double *block = allocate(&space, padded * PASS_ROWS, sizeof(double));
    double *scores = allocate(&space, PASS_ROWS * GROUP, sizeof(double));
    double *total = allocate(&space, padded * GROUP, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t row = 0; row < matrix->rows; row += PASS_ROWS) {
        const ptrdiff_t rows = smaller(PASS_ROWS, matrix->rows - row);
        score_doubles(matrix, pass, row, rows, block, scores);
        for (ptrdiff_t column = 0; column < width; column += DOUBLE_COLUMNS) {
            const double *values = block + column * PASS_ROWS;
            Prefetcher ahead = {0};
            if (column + DOUBLE_COLUMNS < width)
                ahead = plan_prefetch(values + window_values, window_values * sizeof(double), 1, 0,
                                      DOUBLE_PREFETCHES);
            for (ptrdiff_t j = 0; j < smaller(DOUBLE_COLUMNS, width - column); j += DOUBLE_TILE)
                add_double_products(values + j, 1, DOUBLE_COLUMNS, scores, rows,
                                    total + (column + j) * GROUP, &ahead);
        }
    }
    for (ptrdiff_t i = 0; i < width * GROUP; i++) pass->product[i] += total[i];
    return release(&space, DONE);
}

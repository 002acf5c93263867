/* The Krylov pass and the column totals of a dense matrix. */

enum {
    GROUP_VECTORS = GROUP / LANES,
    PASS_TILE = 12 / GROUP_VECTORS, /* derived: 12 totals leave registers for their operands */
    PASS_ROWS = 48,                 /* chosen: in a block; a multiple of PASS_TILE and LANES */
    PASS_COLUMNS = 240,             /* chosen: in a window; likewise */
    PASS_WINDOW = PASS_ROWS * PASS_COLUMNS,
    TERMS_PER_PREFETCH = 16,        /* chosen */
    PASS_PREFETCHES = PASS_WINDOW / PASS_TILE / TERMS_PER_PREFETCH,
    PASS_BLOCKS_PER_FLUSH = 64,     /* chosen: blocks in a float32 total */
    CLASHING_STRIDE = 512,          /* derived: rows a multiple of this apart share few cache sets */
    SQUARES_ROWS = 64,              /* chosen: a window of these fits in L1 */
    SQUARES_COLUMNS = 96,
};

/* out[i] += sum over t of left[i * across + t * along] * right[t], for PASS_TILE values of i.
   A row of `right` or `out` is a GROUP of floats. Both products of the pass have this form. */
INLINE void add_products(const float *left, ptrdiff_t across, ptrdiff_t along, const float *right,
                         ptrdiff_t terms, Floats *out, Prefetcher *ahead) {
    Floats sums[PASS_TILE][GROUP_VECTORS];
    UNROLLED for (int i = 0; i < PASS_TILE; i++) {
        UNROLLED for (int k = 0; k < GROUP_VECTORS; k++) sums[i][k] = (Floats){0};
        __builtin_prefetch(out + i * GROUP_VECTORS, 1);
    }
    for (ptrdiff_t start = 0; start < terms; start += TERMS_PER_PREFETCH) {
        prefetch_some(ahead);
        const float *end = right + GROUP * smaller(TERMS_PER_PREFETCH, terms - start);
        for (; right != end; right += GROUP, left += along) {
            UNROLLED for (int i = 0; i < PASS_TILE; i++) {
                UNROLLED for (int k = 0; k < GROUP_VECTORS; k++)
                    sums[i][k] += load_floats(right + k * LANES) * left[i * across];
            }
        }
    }
    UNROLLED for (int i = 0; i < PASS_TILE; i++) {
        UNROLLED for (int k = 0; k < GROUP_VECTORS; k++) out[i * GROUP_VECTORS + k] += sums[i][k];
    }
}

INLINE void flush_floats(float *restrict from, double *restrict to, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        to[i] += from[i];
        from[i] = 0;
    }
}

/* The window where it lies in the matrix, if it is whole and needs no forming; else NULL. */
INLINE const float *in_place(const Dense *matrix, Window window) {
    const char *first = matrix->values + window.row * matrix->row_stride;
    const int is_plain = matrix->element == FLOAT32 && matrix->column_stride == sizeof(float) &&
                         !matrix->column_shift && !matrix->row_shift && !matrix->factors;
    const int is_aligned = ((uintptr_t)first | (uintptr_t)matrix->row_stride) % sizeof(float) == 0;
    const int is_whole = window.rows == PASS_ROWS && window.columns % PASS_TILE == 0;
    if (!is_plain || !is_aligned || !is_whole || matrix->row_stride % CLASHING_STRIDE == 0)
        return NULL;
    return (const float *)first + window.column;
}

/* Form a block, window by window, and write its scores. */
static void score_block(const Reader *reader, const Pass *pass, ptrdiff_t row, ptrdiff_t rows,
                        float *block, float *scores) {
    const Dense *matrix = reader->matrix;
    double totals[PASS_ROWS * GROUP] = {0};
    memset(scores, 0, PASS_ROWS * GROUP * sizeof(float));
    for (ptrdiff_t column = 0; column < matrix->width; column += PASS_COLUMNS) {
        Window window = window_at(matrix, row, rows, column, PASS_COLUMNS);
        Window next = window_after(matrix, window, PASS_ROWS, PASS_COLUMNS);
        Prefetcher ahead = plan_window_prefetch(matrix, next, PASS_PREFETCHES);
        float *values = block + column * PASS_ROWS;
        const float *vectors = (const float *)pass->vectors + column * GROUP;
        const float *stored = in_place(matrix, window);
        const ptrdiff_t pitch = matrix->row_stride / (ptrdiff_t)sizeof(float);
        if (!stored) read_window(reader, window, values, PASS_COLUMNS);
        for (ptrdiff_t i = 0; i < rows; i += PASS_TILE) {
            Floats *out = (Floats *)(scores + i * GROUP);
            if (stored) add_products(stored + i * pitch, pitch, 1, vectors, window.columns, out, &ahead);
            else add_products(values + i * PASS_COLUMNS, PASS_COLUMNS, 1, vectors, window.columns, out,
                              &ahead);
        }
        flush_floats(scores, totals, rows * GROUP);
    }
    double sums[GROUP] = {0};
    for (ptrdiff_t i = 0; i < rows; i++) {
        double factor = matrix->factors ? matrix->factors[row + i] : 1;
        for (int k = 0; k < GROUP; k++) {
            float score = (float)(totals[i * GROUP + k] - factor * pass->center[k]);
            scores[i * GROUP + k] = score;
            sums[k] += factor * score;
        }
    }
    for (int k = 0; k < GROUP; k++) pass->sums[k] += sums[k];
}

static void add_back_block(const Dense *matrix, ptrdiff_t row, ptrdiff_t rows, const float *block,
                           const float *scores, float *subtotal) {
    const ptrdiff_t width = matrix->width;
    const ptrdiff_t window_bytes = PASS_WINDOW * sizeof(float);
    for (ptrdiff_t column = 0; column < width; column += PASS_COLUMNS) {
        Window window = window_at(matrix, row, rows, column, PASS_COLUMNS);
        const float *values = in_place(matrix, window);
        ptrdiff_t pitch = matrix->row_stride / (ptrdiff_t)sizeof(float);
        Prefetcher ahead = {0};
        if (values) {
            Window next = window_after(matrix, window, PASS_ROWS, PASS_COLUMNS);
            ahead = plan_window_prefetch(matrix, next, PASS_PREFETCHES);
        } else {
            values = block + column * PASS_ROWS;
            pitch = PASS_COLUMNS;
            if (column + PASS_COLUMNS < width)
                ahead = plan_prefetch(values + PASS_WINDOW, window_bytes, 1, 0, PASS_PREFETCHES);
        }
        for (ptrdiff_t j = 0; j < window.columns; j += PASS_TILE)
            add_products(values + j, 1, pitch, scores, rows,
                         (Floats *)(subtotal + (column + j) * GROUP), &ahead);
    }
}

static Status dense_apply(const Dense *matrix, const Pass *pass) {
    const ptrdiff_t padded = round_up(matrix->width, PASS_COLUMNS);
    Workspace space = {0};
    Reader reader = open_reader(matrix, &space);
    float *block = allocate(&space, padded * PASS_ROWS, sizeof(float));
    float *scores = allocate(&space, PASS_ROWS * GROUP, sizeof(float));
    float *subtotal = allocate(&space, padded * GROUP, sizeof(float));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t row = 0; row < matrix->rows; row += PASS_ROWS) {
        ptrdiff_t rows = smaller(PASS_ROWS, matrix->rows - row);
        score_block(&reader, pass, row, rows, block, scores);
        add_back_block(matrix, row, rows, block, scores, subtotal);
        ptrdiff_t done = row + rows;
        if (done == matrix->rows || done % (PASS_ROWS * PASS_BLOCKS_PER_FLUSH) == 0)
            flush_floats(subtotal, pass->product, matrix->width * GROUP);
    }
    return release(&space, DONE);
}

/* Add one window of unshifted values to the column totals, in float64. */
INLINE void add_window_squares(const Dense *matrix, Window window, const float *values,
                               double *sums, double *squares, Prefetcher *ahead, int by_rows) {
    enum { HALF = LANES / 2, VECTORS = 4, RUN = VECTORS * HALF };
    for (ptrdiff_t start = 0; start < window.columns; start += RUN) {
        const ptrdiff_t column = window.column + start;
        const ptrdiff_t count = smaller(RUN, window.columns - start);
        union { Doubles vectors[VECTORS]; double values[RUN]; } shift = {0}, first, second;
        for (ptrdiff_t j = 0; matrix->column_shift && j < count; j++)
            shift.values[j] = matrix->column_shift[column + j];
        Doubles sum[VECTORS] = {{0}}, square[VECTORS] = {{0}};
        for (ptrdiff_t i = 0; i < window.rows; i++) {
            if (i % TERMS_PER_PREFETCH == 0) prefetch_some(ahead);
            double row_shift = by_rows && matrix->row_shift ? matrix->row_shift[window.row + i] : 0;
            double factor = by_rows && matrix->factors ? matrix->factors[window.row + i] : 1;
            const float *from = values + i * SQUARES_COLUMNS + start;
            UNROLLED for (int k = 0; k < VECTORS; k++) {
                Doubles value = (load_widened(from + k * HALF) - shift.vectors[k] - row_shift) * factor;
                sum[k] += value * factor;
                square[k] += value * value;
            }
        }
        UNROLLED for (int k = 0; k < VECTORS; k++) {
            first.vectors[k] = sum[k];
            second.vectors[k] = square[k];
        }
        for (ptrdiff_t j = 0; j < count; j++) {
            sums[column + j] += first.values[j];
            squares[column + j] += second.values[j];
        }
    }
}

static Status dense_squares(const Dense *matrix, double *sums, double *squares) {
    Dense unshifted = *matrix; /* float32 holds these values exactly */
    unshifted.column_shift = unshifted.row_shift = unshifted.factors = NULL;
    Workspace space = {0};
    Reader reader = open_reader(&unshifted, &space);
    float *values = allocate(&space, SQUARES_ROWS * SQUARES_COLUMNS, sizeof(float));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t row = 0; row < matrix->rows; row += SQUARES_ROWS) {
        for (ptrdiff_t column = 0; column < matrix->width; column += SQUARES_COLUMNS) {
            Window window = window_at(matrix, row, SQUARES_ROWS, column, SQUARES_COLUMNS);
            Window next = window_after(matrix, window, SQUARES_ROWS, SQUARES_COLUMNS);
            ptrdiff_t calls = 1 + window.rows * window.columns / (2 * LANES * TERMS_PER_PREFETCH);
            Prefetcher ahead = plan_window_prefetch(matrix, next, calls);
            read_window(&reader, window, values, SQUARES_COLUMNS);
            if (matrix->row_shift || matrix->factors)
                add_window_squares(matrix, window, values, sums, squares, &ahead, 1);
            else add_window_squares(matrix, window, values, sums, squares, &ahead, 0);
        }
    }
    return release(&space, DONE);
}

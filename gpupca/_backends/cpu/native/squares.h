/* The column totals of a dense matrix. */

enum {
    SQUARES_ROWS = 64, /* chosen: a window of these fits in L1 */
    SQUARES_COLUMNS = 96,
    IN_PLACE_COLUMNS = 480,         /* measured: of a window that needs no copy */
    SQUARES_ROWS_PER_PREFETCH = 16, /* chosen */
};

/* Add one window of unshifted values to the column totals, in float64. */
INLINE void add_window_squares(const Dense *matrix, Window window, const float *values,
                               ptrdiff_t pitch, double *sums, double *squares, Prefetcher *ahead,
                               int by_rows) {
    enum { VECTORS = 4, RUN = VECTORS * HALF_LANES };
    for (ptrdiff_t start = 0; start < window.columns; start += RUN) {
        const ptrdiff_t column = window.column + start;
        const ptrdiff_t count = smaller(RUN, window.columns - start);
        union { Doubles vectors[VECTORS]; double values[RUN]; } shift = {0}, first, second;
        for (ptrdiff_t j = 0; matrix->column_shift && j < count; j++)
            shift.values[j] = matrix->column_shift[column + j];
        Doubles sum[VECTORS] = {{0}}, square[VECTORS] = {{0}};
        for (ptrdiff_t i = 0; i < window.rows; i++) {
            if (i % SQUARES_ROWS_PER_PREFETCH == 0) prefetch_some(ahead);
            double row_shift = by_rows && matrix->row_shift ? matrix->row_shift[window.row + i] : 0;
            double factor = by_rows && matrix->factors ? matrix->factors[window.row + i] : 1;
            const float *from = values + i * pitch + start;
            UNROLLED for (int k = 0; k < VECTORS; k++) {
                Doubles value =
                    (load_widened(from + k * HALF_LANES) - shift.vectors[k] - row_shift) * factor;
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
    const int is_plain = has_adjacent(matrix, FLOAT32);
    const ptrdiff_t columns = is_plain ? IN_PLACE_COLUMNS : SQUARES_COLUMNS;
    float *copy = allocate(&space, SQUARES_ROWS * columns, sizeof(float));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t row = 0; row < matrix->rows; row += SQUARES_ROWS) {
        for (ptrdiff_t column = 0; column < matrix->width; column += columns) {
            Window window = window_at(matrix, row, SQUARES_ROWS, column, columns);
            Window next = window_after(matrix, window, SQUARES_ROWS, columns);
            ptrdiff_t calls =
                1 + window.rows * window.columns / (2 * LANES * SQUARES_ROWS_PER_PREFETCH);
            Prefetcher ahead = plan_window_prefetch(matrix, next, calls);
            const float *values = copy;
            ptrdiff_t pitch = columns;
            if (is_plain && window.columns % (2 * LANES) == 0) {
                pitch = matrix->row_stride / (ptrdiff_t)sizeof(float);
                values = (const float *)matrix->values + row * pitch + column;
            } else {
                read_window(&reader, window, copy, pitch);
            }
            if (matrix->row_shift || matrix->factors)
                add_window_squares(matrix, window, values, pitch, sums, squares, &ahead, 1);
            else add_window_squares(matrix, window, values, pitch, sums, squares, &ahead, 0);
        }
    }
    return release(&space, DONE);
}

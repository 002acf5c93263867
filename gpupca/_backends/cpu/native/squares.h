/* The column totals of a dense matrix: of all its values, or of those that are not NaN. */

enum {
    SQUARES_ROWS = 32, /* chosen: a window of these fits in L1 */
    SQUARES_COLUMNS = 96,
    IN_PLACE_ROWS = 64, /* measured: of a window that needs no copy */
    IN_PLACE_COLUMNS = 480,
    SQUARES_ROWS_PER_PREFETCH = 16, /* chosen */
};

/* Add one window of unshifted values to the column totals, in float64. */
INLINE void add_window_squares(const Dense *matrix, Window window, const char *values,
                               ptrdiff_t down, double *sums, double *squares, Prefetcher *ahead,
                               Element element, int by_rows) {
    enum { VECTORS = 4, RUN = VECTORS * HALF_LANES };
    const ptrdiff_t bytes = element_bytes(element);
    for (ptrdiff_t start = 0; start < window.columns; start += RUN) {
        const ptrdiff_t column = window.column + start;
        const ptrdiff_t count = smaller(RUN, window.columns - start);
        Doubles shift[VECTORS];
        UNROLLED for (int k = 0; k < VECTORS; k++) {
            const ptrdiff_t place = smaller(k * HALF_LANES, count);
            shift[k] = load_figures(matrix->column_shift, column + place, count - place);
        }
        Doubles sum[VECTORS] = {{0}}, square[VECTORS] = {{0}};
        for (ptrdiff_t i = 0; i < window.rows; i++) {
            if (i % SQUARES_ROWS_PER_PREFETCH == 0) prefetch_some(ahead);
            double row_shift = by_rows && matrix->row_shift ? matrix->row_shift[window.row + i] : 0;
            double factor = by_rows && matrix->factors ? matrix->factors[window.row + i] : 1;
            UNROLLED for (int k = 0; k < VECTORS; k++) {
                const char *from = values + i * down + (start + k * HALF_LANES) * bytes;
                Doubles value = load_doubles(from, bytes, HALF_LANES, element) - shift[k];
                if (by_rows) value = (value - row_shift) * factor;
                sum[k] += value * factor;
                square[k] += value * value;
            }
        }
        double first[RUN], second[RUN];
        memcpy(first, sum, sizeof first);
        memcpy(second, square, sizeof second);
        for (ptrdiff_t j = 0; j < count; j++) {
            sums[column + j] += first[j];
            squares[column + j] += second[j];
        }
    }
}

static Prefetcher plan_next_window(const Dense *matrix, Window window, ptrdiff_t rows,
                                   ptrdiff_t columns) {
    const ptrdiff_t calls =
        1 + window.rows * window.columns / (2 * LANES * SQUARES_ROWS_PER_PREFETCH);
    return plan_window_prefetch(matrix, window_after(matrix, window, rows, columns), calls);
}

static Status dense_squares(const Dense *matrix, double *sums, double *squares) {
    const int by_rows = matrix->row_shift || matrix->factors;
    const int is_single = has_adjacent(matrix, FLOAT32);
    const int is_plain = !by_rows && (is_single || has_adjacent(matrix, FLOAT64));
    const ptrdiff_t rows = is_plain ? IN_PLACE_ROWS : SQUARES_ROWS;
    const ptrdiff_t columns = is_plain ? IN_PLACE_COLUMNS : SQUARES_COLUMNS;
    const ptrdiff_t down = matrix->row_stride;
    Workspace space = {0};
    double *copy = allocate(&space, rows * columns, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t row = 0; row < matrix->rows; row += rows) {
        for (ptrdiff_t column = 0; column < matrix->width; column += columns) {
            const Window window = window_at(matrix, row, rows, column, columns);
            Prefetcher ahead = plan_next_window(matrix, window, rows, columns);
            const char *values = matrix->values + row * down + column * matrix->column_stride;
            if (!is_plain || window.columns % (2 * LANES)) {
                const ptrdiff_t pitch = round_up(window.columns, 2 * LANES);
                widen_window(matrix, window, copy, pitch);
                add_window_squares(matrix, window, (const char *)copy, pitch * sizeof(double), sums,
                                   squares, &ahead, FLOAT64, 1);
            } else if (is_single) {
                add_window_squares(matrix, window, values, down, sums, squares, &ahead, FLOAT32, 0);
            } else {
                add_window_squares(matrix, window, values, down, sums, squares, &ahead, FLOAT64, 0);
            }
        }
    }
    return release(&space, DONE);
}

/* Sums are taken about a column's first value, so that one far from zero keeps its digits. */
typedef struct {
    Doubles first, weight, sum, lowest, highest, gaps;
} Seen;

INLINE void see_rows(Seen *totals, const double *values, ptrdiff_t rows, const double *weights,
                     Prefetcher *ahead) {
    const Doubles zeros = {0};
    Seen seen = *totals;
    Doubles weight = zeros, sum = zeros;
    prefetch_some(ahead);
    for (ptrdiff_t i = 0; i < rows; i++) {
        const Doubles value = *doubles_at(values + i * SQUARES_COLUMNS);
        const double row_weight = weights ? weights[i] : 1;
        const Longs is_present = value == value;
        seen.gaps = choose(is_present, seen.gaps, zeros + 1);
        if (row_weight == 0) continue;
        seen.first = choose(seen.first == seen.first, seen.first, value);
        seen.lowest = choose(value < seen.lowest, value, seen.lowest);
        seen.highest = choose(value > seen.highest, value, seen.highest);
        weight += choose(is_present, zeros + row_weight, zeros);
        sum += choose(is_present, (value - seen.first) * row_weight, zeros);
    }
    seen.weight += weight;
    seen.sum += sum;
    *totals = seen;
}

static Status observe(const Dense *matrix, const Observed *observed) {
    const Doubles zeros = {0};
    const ptrdiff_t vectors = round_up(matrix->width, HALF_LANES) / HALF_LANES;
    Workspace space = {0};
    double *copy = allocate(&space, SQUARES_ROWS * SQUARES_COLUMNS, sizeof(double));
    Seen *totals = allocate(&space, vectors, sizeof(Seen));
    if (space.has_failed) return release(&space, NO_MEMORY);
    for (ptrdiff_t k = 0; k < vectors; k++)
        totals[k] = (Seen){zeros + NAN, zeros, zeros, zeros + INFINITY, zeros - INFINITY, zeros};

    for (ptrdiff_t row = 0; row < matrix->rows; row += SQUARES_ROWS) {
        const double *weights = matrix->factors ? matrix->factors + row : NULL;
        for (ptrdiff_t column = 0; column < matrix->width; column += SQUARES_COLUMNS) {
            const Window window = window_at(matrix, row, SQUARES_ROWS, column, SQUARES_COLUMNS);
            Prefetcher ahead = plan_next_window(matrix, window, SQUARES_ROWS, SQUARES_COLUMNS);
            widen_window(matrix, window, copy, SQUARES_COLUMNS);
            for (ptrdiff_t j = 0; j < window.columns; j += HALF_LANES)
                see_rows(totals + (column + j) / HALF_LANES, copy + j, window.rows, weights, &ahead);
        }
    }
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        const Seen *seen = totals + j / HALF_LANES;
        const int lane = j % HALF_LANES;
        const double weight = seen->weight[lane];
        observed->weight[j] = weight;
        observed->mean[j] = weight > 0 ? seen->first[lane] + seen->sum[lane] / weight : 0;
        observed->lowest[j] = seen->lowest[lane];
        observed->highest[j] = seen->highest[lane];
        observed->gaps[j] = seen->gaps[lane];
    }
    return release(&space, DONE);
}

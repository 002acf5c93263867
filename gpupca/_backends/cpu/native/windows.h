/* The parts of a dense matrix, and fetching the one that comes next. */

typedef struct {
    ptrdiff_t row, rows, column, columns;
} Window;

/* As much of this window as lies within the matrix. */
INLINE Window window_at(const Dense *matrix, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column,
                        ptrdiff_t columns) {
    return (Window){row, smaller(rows, matrix->rows - row), column,
                    smaller(columns, matrix->width - column)};
}

/* The next one to the right, or the first of the next block. Past the end, it has no rows. */
INLINE Window window_after(const Dense *matrix, Window window, ptrdiff_t rows, ptrdiff_t columns) {
    if (window.column + columns < matrix->width)
        return window_at(matrix, window.row, rows, window.column + columns, columns);
    return window_at(matrix, window.row + rows, rows, 0, columns);
}

INLINE int is_column_major(const Dense *matrix) {
    return llabs(matrix->row_stride) < llabs(matrix->column_stride);
}

/* Whether each row is an array of that type, which can be read where it lies. */
INLINE int has_adjacent(const Dense *matrix, Element element) {
    const ptrdiff_t bytes = element_bytes(element);
    const int is_aligned = ((uintptr_t)matrix->values | (uintptr_t)matrix->row_stride) % bytes == 0;
    const int is_as_stored = matrix->element == element && !matrix->edits.fill;
    return is_as_stored && matrix->column_stride == bytes && is_aligned;
}

/* The factors stay behind, since they belong to rows. */
INLINE Dense transposed(const Dense *matrix) {
    Edits edits = matrix->edits;
    edits.by_rows = !edits.by_rows;
    return (Dense){
        .values = matrix->values,
        .element = matrix->element,
        .rows = matrix->width,
        .width = matrix->rows,
        .row_stride = matrix->column_stride,
        .column_stride = matrix->row_stride,
        .column_shift = matrix->row_shift,
        .row_shift = matrix->column_shift,
        .edits = edits,
    };
}

/* Fetches the memory that is needed next, a few lines at a time between runs of arithmetic. */
typedef struct {
    uintptr_t start; /* of the present stretch of adjacent bytes */
    ptrdiff_t offset, stretch_bytes, stretches, stride, lines_per_call;
} Prefetcher;

static Prefetcher plan_prefetch(const void *start, ptrdiff_t stretch_bytes, ptrdiff_t stretches,
                                ptrdiff_t stride, ptrdiff_t calls) {
    if (stride == stretch_bytes) {
        stretch_bytes *= stretches;
        stretches = 1;
    }
    /* It may start anywhere in a line. */
    stretch_bytes = round_up(stretch_bytes, CACHE_LINE) + CACHE_LINE;
    ptrdiff_t lines = stretches * stretch_bytes / CACHE_LINE;
    return (Prefetcher){(uintptr_t)start, 0, stretch_bytes, stretches, stride, lines / calls + 1};
}

static Prefetcher plan_window_prefetch(const Dense *matrix, Window window, ptrdiff_t calls) {
    if (window.rows <= 0 || window.columns <= 0) return (Prefetcher){0};
    const ptrdiff_t bytes = element_bytes(matrix->element);
    const ptrdiff_t down = matrix->row_stride;
    const ptrdiff_t across = matrix->column_stride;
    const char *first = matrix->values + window.row * down + window.column * across;
    if (across == bytes)
        return plan_prefetch(first, window.columns * bytes, window.rows, down, calls);
    if (down == bytes)
        return plan_prefetch(first, window.rows * bytes, window.columns, across, calls);
    return (Prefetcher){0};
}

INLINE void advance(Prefetcher *ahead, ptrdiff_t bytes) {
    ahead->offset += bytes;
    if (ahead->offset == ahead->stretch_bytes) {
        ahead->start += ahead->stride;
        ahead->offset = 0;
        ahead->stretches--;
    }
}

INLINE void prefetch_some(Prefetcher *ahead) {
    ptrdiff_t wanted = ahead->lines_per_call * CACHE_LINE;
    while (wanted > 0 && ahead->stretches) {
        const ptrdiff_t bytes = smaller(wanted, ahead->stretch_bytes - ahead->offset);
        const uintptr_t from = ahead->start + ahead->offset;
        for (ptrdiff_t i = 0; i < bytes; i += CACHE_LINE)
            __builtin_prefetch((const void *)(from + i), 0, 2);
        wanted -= bytes;
        advance(ahead, bytes);
    }
}

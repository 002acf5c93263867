/* Forming a window of a dense matrix in float32, whatever its type and strides. */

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

/* A shift is subtracted as two float32 terms, so that a large one costs no digits. */
typedef struct {
    const Dense *matrix;
    float *shift_high, *shift_low; /* for each column, padded with zeros */
    int has_short_shift;           /* whether the second terms are all zero */
} Reader;

static Reader open_reader(const Dense *matrix, Workspace *space) {
    Reader reader = {.matrix = matrix, .has_short_shift = 1};
    reader.shift_high = allocate(space, matrix->width + LANES, sizeof(float));
    reader.shift_low = allocate(space, matrix->width + LANES, sizeof(float));
    if (space->has_failed || !matrix->column_shift) return reader;
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        reader.shift_high[j] = (float)matrix->column_shift[j];
        reader.shift_low[j] = (float)(matrix->column_shift[j] - reader.shift_high[j]);
        if (reader.shift_low[j] != 0) reader.has_short_shift = 0;
    }
    return reader;
}

INLINE Floats load_adjacent(const char *from, Element element) {
    switch (element) {
    case FLOAT16: return load_float16(from);
    case BFLOAT16: return (Floats)((Words)load_uint16(from) << 16);
    case BOOL: return __builtin_convertvector((load_uint8(from) > 0) & 1, Floats);
    case INT8: return __builtin_convertvector(load_int8(from), Floats);
    case UINT8: return __builtin_convertvector(load_uint8(from), Floats);
    case INT16: return __builtin_convertvector(load_int16(from), Floats);
    case UINT16: return __builtin_convertvector(load_uint16(from), Floats);
    default: return load_floats(from);
    }
}

/* Up to LANES values at any stride, followed by zeros. */
INLINE Floats load_strided(const char *from, ptrdiff_t stride, ptrdiff_t count, Element element) {
    ptrdiff_t bytes = element_bytes(element);
    if (count == LANES && stride == bytes) return load_adjacent(from, element);
    char gathered[sizeof(Floats)] = {0};
    for (ptrdiff_t i = 0; i < count; i++) memcpy(gathered + i * bytes, from + i * stride, bytes);
    return load_adjacent(gathered, element);
}

/* The window's values less `high` and then `low`, reading along its rows. */
INLINE void read_by_rows(const Dense *matrix, Window window, const float *high, const float *low,
                         float *out, ptrdiff_t pitch, Element element) {
    const ptrdiff_t bytes = element_bytes(element);
    const ptrdiff_t down = matrix->row_stride;
    const ptrdiff_t across = matrix->column_stride;
    const char *first = matrix->values + window.row * down + window.column * across;
    const ptrdiff_t whole = across == bytes ? window.columns / LANES * LANES : 0;
    for (ptrdiff_t i = 0; i < window.rows; i++) {
        _Pragma("GCC unroll 2") for (ptrdiff_t j = 0; j < whole; j += LANES) {
            Floats values = load_adjacent(first + i * down + j * bytes, element);
            *(Floats *)(out + i * pitch + j) =
                values - load_floats(high + j) - load_floats(low + j);
        }
    }
    for (ptrdiff_t j = whole; j < window.columns; j += LANES) {
        const ptrdiff_t count = smaller(LANES, window.columns - j);
        /* Where rows adjoin, a whole vector may be loaded from all but the last few of them. */
        ptrdiff_t safe_rows = 0;
        if (across == bytes && down == matrix->width * bytes)
            safe_rows = matrix->rows - window.row - (LANES + matrix->width - 1) / matrix->width;
        Ints is_inside = {0};
        for (ptrdiff_t lane = 0; lane < count; lane++) is_inside[lane] = -1;
        for (ptrdiff_t i = 0; i < window.rows; i++) {
            const char *from = first + i * down + j * across;
            Floats values;
            if (i < safe_rows) values = (Floats)((Ints)load_adjacent(from, element) & is_inside);
            else values = load_strided(from, across, count, element);
            *(Floats *)(out + i * pitch + j) =
                values - load_floats(high + j) - load_floats(low + j);
        }
    }
}

/* The same, reading down its columns and transposing square by square. */
INLINE void read_by_columns(const Dense *matrix, Window window, const float *high, const float *low,
                            float *out, ptrdiff_t pitch, Element element) {
    const ptrdiff_t down = matrix->row_stride;
    const ptrdiff_t across = matrix->column_stride;
    const char *first = matrix->values + window.row * down + window.column * across;
    for (ptrdiff_t j = 0; j < window.columns; j += LANES) {
        const ptrdiff_t columns = smaller(LANES, window.columns - j);
        const Floats highs = load_floats(high + j);
        const Floats lows = load_floats(low + j);
        for (ptrdiff_t i = 0; i < window.rows; i += LANES) {
            const ptrdiff_t rows = smaller(LANES, window.rows - i);
            const char *from = first + i * down + j * across;
            float *to = out + i * pitch + j;
            if (rows == LANES && columns == LANES && down == element_bytes(element)) {
                Floats square[LANES];
                UNROLLED for (int k = 0; k < LANES; k++)
                    square[k] = load_adjacent(from + k * across, element);
                transpose(square);
                UNROLLED for (int k = 0; k < LANES; k++)
                    *(Floats *)(to + k * pitch) = square[k] - highs - lows;
            } else {
                Floats square[LANES] = {{0}};
                for (ptrdiff_t k = 0; k < columns; k++)
                    square[k] = load_strided(from + k * across, down, rows, element);
                transpose(square);
                for (ptrdiff_t k = 0; k < rows; k++)
                    *(Floats *)(to + k * pitch) = square[k] - highs - lows;
            }
        }
    }
}

INLINE int is_column_major(const Dense *matrix) {
    return llabs(matrix->row_stride) < llabs(matrix->column_stride);
}

/* Whether each row is an array of that type, which can be read where it lies. */
INLINE int has_adjacent(const Dense *matrix, Element element) {
    const ptrdiff_t bytes = element_bytes(element);
    const int is_aligned = ((uintptr_t)matrix->values | (uintptr_t)matrix->row_stride) % bytes == 0;
    return matrix->element == element && matrix->column_stride == bytes && is_aligned;
}

/* The factors stay behind, since they belong to rows. */
INLINE Dense transposed(const Dense *matrix) {
    return (Dense){
        .values = matrix->values,
        .element = matrix->element,
        .rows = matrix->width,
        .width = matrix->rows,
        .row_stride = matrix->column_stride,
        .column_stride = matrix->row_stride,
        .column_shift = matrix->row_shift,
        .row_shift = matrix->column_shift,
    };
}

INLINE void read_as(const Reader *reader, Window window, float *out, ptrdiff_t pitch,
                    Element element) {
    const float *high = reader->shift_high + window.column;
    const float *low = reader->shift_low + window.column;
    if (is_column_major(reader->matrix))
        read_by_columns(reader->matrix, window, high, low, out, pitch, element);
    else read_by_rows(reader->matrix, window, high, low, out, pitch, element);
}

/* Write a window of B to `out`, whose rows are `pitch` apart and aligned as vectors. The lanes
   that fill up a row's last vector are arbitrary. */
static void read_window(const Reader *reader, Window window, float *out, ptrdiff_t pitch) {
    const Dense *matrix = reader->matrix;
    switch (matrix->element) { /* a copy of the loops for each type */
    case FLOAT16: read_as(reader, window, out, pitch, FLOAT16); break;
    case BFLOAT16: read_as(reader, window, out, pitch, BFLOAT16); break;
    case BOOL: read_as(reader, window, out, pitch, BOOL); break;
    case INT8: read_as(reader, window, out, pitch, INT8); break;
    case UINT8: read_as(reader, window, out, pitch, UINT8); break;
    case INT16: read_as(reader, window, out, pitch, INT16); break;
    case UINT16: read_as(reader, window, out, pitch, UINT16); break;
    default: read_as(reader, window, out, pitch, FLOAT32); break;
    }
    if (!matrix->row_shift && !matrix->factors) return;
    for (ptrdiff_t i = 0; i < window.rows; i++) {
        double shift = matrix->row_shift ? matrix->row_shift[window.row + i] : 0;
        float factor = matrix->factors ? (float)matrix->factors[window.row + i] : 1;
        float high = (float)shift;
        float low = (float)(shift - high);
        for (ptrdiff_t j = 0; j < window.columns; j += LANES) {
            Floats *values = (Floats *)(out + i * pitch + j);
            *values = (*values - high - low) * factor;
        }
    }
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

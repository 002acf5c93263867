/* Reading values that float32 holds exactly, at any strides. */

INLINE int is_narrow(Element element) { return element <= UINT16; }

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
        if (across == bytes && window.column + j + LANES <= matrix->width) safe_rows = window.rows;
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

INLINE void read_as(const Dense *matrix, Window window, const float *high, const float *low,
                    float *out, ptrdiff_t pitch, Element element) {
    if (is_column_major(matrix)) read_by_columns(matrix, window, high, low, out, pitch, element);
    else read_by_rows(matrix, window, high, low, out, pitch, element);
}

/* The same in either order. The rows of `out` are `pitch` apart, and aligned as vectors. */
static void read_narrow(const Dense *matrix, Window window, const float *high, const float *low,
                        float *out, ptrdiff_t pitch) {
    switch (matrix->element) { /* a copy of the loops for each type */
    case FLOAT16: read_as(matrix, window, high, low, out, pitch, FLOAT16); break;
    case BFLOAT16: read_as(matrix, window, high, low, out, pitch, BFLOAT16); break;
    case BOOL: read_as(matrix, window, high, low, out, pitch, BOOL); break;
    case INT8: read_as(matrix, window, high, low, out, pitch, INT8); break;
    case UINT8: read_as(matrix, window, high, low, out, pitch, UINT8); break;
    case INT16: read_as(matrix, window, high, low, out, pitch, INT16); break;
    case UINT16: read_as(matrix, window, high, low, out, pitch, UINT16); break;
    default: read_as(matrix, window, high, low, out, pitch, FLOAT32); break;
    }
}

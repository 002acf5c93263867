/* Forming a window of a dense matrix in float64, whatever its type, strides and edits. */

enum {
    STAGE_ROWS = 32, /* chosen: a stage, in which values change type, stays in L1 */
    STAGE_COLUMNS = 96,
};

/* As much of a stage as lies within the window, from this place in it. */
INLINE Window stage_within(Window window, ptrdiff_t row, ptrdiff_t column) {
    return (Window){window.row + row, smaller(STAGE_ROWS, window.rows - row),
                    window.column + column, smaller(STAGE_COLUMNS, window.columns - column)};
}

INLINE int is_float(Element element) { return element <= BFLOAT16 || element == FLOAT64; }

INLINE double load_one(const char *from, Element element) {
    union { float single; double wide; int32_t i32; uint32_t u32; int64_t i64; uint64_t u64; } value;
    memcpy(&value, from, element_bytes(element));
    switch (element) {
    case FLOAT32: return value.single;
    case INT32: return value.i32;
    case UINT32: return value.u32;
    case INT64: return (double)value.i64;
    case UINT64: return (double)value.u64;
    default: return value.wide;
    }
}

/* Up to HALF_LANES values of 32 or 64 bits at any stride, followed by zeros. */
INLINE Doubles load_doubles(const char *from, ptrdiff_t stride, ptrdiff_t count, Element element) {
    Doubles values = {0};
    if (count >= HALF_LANES && stride == element_bytes(element)) {
        float singles[HALF_LANES];
        if (element == FLOAT32) return load_widened(memcpy(singles, from, sizeof singles));
        if (element == FLOAT64) return *(Doubles *)memcpy(&values, from, sizeof values);
    }
    UNROLLED for (int lane = 0; lane < HALF_LANES; lane++) {
        if (lane < count) values[lane] = load_one(from + lane * stride, element);
    }
    return values;
}

/* Up to HALF_LANES figures of the columns, or zeros if there are none. */
INLINE Doubles load_figures(const double *figures, ptrdiff_t column, ptrdiff_t count) {
    if (!figures) return (Doubles){0};
    return load_doubles((const char *)(figures + column), sizeof(double), count, FLOAT64);
}

INLINE void widen_as(const Dense *matrix, Window window, double *out, ptrdiff_t pitch,
                     Element element) {
    const ptrdiff_t down = matrix->row_stride;
    const ptrdiff_t across = matrix->column_stride;
    for (ptrdiff_t j = 0; j < window.columns; j += HALF_LANES) {
        const char *first = matrix->values + window.row * down + (window.column + j) * across;
        for (ptrdiff_t i = 0; i < window.rows; i++)
            *doubles_at(out + i * pitch + j) =
                load_doubles(first + i * down, across, window.columns - j, element);
    }
}

static void widen_stage(const Dense *matrix, Window stage, double *out, ptrdiff_t pitch) {
    static const float no_shift[STAGE_COLUMNS];
    Floats narrow[STAGE_ROWS][STAGE_COLUMNS / LANES];
    switch (matrix->element) { /* a copy of the loops for each type */
    case FLOAT64: widen_as(matrix, stage, out, pitch, FLOAT64); break;
    case INT32: widen_as(matrix, stage, out, pitch, INT32); break;
    case UINT32: widen_as(matrix, stage, out, pitch, UINT32); break;
    case INT64: widen_as(matrix, stage, out, pitch, INT64); break;
    case UINT64: widen_as(matrix, stage, out, pitch, UINT64); break;
    default:
        read_narrow(matrix, stage, no_shift, no_shift, (float *)narrow, STAGE_COLUMNS);
        for (ptrdiff_t i = 0; i < stage.rows; i++) {
            for (ptrdiff_t j = 0; j < stage.columns; j += HALF_LANES)
                *doubles_at(out + i * pitch + j) = load_widened((const float *)narrow[i] + j);
        }
    }
}

/* Edit so many vectors, which are `step` values apart and share their figures. */
INLINE void edit_run(const Edits *edits, double *values, ptrdiff_t count, ptrdiff_t step,
                     int may_have_nan, Doubles fill, Doubles lower, Doubles upper) {
    const double *end = values + count * step;
    for (ptrdiff_t k = 0; k < edits->code_count; k++) {
        const double code = edits->codes[k];
        for (double *at = values; at != end; at += step)
            *doubles_at(at) = choose(*doubles_at(at) == code, fill, *doubles_at(at));
    }
    for (double *at = values; may_have_nan && at != end; at += step)
        *doubles_at(at) = choose(*doubles_at(at) != *doubles_at(at), fill, *doubles_at(at));
    for (double *at = values; edits->lower && at != end; at += step) {
        const Doubles value = *doubles_at(at);
        const Doubles bounded = choose(value > upper, upper, choose(value < lower, lower, value));
        *doubles_at(at) = bounded + (value - value); /* infinity becomes NaN, and is reported */
    }
}

static void edit_stage(const Dense *matrix, Window stage, double *out, ptrdiff_t pitch) {
    const Edits edits = matrix->edits;
    const int may_have_nan = is_float(matrix->element);
    const Doubles zeros = {0};
    for (ptrdiff_t i = 0; edits.by_rows && i < stage.rows; i++) {
        const ptrdiff_t row = stage.row + i;
        const ptrdiff_t count = round_up(stage.columns, HALF_LANES) / HALF_LANES;
        edit_run(&edits, out + i * pitch, count, HALF_LANES, may_have_nan, zeros + edits.fill[row],
                 edits.lower ? zeros + edits.lower[row] : zeros,
                 edits.lower ? zeros + edits.upper[row] : zeros);
    }
    for (ptrdiff_t j = 0; !edits.by_rows && j < stage.columns; j += HALF_LANES) {
        const ptrdiff_t column = stage.column + j;
        const ptrdiff_t count = stage.columns - j;
        edit_run(&edits, out + j, stage.rows, pitch, may_have_nan,
                 load_figures(edits.fill, column, count), load_figures(edits.lower, column, count),
                 load_figures(edits.upper, column, count));
    }
}

/* Write a window of the edited values to `out`, whose rows are `pitch` apart and aligned as
   vectors. The lanes that fill up a row's last vector are arbitrary. */
static void widen_window(const Dense *matrix, Window window, double *out, ptrdiff_t pitch) {
    for (ptrdiff_t i = 0; i < window.rows; i += STAGE_ROWS) {
        for (ptrdiff_t j = 0; j < window.columns; j += STAGE_COLUMNS) {
            const Window stage = stage_within(window, i, j);
            widen_stage(matrix, stage, out + i * pitch + j, pitch);
            if (matrix->edits.fill) edit_stage(matrix, stage, out + i * pitch + j, pitch);
        }
    }
}

/* Shift and weight a window whose values start at `first`, and are of this type. They may be `out`
   itself. The lanes that fill up a row's last vector become zero. */
INLINE void shift_doubles(const Dense *matrix, Window window, const char *first, ptrdiff_t down,
                          ptrdiff_t across, double *out, ptrdiff_t pitch, Element element) {
    const int by_rows = matrix->row_shift || matrix->factors;
    for (ptrdiff_t j = 0; j < window.columns; j += HALF_LANES) {
        const ptrdiff_t count = window.columns - j;
        const Doubles shift = load_figures(matrix->column_shift, window.column + j, count);
        const int is_usual = count >= HALF_LANES && !by_rows && across == element_bytes(element);
        for (ptrdiff_t i = 0; is_usual && i < window.rows; i++) {
            const char *from = first + i * down + j * element_bytes(element);
            *doubles_at(out + i * pitch + j) =
                load_doubles(from, element_bytes(element), HALF_LANES, element) - shift;
        }
        if (is_usual) continue;
        Longs is_inside = {0};
        for (ptrdiff_t lane = 0; lane < smaller(count, HALF_LANES); lane++) is_inside[lane] = -1;
        for (ptrdiff_t i = 0; i < window.rows; i++) {
            const double row_shift = matrix->row_shift ? matrix->row_shift[window.row + i] : 0;
            const double factor = matrix->factors ? matrix->factors[window.row + i] : 1;
            const Doubles values = load_doubles(first + i * down + j * across, across, count, element);
            *doubles_at(out + i * pitch + j) =
                choose(is_inside, (values - shift - row_shift) * factor, (Doubles){0});
        }
    }
}

/* Write a window of B to `out`, whose rows are `pitch` apart and aligned as vectors. */
static void read_doubles(const Dense *matrix, Window window, double *out, ptrdiff_t pitch) {
    const ptrdiff_t down = matrix->row_stride;
    const ptrdiff_t across = matrix->column_stride;
    const char *first = matrix->values + window.row * down + window.column * across;
    if (matrix->element == FLOAT64 && !matrix->edits.fill) {
        shift_doubles(matrix, window, first, down, across, out, pitch, FLOAT64);
    } else if (has_adjacent(matrix, FLOAT32)) {
        shift_doubles(matrix, window, first, down, sizeof(float), out, pitch, FLOAT32);
    } else {
        widen_window(matrix, window, out, pitch);
        shift_doubles(matrix, window, (const char *)out, pitch * sizeof(double), sizeof(double),
                      out, pitch, FLOAT64);
    }
}

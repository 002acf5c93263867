/* Forming a window of a dense matrix in float32, whatever its type, strides and edits. */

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

/* By way of float64, so that nothing is rounded before it has been shifted. */
static void read_rounded(const Dense *matrix, Window window, float *out, ptrdiff_t pitch) {
    Doubles wide[STAGE_ROWS][STAGE_COLUMNS / HALF_LANES];
    for (ptrdiff_t row = 0; row < window.rows; row += STAGE_ROWS) {
        for (ptrdiff_t column = 0; column < window.columns; column += STAGE_COLUMNS) {
            const Window stage = stage_within(window, row, column);
            const ptrdiff_t filled = round_up(stage.columns, HALF_LANES) / HALF_LANES;
            read_doubles(matrix, stage, (double *)wide, STAGE_COLUMNS);
            for (ptrdiff_t i = 0; i < stage.rows; i++) {
                HalfFloats *to = (HalfFloats *)(out + (row + i) * pitch + column);
                for (ptrdiff_t k = 0; k < filled; k++)
                    to[k] = __builtin_convertvector(wide[i][k], HalfFloats);
                if (filled % 2) to[filled] = (HalfFloats){0};
            }
        }
    }
}

/* Write a window of B to `out`, whose rows are `pitch` apart and aligned as vectors. The lanes
   that fill up a row's last vector are arbitrary. */
static void read_floats(const Reader *reader, Window window, float *out, ptrdiff_t pitch) {
    const Dense *matrix = reader->matrix;
    if (!is_narrow(matrix->element) || matrix->edits.fill) {
        read_rounded(matrix, window, out, pitch);
        return;
    }
    read_narrow(matrix, window, reader->shift_high + window.column,
                reader->shift_low + window.column, out, pitch);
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

INLINE void form_window_float(const Reader *reader, Window window, float *out, ptrdiff_t pitch) {
    read_floats(reader, window, out, pitch);
}

INLINE void form_window_double(const Reader *reader, Window window, double *out, ptrdiff_t pitch) {
    read_doubles(reader->matrix, window, out, pitch);
}

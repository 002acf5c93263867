/* Forming the rows of a CSR matrix, with every index checked; and its column totals. */

/* Derived: the top bit of a count of a column's terms. Counts are looked at once in so many rows. */
enum { FULL_TERMS = 128 };

/* One row of B at a time. A shifted column has an entry in every row, and those come last. */
typedef struct {
    const Csr *matrix;
    ptrdiff_t longest_row, shifted_count;
    ptrdiff_t start, count; /* of the present row's entries */
    ptrdiff_t *shifted_columns;
    ptrdiff_t *slots; /* for each column: 1 + its place in shifted_columns, or 0 */
    double *shifted_values;
    uint32_t *columns;
    double *values;
} CsrReader;

INLINE int64_t row_start(const Csr *matrix, ptrdiff_t row) {
    if (matrix->indptr_bytes == 4) return ((const int32_t *)matrix->indptr)[row];
    return ((const int64_t *)matrix->indptr)[row];
}

INLINE int is_valid_row(const Csr *matrix, int64_t start, int64_t stop) {
    return 0 <= start && start <= stop && stop <= matrix->entries;
}

static Status open_csr_reader(CsrReader *reader, const Csr *matrix, Workspace *space) {
    *reader = (CsrReader){.matrix = matrix};
    for (ptrdiff_t row = 0; row < matrix->rows; row++) {
        int64_t start = row_start(matrix, row);
        int64_t stop = row_start(matrix, row + 1);
        if (!is_valid_row(matrix, start, stop)) return BAD_INDPTR;
        if (stop - start > reader->longest_row) reader->longest_row = stop - start;
    }
    if (matrix->column_shift) {
        reader->slots = allocate(space, matrix->width, sizeof(ptrdiff_t));
        reader->shifted_columns = allocate(space, matrix->width, sizeof(ptrdiff_t));
        if (space->has_failed) return NO_MEMORY;
        for (ptrdiff_t j = 0; j < matrix->width; j++) {
            if (matrix->column_shift[j] == 0) continue;
            reader->shifted_columns[reader->shifted_count++] = j;
            reader->slots[j] = reader->shifted_count;
        }
    }
    ptrdiff_t capacity = reader->longest_row + reader->shifted_count;
    reader->shifted_values = allocate(space, reader->shifted_count, sizeof(double));
    reader->columns = allocate(space, capacity, sizeof(uint32_t));
    reader->values = allocate(space, capacity, sizeof(double));
    return space->has_failed ? NO_MEMORY : DONE;
}

static void read_csr_values(const Csr *matrix, ptrdiff_t start, ptrdiff_t count,
                            double *restrict out) {
#define WIDEN(Stored, convert)                                        \
    for (ptrdiff_t i = 0; i < count; i++)                             \
        out[i] = convert(((const Stored *)matrix->values)[start + i]); \
    break
    switch (matrix->element) {
    case FLOAT32: WIDEN(float, (double));
    case FLOAT64: WIDEN(double, (double));
    case BOOL: WIDEN(uint8_t, (_Bool));
    case INT8: WIDEN(int8_t, (double));
    case UINT8: WIDEN(uint8_t, (double));
    case INT16: WIDEN(int16_t, (double));
    case UINT16: WIDEN(uint16_t, (double));
    case INT32: WIDEN(int32_t, (double));
    case UINT32: WIDEN(uint32_t, (double));
    case INT64: WIDEN(int64_t, (double));
    case UINT64: WIDEN(uint64_t, (double));
    default: break; /* SciPy has no 16-bit floats, and module.c refuses them */
    }
#undef WIDEN
}

static void shift_csr_row(CsrReader *reader) {
    ptrdiff_t kept = 0;
    for (ptrdiff_t i = 0; i < reader->count; i++) {
        ptrdiff_t slot = reader->slots[reader->columns[i]];
        if (slot) {
            reader->shifted_values[slot - 1] += reader->values[i];
        } else {
            reader->columns[kept] = reader->columns[i];
            reader->values[kept++] = reader->values[i];
        }
    }
    for (ptrdiff_t i = 0; i < reader->shifted_count; i++) {
        ptrdiff_t column = reader->shifted_columns[i];
        reader->columns[kept] = (uint32_t)column;
        reader->values[kept++] = reader->shifted_values[i] - reader->matrix->column_shift[column];
        reader->shifted_values[i] = 0;
    }
    reader->count = kept;
}

/* The indices are copied and then checked, so another thread cannot spoil them afterwards. */
static Status read_csr_columns(CsrReader *reader, ptrdiff_t row) {
    const Csr *matrix = reader->matrix;
    const int64_t start = row_start(matrix, row);
    const int64_t stop = row_start(matrix, row + 1);
    if (!is_valid_row(matrix, start, stop) || stop - start > reader->longest_row) return BAD_INDPTR;
    const ptrdiff_t count = stop - start;
    uint32_t *restrict columns = reader->columns;
    /* Taken as unsigned, a negative index is above every column. */
#define COPY(Unsigned)                                                     \
    Unsigned largest = 0;                                                  \
    for (ptrdiff_t i = 0; i < count; i++) {                                \
        const Unsigned index = ((const Unsigned *)matrix->indices)[start + i]; \
        largest = index > largest ? index : largest;                       \
        columns[i] = (uint32_t)index;                                      \
    }                                                                      \
    if (count && largest >= (uint64_t)matrix->width) return BAD_INDEX
    if (matrix->index_bytes == 4) {
        COPY(uint32_t);
    } else {
        COPY(uint64_t);
    }
#undef COPY
    reader->start = start;
    reader->count = count;
    return DONE;
}

/* Finish the row whose columns were just read. */
static void form_csr_values(CsrReader *reader, ptrdiff_t row) {
    const Csr *matrix = reader->matrix;
    read_csr_values(matrix, reader->start, reader->count, reader->values);
    if (reader->shifted_count) shift_csr_row(reader);
    if (matrix->factors) {
        const double factor = matrix->factors[row];
        for (ptrdiff_t i = 0; i < reader->count; i++) reader->values[i] *= factor;
    }
}

static Status csr_squares(const Csr *matrix, double *sums, double *squares) {
    enum { TERMS_PER_FLUSH = 256 }; /* chosen: long float64 sums of equal terms drift too */
    typedef struct {
        double sum, square;
        ptrdiff_t terms, rows_seen;
    } Subtotal;
    Workspace space = {0};
    CsrReader reader;
    Subtotal *subtotals = allocate(&space, matrix->width, sizeof(Subtotal));
    Status status = open_csr_reader(&reader, matrix, &space);
    if (status != DONE) return release(&space, status);
    for (ptrdiff_t row = 0; row < matrix->rows; row++) {
        status = read_csr_columns(&reader, row);
        if (status != DONE) return release(&space, status);
        form_csr_values(&reader, row);
        const double factor = matrix->factors ? matrix->factors[row] : 1;
        for (ptrdiff_t i = 0; i < reader.count; i++) {
            const ptrdiff_t column = reader.columns[i];
            const double value = reader.values[i];
            Subtotal *subtotal = subtotals + column;
            if (subtotal->rows_seen > row) return release(&space, REPEATED_INDEX);
            subtotal->rows_seen = row + 1;
            subtotal->sum += value * factor;
            subtotal->square += value * value;
            if (++subtotal->terms == TERMS_PER_FLUSH) {
                sums[column] += subtotal->sum;
                squares[column] += subtotal->square;
                *subtotal = (Subtotal){.rows_seen = row + 1};
            }
        }
    }
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        sums[j] += subtotals[j].sum;
        squares[j] += subtotals[j].square;
    }
    return release(&space, DONE);
}

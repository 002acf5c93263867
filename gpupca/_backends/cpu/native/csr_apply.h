/* The Krylov pass over a CSR matrix, with arithmetic in REAL. TYPED gives its name a suffix.
   Each row is used twice while it is in L1: for its scores, and to add them back. */

static Status TYPED(csr_apply)(const Csr *matrix, const Pass *pass) {
    typedef REAL Reals __attribute__((vector_size(sizeof(Floats))));
    enum {
        VECTORS = GROUP * sizeof(REAL) / sizeof(Reals),
        CHAINS = 8 / VECTORS, /* derived: 8 independent sums hide the multiplier's latency */
        RUN = 256,            /* chosen: a row's entries between flushes; rows in a subtotal */
    };
    typedef union {
        Reals vectors[VECTORS];
        REAL values[GROUP];
    } Group;

    Workspace space = {0};
    CsrReader reader;
    Status status = open_csr_reader(&reader, matrix, &space);
    if (status != DONE) return release(&space, status);
    REAL *formed = allocate(&space, reader.longest_row + reader.shifted_count, sizeof(REAL));
    Reals *restrict subtotals = allocate(&space, matrix->width, sizeof(Group));
    /* A column is flushed when its count of terms wraps around, at 256. */
    uint8_t *restrict terms = allocate(&space, matrix->width, sizeof(uint8_t));
    Reals *restrict vectors = allocate(&space, matrix->width, sizeof(Group));
    double *product = allocate(&space, matrix->width * GROUP, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    double center[GROUP] = {0};
    memcpy(center, pass->center, pass->count * sizeof(double));
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        for (ptrdiff_t k = 0; k < pass->count; k++)
            ((REAL *)vectors)[j * GROUP + k] = (REAL)pass->vectors[k * matrix->width + j];
    }
    const ptrdiff_t *columns = reader.columns;
    const Element real = sizeof(REAL) == sizeof(float) ? FLOAT32 : FLOAT64;
    const int is_stored_as_needed =
        matrix->element == real && !reader.shifted_count && !matrix->factors;
    double sums[GROUP] = {0};

    for (ptrdiff_t row = 0; row < matrix->rows; row++) {
        status = read_csr_columns(&reader, row);
        if (status != DONE) return release(&space, status);
        const REAL *values = formed;
        if (is_stored_as_needed) {
            values = (const REAL *)matrix->values + reader.start;
        } else {
            form_csr_values(&reader, row);
            for (ptrdiff_t i = 0; i < reader.count; i++) formed[i] = (REAL)reader.values[i];
        }
        const ptrdiff_t count = reader.count;
        const double factor = matrix->factors ? matrix->factors[row] : 1;

        double totals[GROUP];
        for (int k = 0; k < GROUP; k++) totals[k] = -factor * center[k];
        for (ptrdiff_t start = 0; start < count; start += RUN) {
            const ptrdiff_t stop = smaller(start + RUN, count);
            Reals chains[CHAINS][VECTORS] = {{{0}}};
            ptrdiff_t i = start;
            for (; i + CHAINS <= stop; i += CHAINS) {
                UNROLLED for (int c = 0; c < CHAINS; c++) {
                    /* The second loop over this row will need it. */
                    __builtin_prefetch(subtotals + columns[i + c] * VECTORS, 1);
                    UNROLLED for (int k = 0; k < VECTORS; k++)
                        chains[c][k] += vectors[columns[i + c] * VECTORS + k] * values[i + c];
                }
            }
            for (; i < stop; i++) {
                UNROLLED for (int k = 0; k < VECTORS; k++)
                    chains[0][k] += vectors[columns[i] * VECTORS + k] * values[i];
            }
            Group run;
            UNROLLED for (int k = 0; k < VECTORS; k++) {
                UNROLLED for (int c = 1; c < CHAINS; c++) chains[0][k] += chains[c][k];
                run.vectors[k] = chains[0][k];
            }
            for (int k = 0; k < GROUP; k++) totals[k] += run.values[k];
        }

        Group rounded;
        for (int k = 0; k < GROUP; k++) {
            rounded.values[k] = (REAL)totals[k];
            sums[k] += factor * rounded.values[k];
        }
        if (row % RUN == 0) {
            for (int k = 0; k < pass->count; k++) pass->sums[k] += sums[k];
            memset(sums, 0, sizeof sums);
        }

        Reals scores[VECTORS];
        UNROLLED for (int k = 0; k < VECTORS; k++) scores[k] = rounded.vectors[k];
        for (ptrdiff_t i = 0; i < count; i++) {
            const ptrdiff_t column = columns[i];
            const REAL value = values[i];
            Reals *subtotal = subtotals + column * VECTORS;
            UNROLLED for (int k = 0; k < VECTORS; k++) subtotal[k] += scores[k] * value;
            if (__builtin_expect(++terms[column] == 0, 0)) {
                for (int k = 0; k < GROUP; k++)
                    product[column * GROUP + k] += ((REAL *)subtotal)[k];
                memset(subtotal, 0, sizeof(Group));
            }
        }
    }
    for (int k = 0; k < pass->count; k++) pass->sums[k] += sums[k];
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        for (ptrdiff_t k = 0; k < pass->count; k++)
            pass->product[k * matrix->width + j] +=
                product[j * GROUP + k] + ((REAL *)subtotals)[j * GROUP + k];
    }
    return release(&space, DONE);
}

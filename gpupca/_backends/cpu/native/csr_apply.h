/* The Krylov pass over a CSR matrix, with arithmetic in REAL. TYPED gives its name a suffix.
   Each row is used twice while it is in L1: for its scores, and to add them back. */

/* The values of a row of B: where they lie if they can be used so, and otherwise in `formed`. */
INLINE const REAL *TYPED(read_csr_row)(CsrReader *reader, ptrdiff_t row, REAL *formed,
                                       Status *status) {
    const Csr *matrix = reader->matrix;
    const Element real = sizeof(REAL) == sizeof(float) ? FLOAT32 : FLOAT64;
    *status = read_csr_columns(reader, row);
    if (*status != DONE) return NULL;
    if (matrix->element == real && !reader->shifted_count && !matrix->factors)
        return (const REAL *)matrix->values + reader->start;
    form_csr_values(reader, row);
    for (ptrdiff_t i = 0; i < reader->count; i++) formed[i] = (REAL)reader->values[i];
    return formed;
}

/* Move to the product each subtotal that has FULL_TERMS terms or more. */
static void TYPED(flush_full)(REAL *subtotals, uint8_t *terms, ptrdiff_t width, double *product) {
    for (ptrdiff_t start = 0; start < width; start += sizeof(uint64_t)) {
        uint64_t eight;
        memcpy(&eight, terms + start, sizeof eight);
        for (eight &= 0x0101010101010101u * FULL_TERMS; eight; eight &= eight - 1) {
            const ptrdiff_t column = start + __builtin_ctzll(eight) / 8;
            for (int k = 0; k < GROUP; k++) {
                product[column * GROUP + k] += subtotals[column * GROUP + k];
                subtotals[column * GROUP + k] = 0;
            }
            terms[column] = 0;
        }
    }
}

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
    const uint32_t *columns = reader.columns;
    double sums[GROUP] = {0};

    for (ptrdiff_t row = 0; row < matrix->rows; row++) {
        const REAL *values = TYPED(read_csr_row)(&reader, row, formed, &status);
        if (status != DONE) return release(&space, status);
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
                    const size_t column = columns[i + c];
                    terms[column]++;
                    UNROLLED for (int k = 0; k < VECTORS; k++)
                        chains[c][k] += vectors[column * VECTORS + k] * values[i + c];
                }
            }
            for (; i < stop; i++) {
                terms[columns[i]]++;
                UNROLLED for (int k = 0; k < VECTORS; k++)
                    chains[0][k] += vectors[(size_t)columns[i] * VECTORS + k] * values[i];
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
        _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < count; i++) {
            const size_t column = columns[i];
            UNROLLED for (int k = 0; k < VECTORS; k++)
                subtotals[column * VECTORS + k] += scores[k] * values[i];
            
        }
        if ((row + 1) % FULL_TERMS == 0)
            TYPED(flush_full)((REAL *)subtotals, terms, matrix->width, product);
    }
    for (int k = 0; k < pass->count; k++) pass->sums[k] += sums[k];
    for (ptrdiff_t j = 0; j < matrix->width; j++) {
        for (ptrdiff_t k = 0; k < pass->count; k++)
            pass->product[k * matrix->width + j] +=
                product[j * GROUP + k] + ((REAL *)subtotals)[j * GROUP + k];
    }
    return release(&space, DONE);
}

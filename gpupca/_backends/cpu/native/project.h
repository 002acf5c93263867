/* Scores, with arithmetic in REAL. TYPED gives each name a suffix. A register holds several scores
   of one row, to which each of the row's values adds a multiple of a row of the matrix. */

#define Reals TYPED(Reals)
#define STEP ((ptrdiff_t)(sizeof(Reals) / sizeof(REAL)))
#define TILE_ROWS (2 * PASS_TILE)                  /* derived: the totals fill the registers */
#define BLOCK_ROWS 48                              /* chosen: a multiple of TILE_ROWS and LANES */
#define TERMS ((ptrdiff_t)(384 / sizeof(REAL)))    /* chosen: a window then takes half of L1 */
#define CSR_TERMS 256                              /* chosen: in one running sum */

/* The matrix with its rows padded to whole registers, and then one more row, which is -minus. */
static Reals *TYPED(pad)(const Projection *task, ptrdiff_t width, Workspace *space) {
    const ptrdiff_t padded = round_up(task->count, STEP);
    REAL *copy = allocate(space, (width + 1) * padded, sizeof(REAL));
    if (!copy) return NULL;
    for (ptrdiff_t j = 0; j < width; j++)
        memcpy(copy + j * padded, (const REAL *)task->matrix + j * task->count,
               task->count * sizeof(REAL));
    for (ptrdiff_t k = 0; k < task->count; k++)
        copy[width * padded + k] = -((const REAL *)task->minus)[k];
    return (Reals *)copy;
}

/* Rows are stored in order, so a register's spare lanes may spill into those that come later. */
INLINE void TYPED(store_scores)(const Projection *task, ptrdiff_t row, ptrdiff_t rows,
                                const Reals *totals) {
    REAL *scores = (REAL *)task->scores + row * task->count;
    if (round_up(task->count, STEP) > (rows - row) * task->count) {
        memcpy(scores, totals, task->count * sizeof(REAL));
        return;
    }
    for (ptrdiff_t k = 0; k < task->count; k += STEP)
        memcpy(scores + k, totals + k / STEP, sizeof(Reals));
}

/* totals = start + values @ matrix, for TILE_ROWS rows and `count` registers of each. */
INLINE void TYPED(project_tile)(const REAL *values, const Reals *matrix, ptrdiff_t terms,
                                ptrdiff_t vectors, const Reals *start, ptrdiff_t start_pitch,
                                Reals *totals, int count) {
    Reals sums[TILE_ROWS][2] = {{{0}}};
    for (ptrdiff_t j = 0; j < terms; j++, matrix += vectors) {
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
            UNROLLED for (int k = 0; k < count; k++) sums[i][k] += matrix[k] * values[i * TERMS + j];
        }
    }
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
        UNROLLED for (int k = 0; k < count; k++)
            totals[i * vectors + k] = start[i * start_pitch + k] + sums[i][k];
    }
}

/* The first window of a block starts each row from `minus`, and the others from its totals. */
SEPARATE void TYPED(project_window)(const REAL *formed, Window window, const Reals *matrix,
                                    const Reals *minus, ptrdiff_t vectors, Reals *totals,
                                    Prefetcher *ahead) {
    for (ptrdiff_t k = 0; k < vectors; k += 2) {
        const Reals *right = matrix + window.column * vectors + k;
        for (ptrdiff_t i = 0; i < window.rows; i += TILE_ROWS) {
            const REAL *left = formed + i * TERMS;
            Reals *to = totals + i * vectors + k;
            const Reals *start = window.column ? to : minus + k;
            const ptrdiff_t pitch = window.column ? vectors : 0;
            prefetch_some(ahead);
            if (k + 1 < vectors)
                TYPED(project_tile)(left, right, window.columns, vectors, start, pitch, to, 2);
            else TYPED(project_tile)(left, right, window.columns, vectors, start, pitch, to, 1);
        }
    }
}

static Status TYPED(dense_project)(const Dense *matrix, const Projection *task) {
    const ptrdiff_t vectors = round_up(task->count, STEP) / STEP;
    Workspace space = {0};
    const Reader reader = open_reader(matrix, &space);
    const Reals *padded = TYPED(pad)(task, matrix->width, &space);
    REAL *formed = allocate(&space, BLOCK_ROWS * TERMS, sizeof(REAL));
    Reals *totals = allocate(&space, BLOCK_ROWS * vectors, sizeof(Reals));
    if (space.has_failed) return release(&space, NO_MEMORY);
    const Reals *minus = padded + matrix->width * vectors;
    const ptrdiff_t tiles = BLOCK_ROWS / TILE_ROWS * (vectors / 2 + vectors % 2);

    for (ptrdiff_t row = 0; row < matrix->rows; row += BLOCK_ROWS) {
        for (ptrdiff_t column = 0; column < matrix->width; column += TERMS) {
            const Window window = window_at(matrix, row, BLOCK_ROWS, column, TERMS);
            const Window next = window_after(matrix, window, BLOCK_ROWS, TERMS);
            Prefetcher ahead = plan_window_prefetch(matrix, next, tiles);
            TYPED(form_window)(&reader, window, formed, TERMS);
            TYPED(project_window)(formed, window, padded, minus, vectors, totals, &ahead);
        }
        for (ptrdiff_t i = 0; i < smaller(BLOCK_ROWS, matrix->rows - row); i++)
            TYPED(store_scores)(task, row + i, matrix->rows, totals + i * vectors);
    }
    return release(&space, DONE);
}

/* Add some entries of a sparse row to `count` registers of its scores. */
INLINE void TYPED(project_entries)(const uint32_t *columns, const REAL *values, ptrdiff_t terms,
                                   const Reals *matrix, ptrdiff_t vectors, Reals *totals,
                                   int count) {
    enum { CHAINS = 4 }; /* derived: independent sums that hide the multiplier's latency */
    Reals sums[CHAINS][2] = {{{0}}};
    ptrdiff_t i = 0;
    for (; i + CHAINS <= terms; i += CHAINS) {
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            UNROLLED for (int k = 0; k < count; k++)
                sums[c][k] += matrix[columns[i + c] * vectors + k] * values[i + c];
        }
    }
    for (; i < terms; i++) {
        UNROLLED for (int k = 0; k < count; k++)
            sums[0][k] += matrix[columns[i] * vectors + k] * values[i];
    }
    UNROLLED for (int k = 0; k < count; k++)
        totals[k] += (sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k]);
}

static Status TYPED(csr_project)(const Csr *matrix, const Projection *task) {
    const ptrdiff_t vectors = round_up(task->count, STEP) / STEP;
    Workspace space = {0};
    CsrReader reader;
    Status status = open_csr_reader(&reader, matrix, &space);
    if (status != DONE) return release(&space, status);
    const Reals *padded = TYPED(pad)(task, matrix->width, &space);
    REAL *formed = allocate(&space, reader.longest_row + reader.shifted_count, sizeof(REAL));
    Reals *totals = allocate(&space, vectors, sizeof(Reals));
    if (space.has_failed) return release(&space, NO_MEMORY);

    for (ptrdiff_t row = 0; row < matrix->rows; row++) {
        const REAL *values = TYPED(read_csr_row)(&reader, row, formed, &status);
        if (status != DONE) return release(&space, status);
        memcpy(totals, padded + matrix->width * vectors, vectors * sizeof(Reals));
        for (ptrdiff_t i = 0; i < reader.count; i += CSR_TERMS) {
            const uint32_t *columns = reader.columns + i;
            const ptrdiff_t terms = smaller(CSR_TERMS, reader.count - i);
            for (ptrdiff_t k = 0; k < vectors; k += 2) {
                const Reals *right = padded + k;
                if (k + 1 < vectors)
                    TYPED(project_entries)(columns, values + i, terms, right, vectors, totals + k, 2);
                else
                    TYPED(project_entries)(columns, values + i, terms, right, vectors, totals + k, 1);
            }
        }
        TYPED(store_scores)(task, row, matrix->rows, totals);
    }
    return release(&space, DONE);
}

#undef Reals
#undef STEP
#undef TILE_ROWS
#undef BLOCK_ROWS
#undef TERMS
#undef CSR_TERMS

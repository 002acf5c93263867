/* The Krylov pass over a dense matrix, with arithmetic in REAL. TYPED gives each name a suffix.

   The matrix is taken as lines of adjacent values: its rows, or its columns if it is column-major.
   A block of rows is swept twice while it is in the cache. One sweep takes dot products with the
   lines, and the other combines them. The memory order decides which gives the scores. */

#define Reals TYPED(Reals)
#define Sweeps TYPED(Sweeps)
typedef REAL Reals __attribute__((vector_size(sizeof(Floats))));

typedef struct {
    Blocks blocks;
    ptrdiff_t count; /* of the vectors, padded to whole bundles */
    REAL *formed;    /* the block's lines; or, if most are read in place, one window's */
    /* Operands with a number for each vector and each place along the lines, or for each line. */
    REAL *along, *across;
    REAL *subtotals;              /* of combinations, laid out as `along` */
    double *combinations, *dots; /* laid out as `along` and `across` */
} Sweeps;

INLINE Reals TYPED(load)(const REAL *from) {
    Reals values;
    memcpy(&values, from, sizeof values);
    KEEP_IN_REGISTER(values);
    return values;
}

/* Add the dot products of PASS_TILE lines with a bundle of vectors. */
SEPARATE void TYPED(dot_tile)(const REAL *lines, ptrdiff_t pitch, const REAL *vectors,
                              ptrdiff_t vector_pitch, ptrdiff_t length, double *dots,
                              ptrdiff_t count, Trickle ahead) {
    enum { STEP = sizeof(Reals) / sizeof(REAL) };
    Reals sums[PASS_TILE][BUNDLE] = {0};
    for (ptrdiff_t j = 0; j < length; j += STEP) {
        fetch_next(&ahead);
        Reals values[PASS_TILE];
        UNROLLED for (int i = 0; i < PASS_TILE; i++) values[i] = TYPED(load)(lines + i * pitch + j);
        UNROLLED for (int k = 0; k < BUNDLE; k++) {
            const Reals vector = TYPED(load)(vectors + k * vector_pitch + j);
            UNROLLED for (int i = 0; i < PASS_TILE; i++) sums[i][k] += values[i] * vector;
        }
    }
    UNROLLED for (int i = 0; i < PASS_TILE; i++) {
        REAL totals[BUNDLE];
        TYPED(total_each)(sums[i], totals);
        UNROLLED for (int k = 0; k < BUNDLE; k++) dots[i * count + k] += totals[k];
    }
}

/* Add a bundle of combinations of the lines, over PASS_TILE registers' worth of their length. */
SEPARATE void TYPED(combine_tile)(const REAL *lines, ptrdiff_t pitch, const REAL *weights,
                                  ptrdiff_t count, ptrdiff_t line_count, REAL *out,
                                  ptrdiff_t out_pitch, ptrdiff_t lookahead, Trickle ahead) {
    enum { STEP = sizeof(Reals) / sizeof(REAL) };
    Reals sums[BUNDLE][PASS_TILE] = {0};
    for (ptrdiff_t line = 0; line < line_count; line++, weights += count, lines += pitch) {
        fetch_next(&ahead);
        UNROLLED for (int i = 0; i < FETCHES_PER_TERM; i++)
            __builtin_prefetch((const void *)((uintptr_t)lines + lookahead + i * CACHE_LINE));
        Reals values[PASS_TILE];
        UNROLLED for (int i = 0; i < PASS_TILE; i++) values[i] = TYPED(load)(lines + i * STEP);
        UNROLLED for (int k = 0; k < BUNDLE; k++) {
            UNROLLED for (int i = 0; i < PASS_TILE; i++) sums[k][i] += values[i] * weights[k];
        }
    }
    UNROLLED for (int k = 0; k < BUNDLE; k++) {
        Reals *totals = (Reals *)(out + k * out_pitch);
        UNROLLED for (int i = 0; i < PASS_TILE; i++) totals[i] += sums[k][i];
    }
}

static void TYPED(flush)(const Sweeps *work) {
    for (ptrdiff_t i = 0; i < work->count * work->blocks.pitch; i++) {
        work->combinations[i] += work->subtotals[i];
        work->subtotals[i] = 0;
    }
}

/* One sweep over a block, window by window. The first one forms the windows that need it. */
static void TYPED(sweep_block)(Sweeps *work, Window block, int is_combining, int is_first) {
    enum { TILE_LENGTH = TILE_BYTES / sizeof(REAL) };
    Blocks *blocks = &work->blocks;
    const ptrdiff_t count = work->count;
    const ptrdiff_t bytes_per_vector = TILE_BYTES / count;
    Window window = window_within(block, block.row, block.column, TILE_LENGTH);
    for (; window.rows > 0; window = next_window(block, window, TILE_LENGTH)) {
        const ptrdiff_t line = window.row - block.row;
        const ptrdiff_t place = window.column - block.column;
        const REAL *lines = in_place(blocks, window, TILE_LENGTH);
        ptrdiff_t pitch = blocks->lines.row_stride / (ptrdiff_t)sizeof(REAL);
        if (!lines) {
            REAL *formed = work->formed;
            pitch = blocks->formed_pitch;
            if (!blocks->is_plain) formed += line * pitch + place;
            if (is_first || blocks->is_plain)
                TYPED(form_window)(&blocks->reader, window, formed, pitch);
            lines = formed;
        }
        const ptrdiff_t length = round_up(window.columns, TILE_LENGTH);
        if (is_combining) {
            for (ptrdiff_t j = 0; j < length; j += TILE_LENGTH) {
                for (ptrdiff_t k = 0; k < count; k += BUNDLE) {
                    /* Between them, the bundles fetch all of a tile that comes a little later. */
                    const ptrdiff_t lookahead = TILE_BYTES * LOOKAHEAD_TILES + k * bytes_per_vector;
                    TYPED(combine_tile)(
                        lines + j, pitch, work->across + line * count + k, count, window.rows,
                        work->subtotals + k * blocks->pitch + place + j, blocks->pitch, lookahead,
                        next_trickle(blocks, window.rows));
                }
            }
            const int is_last_of_lines = place + window.columns == block.columns;
            if (is_last_of_lines && ++blocks->combined % WINDOWS_PER_FLUSH == 0) TYPED(flush)(work);
        } else {
            for (ptrdiff_t i = 0; i < window.rows; i += PASS_TILE) {
                for (ptrdiff_t k = 0; k < count; k += BUNDLE)
                    TYPED(dot_tile)(lines + i * pitch, pitch,
                                    work->along + k * blocks->pitch + place, blocks->pitch, length,
                                    work->dots + (line + i) * count + k, count,
                                    next_trickle(blocks, length * sizeof(REAL) / sizeof(Reals)));
            }
        }
    }
}

/* Center the block's products with the vectors, and weight them for the second sweep. The factors
   go here twice, since the lines are formed without them. */
static void TYPED(finish_scores)(const Pass *pass, const double *factors, ptrdiff_t rows,
                                 Strides strides, double *products, REAL *scores) {
    for (ptrdiff_t k = 0; k < pass->count; k++) {
        double sum = 0;
        for (ptrdiff_t i = 0; i < rows; i++) {
            const ptrdiff_t at = i * strides.place + k * strides.vector;
            const double factor = factors ? factors[i] : 1;
            scores[at] = (REAL)((products[at] - pass->center[k]) * factor * factor);
            sum += scores[at];
        }
        pass->sums[k] += sum;
    }
}

static Status TYPED(dense_apply)(const Dense *matrix, const Pass *pass) {
    const ptrdiff_t width = matrix->width;
    const ptrdiff_t count = round_up(pass->count, BUNDLE);
    if (count == 0) return DONE;
    Workspace space = {0};
    Sweeps work = {.count = count};
    Blocks *blocks = &work.blocks;
    open_blocks(blocks, matrix, sizeof(REAL), count, &space);
    const ptrdiff_t along_size = count * blocks->pitch;
    const ptrdiff_t across_size = count * blocks->most_lines;
    const ptrdiff_t formed_lines = blocks->is_plain ? PASS_LINES : blocks->most_lines;
    work.formed = allocate(&space, formed_lines * blocks->formed_pitch, sizeof(REAL));
    work.along = allocate(&space, along_size, sizeof(REAL));
    work.across = allocate(&space, across_size, sizeof(REAL));
    work.subtotals = allocate(&space, along_size, sizeof(REAL));
    work.combinations = allocate(&space, along_size, sizeof(double));
    work.dots = allocate(&space, across_size, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);

    const int by_columns = blocks->by_columns;
    const Strides along = {.place = 1, .vector = blocks->pitch};
    const Strides across = {.place = count, .vector = 1};
    const Strides of_columns = by_columns ? across : along;
    REAL *vectors = by_columns ? work.across : work.along;
    for (ptrdiff_t k = 0; k < pass->count; k++) {
        for (ptrdiff_t j = 0; j < width; j++)
            vectors[j * of_columns.place + k * of_columns.vector] =
                (REAL)pass->vectors[k * width + j];
    }

    for (ptrdiff_t row = 0; row < matrix->rows; row += blocks->rows) {
        const ptrdiff_t rows = smaller(blocks->rows, matrix->rows - row);
        const double *factors = matrix->factors ? matrix->factors + row : NULL;
        const Window block = start_block(blocks, row);
        TYPED(sweep_block)(&work, block, by_columns, 1);
        if (by_columns) {
            TYPED(flush)(&work);
            memset(work.along, 0, along_size * sizeof(REAL));
            TYPED(finish_scores)(pass, factors, rows, along, work.combinations, work.along);
            memset(work.combinations, 0, along_size * sizeof(double));
        } else {
            TYPED(finish_scores)(pass, factors, rows, across, work.dots, work.across);
            memset(work.dots, 0, across_size * sizeof(double));
        }
        TYPED(sweep_block)(&work, block, !by_columns, 0);
    }

    TYPED(flush)(&work);
    const double *product = by_columns ? work.dots : work.combinations;
    for (ptrdiff_t k = 0; k < pass->count; k++) {
        for (ptrdiff_t j = 0; j < width; j++)
            pass->product[k * width + j] += product[j * of_columns.place + k * of_columns.vector];
    }
    return release(&space, DONE);
}

#undef Reals
#undef Sweeps

/* B'B from products of 16-bit integers, one block of rows at a time. */

enum {
    GRAM_ROWS = 256,       /* chosen: in a block. Longer blocks are rounded more coarsely. */
    PAIRS = GRAM_ROWS / 2, /* two rows share each 32-bit lane */
    PANEL = 2 * LANES,     /* columns that are packed together, and the width of a tile */
    MIRROR_STRIP = 32,     /* chosen: rows that are mirrored together, to stay in L1 */
    QUAD = 4,              /* rows that are worked on together: two pairs */
    PAIRS_PER_PREFETCH = 64, /* chosen */
    /* Derived: blocks in a 32-bit total. 64 * 256 * 255^2 is below 2^31. */
    BLOCKS_PER_FLUSH = 64,
};

/* Derived: rounding adds at most sqrt(GRAM_ROWS) to this norm of a column, so each value fits in
   int16 and, by the Cauchy-Schwarz inequality, each sum of products in int32. */
#define SCALED_NORM 32700.0f
/* Derived: this outweighs any squares lost to underflow, and keeps a step's square normal. */
#define LEAST_SQUARES 0x1p-90f
/* Chosen: a column whose squares total less than this is reported as having underflowed. */
#define UNDERFLOW_SQUARES 0x1p-80

typedef struct {
    Reader reader;
    int is_exact;
    ptrdiff_t panels;
    ptrdiff_t pairs;  /* of rows in this block: an even number */
    float *strip;     /* GRAM_ROWS x PANEL */
    Words *packed;    /* panels x PAIRS x 2 */
    float *steps;     /* for each column: what 1 stands for in this block */
    uint32_t *random; /* for each column: the state of its dither */
    uint32_t *own_products; /* for each column: of each even pair of rows with the next */
    char *has_outlier;      /* for each LANES columns: whether a sum of two may overflow */
    Words *tiles;     /* the upper triangle by PANEL x PANEL squares: int32 if exact, else float32 */
} Gram;

/* SplitMix64, which makes unrelated states of adjacent seeds and columns. */
static uint64_t scramble(uint64_t bits) {
    bits += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/* Marsaglia's xorshift32 in each lane. */
INLINE Words next_random(Words state) {
    state ^= state << 13;
    state ^= state >> 17;
    return state ^ state << 5;
}

/* One panel of a block, as float32 rows from which a shift is still to be subtracted. */
typedef struct {
    const char *values;
    ptrdiff_t row_stride, rows, column;
    const float *shift, *weights; /* each may be NULL */
} Panel;

INLINE Floats value_at(const Panel *panel, ptrdiff_t row, int vector) {
    const char *from = panel->values + row * panel->row_stride + vector * sizeof(Floats);
    if (!panel->shift) return load_floats(from);
    return load_floats(from) - load_floats(panel->shift + vector * LANES);
}

/* What is known of LANES columns of a block. */
typedef struct {
    Floats sums, squares;
    Ints peak;  /* the bits of a number that no value's square exceeds */
    Words bits; /* of all the values together */
} Tally;

/* Add a tally to the totals, and choose the steps of its columns. */
INLINE void choose_steps(Gram *work, Tally tally, ptrdiff_t column, const GramTotals *totals) {
    float sum[LANES], square[LANES], step[LANES];
    memcpy(sum, &tally.sums, sizeof sum);
    memcpy(square, &tally.squares, sizeof square);
    for (int lane = 0; lane < LANES; lane++)
        step[lane] = sqrtf(square[lane] + LEAST_SQUARES) / SCALED_NORM;
    const Ints is_nonzero = tally.bits << 1 != 0;
    *(Ints *)(work->steps + column) = (Ints)load_floats(step) & is_nonzero;

    /* Values of up to half the norm take up to half of int16's range. */
    const Ints is_large = (Floats)tally.peak > (tally.squares + LEAST_SQUARES) / 4;
    const ptrdiff_t count = smaller(LANES, work->reader.matrix->width - column);
    int has_outlier = 0;
    for (ptrdiff_t lane = 0; lane < count; lane++) {
        const ptrdiff_t j = column + lane;
        totals->sums[j] += sum[lane];
        totals->squares[j] += square[lane];
        if (!work->is_exact && work->steps[j] > totals->steps[j]) totals->steps[j] = work->steps[j];
        has_outlier |= is_large[lane];
    }
    work->has_outlier[column / LANES] = has_outlier && !work->is_exact;
}

INLINE void measure_panel(Gram *work, const Panel *panel, const GramTotals *totals) {
    Tally tallies[2] = {0};
    for (ptrdiff_t row = 0; row < panel->rows; row += QUAD) {
        UNROLLED for (int k = 0; k < 2; k++) {
            Floats sums, squares;
            UNROLLED for (int i = 0; i < QUAD; i++) {
                const Floats values = value_at(panel, row + i, k);
                const Floats weighted = panel->weights ? values * panel->weights[row + i] : values;
                sums = i ? sums + weighted : weighted;
                squares = i ? squares + values * values : values * values;
                tallies[k].bits |= (Words)values;
            }
            tallies[k].sums += sums;
            tallies[k].squares += squares;
            tallies[k].peak = larger_ints(tallies[k].peak, (Ints)squares);
        }
    }
    UNROLLED for (int k = 0; k < 2; k++) choose_steps(work, tallies[k], panel->column + k * LANES, totals);
}

/* Round two rows to whole steps: up or down at random, so as to be right on average. In fixed point
   with 16 bits of fraction, that is adding 16 random bits and dropping them. */
INLINE Words round_pair(Floats even, Floats odd, Floats scales, Words random) {
    const Words low = (Words)truncate_floats(even * scales) + (random & 0xffff);
    const Words high = (Words)truncate_floats(odd * scales) + (random >> 16);
    return join_halves(low >> 16, high);
}

INLINE Words exact_pair(Floats even, Floats odd) {
    return join_halves((Words)truncate_floats(even), (Words)truncate_floats(odd) << 16);
}

INLINE void pack_integers(Gram *work, const Panel *panel, int is_exact) {
    const ptrdiff_t column = panel->column;
    Words *restrict packed = work->packed + column / PANEL * PAIRS * 2;
    Words *states = (Words *)(work->random + column);
    Words random[2] = {states[0], states[1]};
    Words own[2] = {{0}};
    Floats scales[2];
    UNROLLED for (int k = 0; k < 2; k++) {
        Floats steps = load_floats(work->steps + column + k * LANES);
        scales[k] = (Floats)((Ints)(0x1p16f / steps) & (steps > 0));
    }
    for (ptrdiff_t row = 0; row < panel->rows; row += QUAD) {
        UNROLLED for (int k = 0; k < 2; k++) {
            Words pairs[2];
            UNROLLED for (int i = 0; i < 2; i++) {
                const Floats even = value_at(panel, row + 2 * i, k);
                const Floats odd = value_at(panel, row + 2 * i + 1, k);
                if (!is_exact) random[k] = next_random(random[k]);
                pairs[i] = is_exact ? exact_pair(even, odd) : round_pair(even, odd, scales[k], random[k]);
                packed[row + 2 * i + k] = pairs[i];
            }
            if (TRADES_MULTIPLIES) own[k] = add_pair_products(own[k], pairs[0], pairs[1]);
        }
    }
    UNROLLED for (int k = 0; k < 2; k++) {
        states[k] = random[k];
        *(Words *)(work->own_products + column + k * LANES) = own[k];
    }
}

/* Plain float32 values are read twice where they lie, which is faster than copying them. */
SEPARATE void pack_in_place(Gram *work, Window window, const GramTotals *totals) {
    const Reader *reader = &work->reader;
    const Dense *matrix = reader->matrix;
    float shift[PANEL]; /* a copy, which the compiler can keep in registers */
    memcpy(shift, reader->shift_high + window.column, sizeof shift);
    const char *first = matrix->values + window.row * matrix->row_stride + window.column * sizeof(float);
    const Panel panel = {first, matrix->row_stride, GRAM_ROWS, window.column, shift, NULL};
    measure_panel(work, &panel, totals);
    pack_integers(work, &panel, 0);
}

SEPARATE void pack_copied(Gram *work, Window window, const GramTotals *totals) {
    const double *factors = work->reader.matrix->factors;
    const ptrdiff_t rows = round_up(window.rows, QUAD);
    read_window(&work->reader, window, work->strip, PANEL);
    memset(work->strip + window.rows * PANEL, 0, (rows - window.rows) * PANEL * sizeof(float));
    Panel panel = {(const char *)work->strip, PANEL * sizeof(float), rows, window.column, NULL, NULL};
    if (factors) {
        float weights[GRAM_ROWS] = {0};
        for (ptrdiff_t i = 0; i < window.rows; i++) weights[i] = (float)factors[window.row + i];
        Panel weighted = panel;
        weighted.weights = weights;
        measure_panel(work, &weighted, totals);
    } else {
        measure_panel(work, &panel, totals);
    }
    if (work->is_exact) pack_integers(work, &panel, 1);
    else pack_integers(work, &panel, 0);
}

static void pack_block(Gram *work, ptrdiff_t row, const GramTotals *totals) {
    const Dense *matrix = work->reader.matrix;
    const int is_plain = has_adjacent(matrix, FLOAT32) && work->reader.has_short_shift &&
                         !matrix->row_shift && !matrix->factors && !work->is_exact;
    for (ptrdiff_t column = 0; column < matrix->width; column += PANEL) {
        const Window window = window_at(matrix, row, GRAM_ROWS, column, PANEL);
        const int is_whole = window.rows == GRAM_ROWS && window.columns == PANEL;
        if (is_plain && is_whole) pack_in_place(work, window, totals);
        else pack_copied(work, window, totals);
    }
}

typedef Words TileSums[GRAM_TILE_ROWS][2];

INLINE Words repeated(uint32_t word) { return (Words){0} + word; }

/* Add the products of two pairs of rows. */
INLINE void add_direct(TileSums sums, const uint32_t *left, const Words *right, int vectors) {
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
            const Words a = repeated(left[pair * PANEL + i]);
            UNROLLED for (int k = 0; k < vectors; k++)
                sums[i][k] = add_pair_products(sums[i][k], a, right[2 * pair + k]);
        }
    }
}

#if TRADES_MULTIPLIES
/* The same with half the multiplies, by Winograd's identity
   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The caller subtracts the last two terms. */
INLINE void add_crossed(TileSums sums, const uint32_t *left, const Words *right, int vectors) {
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
        const Words a0 = repeated(left[i]);
        const Words a1 = repeated(left[PANEL + i]);
        UNROLLED for (int k = 0; k < vectors; k++)
            sums[i][k] = add_crossed_products(sums[i][k], a0, a1, right[k], right[2 + k]);
    }
}
#else
#define add_crossed add_direct /* never reached */
#endif

INLINE Words *tiles_of_panel(const Gram *work, ptrdiff_t panel) {
    return work->tiles + panel * (panel + 1) / 2 * PANEL * 2;
}

/* Add to the tile of the product that starts at this row and column, and is so many vectors wide. */
INLINE void add_to_tile(const Gram *work, size_t row, size_t column, Prefetcher *ahead, int vectors,
                        int is_crossed) {
    const size_t in_panel = column % PANEL / LANES;
    Words *tile = tiles_of_panel(work, column / PANEL) + 2 * row + in_panel;
    const uint32_t *left = (const uint32_t *)(work->packed + row / PANEL * PAIRS * 2) + row % PANEL;
    const Words *right = work->packed + column / PANEL * PAIRS * 2 + in_panel;
    const Words *own_products = (const Words *)(work->own_products + column);
    TileSums sums = {0};
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
        UNROLLED for (int k = 0; k < vectors; k++) {
            if (is_crossed) sums[i][k] = -(own_products[k] + work->own_products[row + i]);
            __builtin_prefetch(tile + 2 * i + k, 1);
        }
    }
    for (ptrdiff_t start = 0; start < work->pairs; start += PAIRS_PER_PREFETCH) {
        prefetch_some(ahead);
        const Words *end = right + 2 * smaller(PAIRS_PER_PREFETCH, work->pairs - start);
        for (; right != end; right += 4, left += 2 * PANEL) {
            if (is_crossed) add_crossed(sums, left, right, vectors);
            else add_direct(sums, left, right, vectors);
        }
    }
    const int is_exact = work->is_exact;
    const float *steps = work->steps;
    UNROLLED for (int k = 0; k < vectors; k++) {
        const Floats column_steps = load_floats(steps + column + k * LANES);
        UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
            Words *total = tile + 2 * i + k;
            const Floats scaled = __builtin_convertvector((Ints)sums[i][k], Floats) * column_steps;
            if (is_exact) *total += sums[i][k];
            else *total = (Words)((Floats)*total + scaled * steps[row + i]);
        }
    }
}

SEPARATE void multiply_tile(const Gram *work, size_t row, size_t column, int vectors, Prefetcher *ahead) {
    const char *has_outlier = work->has_outlier;
    const int is_crossed = TRADES_MULTIPLIES && !has_outlier[row / LANES] &&
                           !has_outlier[column / LANES] && !has_outlier[column / LANES + vectors - 1];
    if (is_crossed && vectors == 2) add_to_tile(work, row, column, ahead, 2, 1);
    else if (is_crossed) add_to_tile(work, row, column, ahead, 1, 1);
    else if (vectors == 2) add_to_tile(work, row, column, ahead, 2, 0);
    else add_to_tile(work, row, column, ahead, 1, 0);
}

static void multiply_block(const Gram *work, Window next) {
    const Dense *matrix = work->reader.matrix;
    ptrdiff_t tile_count = work->panels * (work->panels + 1) / 2 * (PANEL / GRAM_TILE_ROWS);
    Prefetcher ahead = plan_window_prefetch(matrix, next, tile_count * (PAIRS / PAIRS_PER_PREFETCH));
    for (ptrdiff_t start = 0; start < matrix->width; start += PANEL) {
        const ptrdiff_t middle = start + LANES;
        const ptrdiff_t end = smaller(start + PANEL, matrix->width);
        for (ptrdiff_t row = 0; row < end; row += GRAM_TILE_ROWS) {
            if (end <= middle) multiply_tile(work, row, start, 1, &ahead);
            else if (row >= middle) multiply_tile(work, row, middle, 1, &ahead);
            else multiply_tile(work, row, start, 2, &ahead);
        }
    }
}

/* Move the 32-bit totals into the float64 product's lower triangle. */
static void flush_tiles(const Gram *work, double *product) {
    const ptrdiff_t width = work->reader.matrix->width;
    for (ptrdiff_t j = 0; j < width; j++) {
        const uint32_t *column = (const uint32_t *)tiles_of_panel(work, j / PANEL) + j % PANEL;
        for (ptrdiff_t i = 0; i <= j; i++) {
            union { uint32_t bits; int32_t exact; float rounded; } total = {column[i * PANEL]};
            product[j * width + i] += work->is_exact ? (double)total.exact : (double)total.rounded;
        }
    }
}

static void mirror_lower_triangle(double *product, ptrdiff_t width) {
    for (ptrdiff_t start = 0; start < width; start += MIRROR_STRIP) {
        for (ptrdiff_t i = 0; i < smaller(start + MIRROR_STRIP, width); i++) {
            for (ptrdiff_t j = i < start ? start : i + 1; j < smaller(start + MIRROR_STRIP, width); j++)
                product[i * width + j] = product[j * width + i];
        }
    }
}

static Status gram(const Dense *matrix, int is_exact, uint64_t seed, const GramTotals *totals) {
    const ptrdiff_t width = matrix->width;
    const ptrdiff_t padded = round_up(width, PANEL);
    const ptrdiff_t tile_values = padded * (padded + PANEL) / 2;
    Workspace space = {0};
    Gram work = {.is_exact = is_exact, .panels = padded / PANEL};
    work.reader = open_reader(matrix, &space);
    work.strip = allocate(&space, GRAM_ROWS * PANEL, sizeof(float));
    work.packed = allocate(&space, padded * PAIRS, sizeof(uint32_t));
    work.steps = allocate(&space, padded, sizeof(float));
    work.random = allocate(&space, padded, sizeof(uint32_t));
    work.own_products = allocate(&space, padded, sizeof(uint32_t));
    work.has_outlier = allocate(&space, padded / LANES, sizeof(char));
    work.tiles = allocate(&space, tile_values, sizeof(uint32_t));
    if (space.has_failed) return release(&space, NO_MEMORY);
    if (width == 0) return release(&space, DONE);
    for (ptrdiff_t j = 0; j < padded; j++) /* xorshift must not start at zero */
        work.random[j] = (uint32_t)(scramble(scramble(seed) + (uint64_t)j) % UINT32_MAX) + 1;

    for (ptrdiff_t row = 0; row < matrix->rows; row += GRAM_ROWS) {
        if (row > 0 && row % (GRAM_ROWS * BLOCKS_PER_FLUSH) == 0) {
            flush_tiles(&work, totals->product);
            memset(work.tiles, 0, tile_values * sizeof(uint32_t));
        }
        ptrdiff_t rows = smaller(GRAM_ROWS, matrix->rows - row);
        pack_block(&work, row, totals);
        work.pairs = round_up(rows, QUAD) / 2;
        multiply_block(&work, window_at(matrix, row + rows, GRAM_ROWS, 0, width));
    }
    flush_tiles(&work, totals->product);
    mirror_lower_triangle(totals->product, width);
    for (ptrdiff_t j = 0; j < width; j++) {
        if (totals->steps[j] > 0 && totals->squares[j] < UNDERFLOW_SQUARES) {
            totals->squares[j] = NAN;
            totals->product[j * width + j] = NAN;
        }
    }
    return release(&space, DONE);
}

/* The first half of the Gram product: a block of rows, rounded to pairs of 16-bit integers. */

enum {
    GRAM_ROWS = 256,       /* chosen: in a block. Longer blocks are rounded more coarsely. */
    PAIRS = GRAM_ROWS / 2, /* two rows share each 32-bit lane */
    PANEL = 2 * LANES,     /* columns that are packed together, and the width of a tile */
    QUAD = 4,              /* rows that are worked on together: two pairs */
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
    Words *tiles; /* the upper triangle by PANEL x PANEL squares: int32 if exact, else float32 */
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
            Floats sums = {0}, squares = {0};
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
    UNROLLED for (int k = 0; k < 2; k++)
        choose_steps(work, tallies[k], panel->column + k * LANES, totals);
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
                pairs[i] =
                    is_exact ? exact_pair(even, odd) : round_pair(even, odd, scales[k], random[k]);
                packed[row + 2 * i + k] = pairs[i];
            }
            if (CROSSED_ROWS) own[k] = add_pair_products(own[k], pairs[0], pairs[1]);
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
    const char *first =
        matrix->values + window.row * matrix->row_stride + window.column * sizeof(float);
    const Panel panel = {first, matrix->row_stride, GRAM_ROWS, window.column, shift, NULL};
    measure_panel(work, &panel, totals);
    pack_integers(work, &panel, 0);
}

SEPARATE void pack_copied(Gram *work, Window window, const GramTotals *totals) {
    const double *factors = work->reader.matrix->factors;
    const ptrdiff_t rows = round_up(window.rows, QUAD);
    read_floats(&work->reader, window, work->strip, PANEL);
    memset(work->strip + window.rows * PANEL, 0, (rows - window.rows) * PANEL * sizeof(float));
    Panel panel = {
        (const char *)work->strip, PANEL * sizeof(float), rows, window.column, NULL, NULL};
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

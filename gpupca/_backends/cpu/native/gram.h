/* B'B from products of 16-bit integers, one block of rows at a time. */

enum {
    GRAM_ROWS = 256,       /* chosen: in a block. Longer blocks are rounded more coarsely. */
    PAIRS = GRAM_ROWS / 2, /* two rows share each 32-bit lane */
    PANEL = 2 * LANES,     /* columns that are packed together, and the width of a tile */
    STRIP = 32,            /* chosen: columns that are read together, to stay in L1 */
    SUM_CHAINS = 4,        /* derived: independent sums that hide the adder's latency */
    PAIRS_PER_PREFETCH = 32, /* chosen */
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
    float *strip;     /* GRAM_ROWS x STRIP */
    Words *packed;    /* panels x PAIRS x 2 */
    float *steps;     /* for each column: what 1 stands for in this block */
    uint32_t *random; /* for each column: the state of its dither */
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

/* Total LANES columns of the strip, and choose their steps. `weights` may be NULL. */
INLINE void measure_columns(Gram *work, const float *values, const float *weights, ptrdiff_t pairs,
                            ptrdiff_t column, const GramTotals *totals) {
    Floats sums[SUM_CHAINS] = {{0}};
    Floats squares[SUM_CHAINS] = {{0}};
    Words bits = {0};
    for (ptrdiff_t i = 0; i < 2 * pairs; i += SUM_CHAINS) {
        UNROLLED for (int k = 0; k < SUM_CHAINS; k++) {
            Floats row = *(const Floats *)(values + (i + k) * STRIP);
            sums[k] += weights ? row * weights[i + k] : row;
            squares[k] += row * row;
            bits |= (Words)row;
        }
    }
    float sum[LANES], square[LANES], step[LANES];
    Floats all_sums = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    Floats all_squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    memcpy(sum, &all_sums, sizeof sum);
    memcpy(square, &all_squares, sizeof square);
    for (int lane = 0; lane < LANES; lane++)
        step[lane] = sqrtf(square[lane] + LEAST_SQUARES) / SCALED_NORM;
    Ints is_nonzero = bits << 1 != 0;
    *(Ints *)(work->steps + column) = (Ints)load_floats(step) & is_nonzero;

    ptrdiff_t count = smaller(LANES, work->reader.matrix->width - column);
    for (ptrdiff_t lane = 0; lane < count; lane++) {
        ptrdiff_t j = column + lane;
        totals->sums[j] += sum[lane];
        totals->squares[j] += square[lane];
        if (!work->is_exact && work->steps[j] > totals->steps[j]) totals->steps[j] = work->steps[j];
    }
}

/* Round a panel of the strip to whole steps: up or down at random, so as to be right on average.
   In fixed point with 16 bits of fraction, that is adding 16 random bits and dropping them. */
static void pack_rounded(Gram *work, const float *values, ptrdiff_t pairs, ptrdiff_t column) {
    Words *packed = work->packed + column / PANEL * PAIRS * 2;
    Words *states = (Words *)(work->random + column);
    Words random[2] = {states[0], states[1]};
    Floats scales[2];
    UNROLLED for (int k = 0; k < 2; k++) {
        Floats steps = load_floats(work->steps + column + k * LANES);
        scales[k] = (Floats)((Ints)(0x1p16f / steps) & (steps > 0));
    }
    for (ptrdiff_t pair = 0; pair < pairs; pair++) {
        UNROLLED for (int k = 0; k < 2; k++) {
            const float *from = values + 2 * pair * STRIP + k * LANES;
            random[k] = next_random(random[k]);
            Words even = (Words)truncate_floats(*(const Floats *)from * scales[k]);
            Words odd = (Words)truncate_floats(*(const Floats *)(from + STRIP) * scales[k]);
            even += random[k] & 0xffff;
            odd += random[k] >> 16;
            packed[2 * pair + k] = even >> 16 | (odd & 0xffff0000);
        }
    }
    states[0] = random[0];
    states[1] = random[1];
}

static void pack_exact(Gram *work, const float *values, ptrdiff_t pairs, ptrdiff_t column) {
    Words *packed = work->packed + column / PANEL * PAIRS * 2;
    for (ptrdiff_t pair = 0; pair < pairs; pair++) {
        UNROLLED for (int k = 0; k < 2; k++) {
            const float *from = values + 2 * pair * STRIP + k * LANES;
            Words even = (Words)truncate_floats(*(const Floats *)from);
            Words odd = (Words)truncate_floats(*(const Floats *)(from + STRIP));
            packed[2 * pair + k] = (even & 0xffff) | odd << 16;
        }
    }
}

static void pack_block(Gram *work, ptrdiff_t row, ptrdiff_t rows, const GramTotals *totals) {
    const Dense *matrix = work->reader.matrix;
    const ptrdiff_t pairs = (rows + 1) / 2;
    float weights[GRAM_ROWS];
    if (matrix->factors) {
        for (ptrdiff_t i = 0; i < GRAM_ROWS; i++)
            weights[i] = i < rows ? (float)matrix->factors[row + i] : 0;
    }
    const ptrdiff_t padding = round_up(rows, SUM_CHAINS) - rows;
    memset(work->strip + rows * STRIP, 0, padding * STRIP * sizeof(float));
    for (ptrdiff_t column = 0; column < matrix->width; column += STRIP) {
        Window window = window_at(matrix, row, rows, column, STRIP);
        read_window(&work->reader, window, work->strip, STRIP);
        for (ptrdiff_t j = 0; j < window.columns; j += LANES) {
            const float *values = work->strip + j;
            if (matrix->factors) measure_columns(work, values, weights, pairs, column + j, totals);
            else measure_columns(work, values, NULL, pairs, column + j, totals);
        }
        for (ptrdiff_t j = 0; j < window.columns; j += PANEL) {
            if (work->is_exact) pack_exact(work, work->strip + j, pairs, column + j);
            else pack_rounded(work, work->strip + j, pairs, column + j);
        }
    }
}

/* Add GRAM_TILE_ROWS rows of the product, from `row` on, to the tile of one panel's columns.
   Only the vectors from `first` to before `last` are made, of the panel's two. */
INLINE void multiply_tile(const Gram *work, ptrdiff_t row, ptrdiff_t panel, ptrdiff_t pairs,
                          Words *tile, Prefetcher *ahead, int first, int last) {
    const uint32_t *left = (const uint32_t *)(work->packed + row / PANEL * PAIRS * 2) + row % PANEL;
    const Words *right = work->packed + panel * PAIRS * 2;
    Words sums[GRAM_TILE_ROWS][2];
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
        UNROLLED for (int k = 0; k < 2; k++) sums[i][k] = (Words){0};
        __builtin_prefetch(tile + 2 * i, 1);
        __builtin_prefetch(tile + 2 * i + 1, 1);
    }
    for (ptrdiff_t start = 0; start < pairs; start += PAIRS_PER_PREFETCH) {
        prefetch_some(ahead);
        const Words *end = right + 2 * smaller(PAIRS_PER_PREFETCH, pairs - start);
        _Pragma("GCC unroll 4") for (; right != end; right += 2, left += PANEL) {
            UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
                Words repeated = (Words){0} + left[i];
                UNROLLED for (int k = first; k < last; k++)
                    sums[i][k] = add_pair_products(sums[i][k], repeated, right[k]);
            }
        }
    }
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
        UNROLLED for (int k = first; k < last; k++) {
            Words *total = tile + 2 * i + k;
            if (work->is_exact) {
                *total += sums[i][k];
            } else {
                Floats steps = load_floats(work->steps + panel * PANEL + k * LANES);
                Floats scaled = __builtin_convertvector((Ints)sums[i][k], Floats) * steps;
                *total = (Words)((Floats)*total + scaled * work->steps[row + i]);
            }
        }
    }
}

INLINE Words *tiles_of_panel(const Gram *work, ptrdiff_t panel) {
    return work->tiles + panel * (panel + 1) / 2 * PANEL * 2;
}

static void multiply_block(const Gram *work, ptrdiff_t pairs, Window next) {
    const Dense *matrix = work->reader.matrix;
    ptrdiff_t tile_count = work->panels * (work->panels + 1) / 2 * (PANEL / GRAM_TILE_ROWS);
    Prefetcher ahead = plan_window_prefetch(matrix, next, tile_count * (PAIRS / PAIRS_PER_PREFETCH));
    for (ptrdiff_t panel = 0; panel < work->panels; panel++) {
        const ptrdiff_t middle = panel * PANEL + LANES;
        const ptrdiff_t end = smaller(middle + LANES, matrix->width);
        for (ptrdiff_t row = 0; row < end; row += GRAM_TILE_ROWS) {
            Words *tile = tiles_of_panel(work, panel) + 2 * row;
            if (end <= middle) multiply_tile(work, row, panel, pairs, tile, &ahead, 0, 1);
            else if (row >= middle) multiply_tile(work, row, panel, pairs, tile, &ahead, 1, 2);
            else multiply_tile(work, row, panel, pairs, tile, &ahead, 0, 2);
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
    for (ptrdiff_t start = 0; start < width; start += STRIP) {
        for (ptrdiff_t i = 0; i < smaller(start + STRIP, width); i++) {
            for (ptrdiff_t j = i < start ? start : i + 1; j < smaller(start + STRIP, width); j++)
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
    work.strip = allocate(&space, GRAM_ROWS * STRIP, sizeof(float));
    work.packed = allocate(&space, padded * PAIRS, sizeof(uint32_t));
    work.steps = allocate(&space, padded, sizeof(float));
    work.random = allocate(&space, padded, sizeof(uint32_t));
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
        pack_block(&work, row, rows, totals);
        multiply_block(&work, (rows + 1) / 2, window_at(matrix, row + rows, GRAM_ROWS, 0, width));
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

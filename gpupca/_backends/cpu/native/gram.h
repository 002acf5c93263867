/* B'B from products of 16-bit integers, one block of rows at a time. */

enum {
    PAIRS_PER_PREFETCH = 64, /* measured */
    MIRROR_STRIP = 32,       /* chosen: rows that are mirrored together, to stay in L1 */
    /* Derived: blocks in a 32-bit total. 64 * 256 * 255^2 is below 2^31. */
    BLOCKS_PER_FLUSH = 64,
};

typedef Words TileSums[GRAM_TILE_ROWS][2];

INLINE Words repeated(uint32_t word) { return (Words){0} + word; }

/* The crossed rows are spread over the tile, so that the adders and multipliers are both busy. */
INLINE int is_crossed_row(int row) { return row * CROSSED_ROWS % GRAM_TILE_ROWS < CROSSED_ROWS; }

/* Add the products of two pairs of rows. Winograd's identity does that with half the multiplies:
   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The caller subtracts the last two terms. */
INLINE void add_two_pairs(TileSums sums, const uint32_t *left, const Words *right, int vectors,
                          int is_crossed) {
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
        const Words a0 = repeated(left[i]);
        const Words a1 = repeated(left[PANEL + i]);
        UNROLLED for (int k = 0; k < vectors; k++) {
            if (is_crossed && is_crossed_row(i)) {
                sums[i][k] = add_crossed_products(sums[i][k], a0, a1, right[k], right[2 + k]);
            } else {
                sums[i][k] = add_pair_products(sums[i][k], a0, right[k]);
                sums[i][k] = add_pair_products(sums[i][k], a1, right[2 + k]);
            }
        }
    }
}

INLINE Words *tiles_of_panel(const Gram *work, ptrdiff_t panel) {
    return work->tiles + panel * (panel + 1) / 2 * PANEL * 2;
}

/* Add to the product's tile that starts at this row and column, and is so many vectors wide. */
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
            if (is_crossed && is_crossed_row(i))
                sums[i][k] = -(own_products[k] + work->own_products[row + i]);
            __builtin_prefetch(tile + 2 * i + k, 1);
        }
    }
    for (ptrdiff_t start = 0; start < work->pairs; start += PAIRS_PER_PREFETCH) {
        prefetch_some(ahead);
        const Words *end = right + 2 * smaller(PAIRS_PER_PREFETCH, work->pairs - start);
        for (; right != end; right += 4, left += 2 * PANEL)
            add_two_pairs(sums, left, right, vectors, is_crossed);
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

SEPARATE void multiply_tile(const Gram *work, size_t row, size_t column, int vectors,
                            Prefetcher *ahead) {
    const char *has_outlier = work->has_outlier;
    const int is_crossed = HAS_SPARE_ADDERS && !has_outlier[row / LANES] &&
                           !has_outlier[column / LANES] &&
                           !has_outlier[column / LANES + vectors - 1];
    if (is_crossed && vectors == 2) add_to_tile(work, row, column, ahead, 2, 1);
    else if (is_crossed) add_to_tile(work, row, column, ahead, 1, 1);
    else if (vectors == 2) add_to_tile(work, row, column, ahead, 2, 0);
    else add_to_tile(work, row, column, ahead, 1, 0);
}

static void multiply_block(const Gram *work, Window next) {
    const Dense *matrix = work->reader.matrix;
    ptrdiff_t tile_count = work->panels * (work->panels + 1) / 2 * (PANEL / GRAM_TILE_ROWS);
    Prefetcher ahead =
        plan_window_prefetch(matrix, next, tile_count * (PAIRS / PAIRS_PER_PREFETCH));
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
            for (ptrdiff_t j = i < start ? start : i + 1; j < smaller(start + MIRROR_STRIP, width);
                 j++)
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

/* Column sums and B'B in float64. It beats BLAS by shifting and packing each block in one sweep,
   and by fetching the next block while it multiplies. */

enum {
    SCATTER_ROWS = 128,  /* chosen: in a block, so that a panel stays in L1 */
    SCATTER_VECTORS = 3, /* derived: a tile's totals and operands then fill the registers */
    SCATTER_PANEL = SCATTER_VECTORS * HALF_LANES,
    SCATTER_ROWS_PER_PREFETCH = 32, /* chosen */
};

/* Form a window of B, one panel wide, and add to its column sums. */
static void pack_panel(const Dense *matrix, Window window, Doubles *packed, Doubles *sums) {
    Doubles totals[SCATTER_VECTORS] = {{0}};
    read_doubles(matrix, window, (double *)packed, SCATTER_PANEL);
    for (ptrdiff_t i = 0; i < window.rows; i++) {
        const double factor = matrix->factors ? matrix->factors[window.row + i] : 1;
        UNROLLED for (int k = 0; k < SCATTER_VECTORS; k++)
            totals[k] += packed[i * SCATTER_VECTORS + k] * factor;
    }
    UNROLLED for (int k = 0; k < SCATTER_VECTORS; k++) sums[k] += totals[k];
}

/* Add HALF_LANES rows of the product to a tile, which is `count` vectors wide. */
INLINE void scatter_tile(const double *left, const Doubles *right, ptrdiff_t rows, Doubles *tile,
                         Prefetcher *ahead, int count) {
    Doubles sums[HALF_LANES][SCATTER_VECTORS];
    UNROLLED for (int i = 0; i < HALF_LANES; i++) {
        UNROLLED for (int k = 0; k < SCATTER_VECTORS; k++) {
            sums[i][k] = (Doubles){0};
            __builtin_prefetch(tile + i * SCATTER_VECTORS + k, 1);
        }
    }
    for (ptrdiff_t start = 0; start < rows; start += SCATTER_ROWS_PER_PREFETCH) {
        prefetch_some(ahead);
        const Doubles *end =
            right + SCATTER_VECTORS * smaller(SCATTER_ROWS_PER_PREFETCH, rows - start);
        for (; right != end; right += SCATTER_VECTORS, left += SCATTER_PANEL) {
            UNROLLED for (int i = 0; i < HALF_LANES; i++) {
                UNROLLED for (int k = 0; k < count; k++) sums[i][k] += right[k] * left[i];
            }
        }
    }
    UNROLLED for (int i = 0; i < HALF_LANES; i++) {
        UNROLLED for (int k = 0; k < count; k++) tile[i * SCATTER_VECTORS + k] += sums[i][k];
    }
}

/* The upper triangle is kept as the rows of one panel after another. */
INLINE Doubles *scatter_tiles_of(Doubles *tiles, ptrdiff_t panel) {
    return tiles + panel * (panel + 1) / 2 * SCATTER_PANEL * SCATTER_VECTORS;
}

static void scatter_block(const Dense *matrix, const Doubles *packed, ptrdiff_t rows, Window next,
                          Doubles *tiles) {
    const ptrdiff_t panels = round_up(matrix->width, SCATTER_PANEL) / SCATTER_PANEL;
    const ptrdiff_t panel_vectors = SCATTER_ROWS * SCATTER_VECTORS;
    const ptrdiff_t calls = panels * panels * SCATTER_ROWS / SCATTER_ROWS_PER_PREFETCH;
    Prefetcher ahead = plan_window_prefetch(matrix, next, calls);
    for (ptrdiff_t panel = 0; panel < panels; panel++) {
        const ptrdiff_t start = panel * SCATTER_PANEL;
        const ptrdiff_t end = smaller(start + SCATTER_PANEL, matrix->width);
        const ptrdiff_t last = round_up(end - start, HALF_LANES) / HALF_LANES;
        const Doubles *right = packed + panel * panel_vectors;
        for (ptrdiff_t row = 0; row < end; row += HALF_LANES) {
            const double *left = (const double *)(packed + row / SCATTER_PANEL * panel_vectors);
            left += row % SCATTER_PANEL;
            Doubles *tile = scatter_tiles_of(tiles, panel) + row * SCATTER_VECTORS;
            const ptrdiff_t first = row < start ? 0 : (row - start) / HALF_LANES;
            if (last - first == 3) scatter_tile(left, right, rows, tile, &ahead, 3);
            else if (last - first == 2)
                scatter_tile(left, right + first, rows, tile + first, &ahead, 2);
            else scatter_tile(left, right + first, rows, tile + first, &ahead, 1);
        }
    }
}

typedef struct {
    Doubles *packed, *tiles;
    double *totals;
} ScatterBuffers;

/* The buffers start at zero, and are left so. `after` is the window to fetch at the end. */
static void scatter_one(const Dense *matrix, Window after, ScatterBuffers buffers, double *sums,
                        double *product) {
    const ptrdiff_t width = matrix->width;
    for (ptrdiff_t row = 0; row < matrix->rows; row += SCATTER_ROWS) {
        for (ptrdiff_t column = 0; column < width; column += SCATTER_PANEL) {
            Window window = window_at(matrix, row, SCATTER_ROWS, column, SCATTER_PANEL);
            Doubles *to = buffers.packed + column / HALF_LANES * SCATTER_ROWS;
            pack_panel(matrix, window, to, doubles_at(buffers.totals + column));
        }
        const ptrdiff_t rows = smaller(SCATTER_ROWS, matrix->rows - row);
        Window next = window_at(matrix, row + rows, SCATTER_ROWS, 0, width);
        scatter_block(matrix, buffers.packed, rows, next.rows ? next : after, buffers.tiles);
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        double *column = (double *)scatter_tiles_of(buffers.tiles, j / SCATTER_PANEL);
        for (ptrdiff_t i = 0; i <= j; i++) {
            double *total = column + i * SCATTER_PANEL + j % SCATTER_PANEL;
            product[j * width + i] = *total;
            *total = 0; /* the rest of a tile is never read */
        }
        sums[j] = buffers.totals[j];
        buffers.totals[j] = 0;
    }
    mirror_lower_triangle(product, width);
}

/* The rows are `count` equal matrices, each with its own row of column shifts and results. */
static Status scatter(const Dense *rows, ptrdiff_t count, double *sums, double *products) {
    const ptrdiff_t width = rows->width;
    const ptrdiff_t padded = round_up(width, SCATTER_PANEL);
    Workspace space = {0};
    ScatterBuffers buffers;
    buffers.packed = allocate(&space, padded * SCATTER_ROWS, sizeof(double));
    buffers.tiles = allocate(&space, padded * (padded + SCATTER_PANEL) / 2, sizeof(double));
    buffers.totals = allocate(&space, padded, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    if (width == 0) return release(&space, DONE);
    Dense matrix = *rows;
    matrix.rows /= count;
    for (ptrdiff_t k = 0; k < count; k++) {
        matrix.values = rows->values + k * matrix.rows * rows->row_stride;
        if (rows->column_shift) matrix.column_shift = rows->column_shift + k * width;
        if (rows->factors) matrix.factors = rows->factors + k * matrix.rows;
        const ptrdiff_t coming = k + 1 < count ? smaller(SCATTER_ROWS, matrix.rows) : 0;
        const Window after = {matrix.rows, coming, 0, width};
        scatter_one(&matrix, after, buffers, sums + k * width, products + k * width * width);
    }
    return release(&space, DONE);
}

/* Column sums and B'B in float64, of float64 or float32 values. It beats BLAS by shifting, summing
   and packing each block in one sweep, and by fetching the next block while it multiplies. */

enum {
    SCATTER_ROWS = 128,  /* chosen: in a block, so that a panel stays in L1 */
    SCATTER_VECTORS = 3, /* derived: a tile's totals and operands then fill the registers */
    SCATTER_PANEL = SCATTER_VECTORS * HALF_LANES,
    SCATTER_ROWS_PER_PREFETCH = 32, /* chosen */
};

/* Up to HALF_LANES values at any stride, followed by zeros. */
INLINE Doubles load_doubles(const char *from, ptrdiff_t stride, ptrdiff_t count, Element element) {
    Doubles values = {0};
    if (count >= HALF_LANES && stride == element_bytes(element)) {
        float singles[HALF_LANES];
        if (element == FLOAT32) return load_widened(memcpy(singles, from, sizeof singles));
        memcpy(&values, from, sizeof values);
        return values;
    }
    UNROLLED for (int lane = 0; lane < HALF_LANES; lane++) {
        union { double wide; float single; } value = {0};
        if (lane < count) memcpy(&value, from + lane * stride, element_bytes(element));
        values[lane] = element == FLOAT32 ? value.single : value.wide;
    }
    return values;
}

/* Form a window of B, one panel wide, in rows `pitch` vectors apart. Add to its column sums. */
INLINE void pack_panel(const Dense *matrix, Window window, Doubles *packed, ptrdiff_t pitch,
                       Doubles *sums, Element element, ptrdiff_t across, int by_rows) {
    Doubles shifts[SCATTER_VECTORS] = {{0}}, totals[SCATTER_VECTORS] = {{0}};
    for (ptrdiff_t j = 0; matrix->column_shift && j < window.columns; j++)
        shifts[j / HALF_LANES][j % HALF_LANES] = matrix->column_shift[window.column + j];
    for (ptrdiff_t i = 0; i < window.rows; i++) {
        const ptrdiff_t row = window.row + i;
        const char *from = matrix->values + row * matrix->row_stride + window.column * across;
        const double row_shift = by_rows && matrix->row_shift ? matrix->row_shift[row] : 0;
        const double factor = by_rows && matrix->factors ? matrix->factors[row] : 1;
        UNROLLED for (int k = 0; k < SCATTER_VECTORS; k++) {
            const ptrdiff_t count = window.columns - k * HALF_LANES;
            if (count <= 0) break;
            Doubles values = load_doubles(from + k * HALF_LANES * across, across, count, element);
            values = (values - shifts[k] - row_shift) * factor;
            totals[k] += values * factor;
            packed[i * pitch + k] = values;
        }
    }
    UNROLLED for (int k = 0; k < SCATTER_VECTORS; k++) sums[k] += totals[k];
}

/* A copy of the loops for each type, and for the usual case of each. */
static void pack_doubles(const Dense *matrix, Window window, Doubles *packed, ptrdiff_t pitch,
                         Doubles *sums) {
    const ptrdiff_t across = matrix->column_stride;
    const int is_usual =
        !matrix->row_shift && !matrix->factors && across == element_bytes(matrix->element);
    if (matrix->element == FLOAT32) {
        if (is_usual) pack_panel(matrix, window, packed, pitch, sums, FLOAT32, sizeof(float), 0);
        else pack_panel(matrix, window, packed, pitch, sums, FLOAT32, across, 1);
    } else {
        if (is_usual) pack_panel(matrix, window, packed, pitch, sums, FLOAT64, sizeof(double), 0);
        else pack_panel(matrix, window, packed, pitch, sums, FLOAT64, across, 1);
    }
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

static Status scatter(const Dense *matrix, double *sums, double *product) {
    const ptrdiff_t width = matrix->width;
    const ptrdiff_t padded = round_up(width, SCATTER_PANEL);
    Workspace space = {0};
    Doubles *packed = allocate(&space, padded * SCATTER_ROWS, sizeof(double));
    Doubles *tiles = allocate(&space, padded * (padded + SCATTER_PANEL) / 2, sizeof(double));
    double *totals = allocate(&space, padded, sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    if (width == 0) return release(&space, DONE);
    for (ptrdiff_t row = 0; row < matrix->rows; row += SCATTER_ROWS) {
        for (ptrdiff_t column = 0; column < width; column += SCATTER_PANEL) {
            Window window = window_at(matrix, row, SCATTER_ROWS, column, SCATTER_PANEL);
            Doubles *to = packed + column / HALF_LANES * SCATTER_ROWS;
            pack_doubles(matrix, window, to, SCATTER_VECTORS, doubles_at(totals + column));
        }
        const ptrdiff_t rows = smaller(SCATTER_ROWS, matrix->rows - row);
        Window next = window_at(matrix, row + rows, SCATTER_ROWS, 0, width);
        scatter_block(matrix, packed, rows, next, tiles);
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        const double *column = (const double *)scatter_tiles_of(tiles, j / SCATTER_PANEL);
        for (ptrdiff_t i = 0; i <= j; i++)
            product[j * width + i] = column[i * SCATTER_PANEL + j % SCATTER_PANEL];
        sums[j] = totals[j];
    }
    mirror_lower_triangle(product, width);
    return release(&space, DONE);
}

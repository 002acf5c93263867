/* How the dense Krylov pass cuts a matrix into blocks, and each block into windows. */

enum {
    BUNDLE = 4,                              /* vectors that are multiplied together */
    TILE_BYTES = PASS_TILE * sizeof(Floats), /* of a line, in a tile of combinations */
    FETCHES_PER_TERM = 1 + TILE_BYTES / 256, /* derived: enough to keep up with two bundles */
    LOOKAHEAD_TILES = 3,                     /* measured */
    PASS_LINES = 36,                         /* measured: in a window; a multiple of PASS_TILE */
    PASS_LENGTH = 480,      /* measured: of a window's lines; a multiple of PASS_TILE * LANES */
    WINDOWS_PER_FLUSH = 64, /* chosen: in a running sum */
    /* Measured: a block of a column-major matrix has about these bytes, in units of rows. */
    COLUMN_BLOCK_BYTES = 2 << 20,
    COLUMN_BLOCK_UNIT = 96,
};

/* Where the number for a vector and a row, or a vector and a column, lies in an operand. */
typedef struct {
    ptrdiff_t place, vector;
} Strides;

typedef struct {
    Dense lines; /* the matrix without its factors, transposed if `by_columns` */
    Reader reader;
    int by_columns;
    int is_plain;         /* whether `lines` holds the very numbers to multiply */
    ptrdiff_t rows;       /* of the matrix, in a block */
    ptrdiff_t most_lines; /* in a block, with padding */
    ptrdiff_t pitch;      /* the length of a block's lines, with padding */
    ptrdiff_t formed_pitch;
    ptrdiff_t combined;   /* windows that were added to each running sum */
    Prefetcher ahead;
    ptrdiff_t bytes_per_fetch, bytes_owed; /* of the next block */
} Blocks;

static void open_blocks(Blocks *blocks, const Dense *matrix, ptrdiff_t real_bytes,
                        ptrdiff_t vectors, Workspace *space) {
    Dense *lines = &blocks->lines;
    blocks->by_columns = is_column_major(matrix);
    *lines = blocks->by_columns ? transposed(matrix) : *matrix;
    lines->factors = NULL;
    blocks->reader = open_reader(lines, space);

    const Element real = real_bytes == sizeof(float) ? FLOAT32 : FLOAT64;
    blocks->is_plain = has_adjacent(lines, real) && !lines->column_shift && !lines->row_shift;

    /* Each of a tile's terms reads TILE_BYTES of formed values, in two sweeps for each bundle. */
    const ptrdiff_t stored_bytes = TILE_BYTES / real_bytes * element_bytes(matrix->element);
    blocks->bytes_per_fetch = 1 + stored_bytes / (2 * vectors / BUNDLE * FETCHES_PER_TERM);

    ptrdiff_t length = matrix->width;
    blocks->rows = blocks->most_lines = PASS_LINES;
    if (blocks->by_columns) {
        const ptrdiff_t fitting = COLUMN_BLOCK_BYTES / (1 + matrix->width * real_bytes);
        length = smaller(round_up(fitting + 1, COLUMN_BLOCK_UNIT), PASS_LENGTH);
        blocks->rows = length;
        blocks->most_lines = round_up(matrix->width, PASS_TILE);
    }
    /* An odd number of cache lines keeps the lines from falling on the same cache sets. */
    const ptrdiff_t cache_line = CACHE_LINE / real_bytes;
    blocks->pitch = round_up(round_up(length, PASS_TILE * LANES), 2 * cache_line) + cache_line;
    blocks->formed_pitch = blocks->is_plain ? smaller(blocks->pitch, PASS_LENGTH) : blocks->pitch;
}

INLINE Window block_at(const Blocks *blocks, ptrdiff_t row) {
    const Dense *lines = &blocks->lines;
    if (blocks->by_columns) return window_at(lines, 0, lines->rows, row, blocks->rows);
    return window_at(lines, row, blocks->rows, 0, lines->width);
}

/* The block from this row of the matrix on. The next is fetched evenly over both of its sweeps. */
static Window start_block(Blocks *blocks, ptrdiff_t row) {
    blocks->ahead = plan_window_prefetch(&blocks->lines, block_at(blocks, row + blocks->rows), 1);
    blocks->bytes_owed = 0;
    return block_at(blocks, row);
}

/* A part of the next block, fetched a little with each term. Bursts would hold up other loads. */
typedef struct {
    uintptr_t address;
    ptrdiff_t step;
} Trickle;

INLINE void fetch_next(Trickle *ahead) {
    UNROLLED for (int i = 0; i < FETCHES_PER_TERM; i++) {
        __builtin_prefetch((const void *)ahead->address, 0, 2);
        ahead->address += ahead->step;
    }
}

INLINE Trickle next_trickle(Blocks *blocks, ptrdiff_t terms) {
    const ptrdiff_t fetches = terms * FETCHES_PER_TERM;
    Prefetcher *ahead = &blocks->ahead;
    Trickle trickle = {(uintptr_t)blocks, 0};
    blocks->bytes_owed += fetches * blocks->bytes_per_fetch;
    if (blocks->bytes_owed <= 0 || !ahead->stretches) return trickle;
    const ptrdiff_t wanted = smaller(blocks->bytes_owed, fetches * CACHE_LINE);
    const ptrdiff_t bytes = smaller(wanted, ahead->stretch_bytes - ahead->offset);
    trickle.address = ahead->start + ahead->offset;
    trickle.step = blocks->bytes_per_fetch;
    if (bytes != fetches * trickle.step) trickle.step = (bytes + fetches - 1) / fetches;
    blocks->bytes_owed -= bytes;
    advance(ahead, bytes);
    return trickle;
}

/* The lines' last few values, which do not fill a tile, make a window of their own. */
INLINE Window window_within(Window block, ptrdiff_t line, ptrdiff_t place, ptrdiff_t tile_length) {
    ptrdiff_t length = smaller(PASS_LENGTH, block.column + block.columns - place);
    if (length > tile_length) length -= length % tile_length;
    return (Window){line, smaller(PASS_LINES, block.row + block.rows - line), place, length};
}

/* Past the block's end, it has no lines. */
INLINE Window next_window(Window block, Window window, ptrdiff_t tile_length) {
    const ptrdiff_t place = window.column + window.columns;
    if (place < block.column + block.columns)
        return window_within(block, window.row, place, tile_length);
    return window_within(block, window.row + PASS_LINES, block.column, tile_length);
}

/* The window where it lies in the matrix, if it is whole tiles and needs no forming; or NULL. */
INLINE const void *in_place(const Blocks *blocks, Window window, ptrdiff_t tile_length) {
    const Dense *lines = &blocks->lines;
    if (!blocks->is_plain || window.rows % PASS_TILE || window.columns % tile_length) return NULL;
    return lines->values + window.row * lines->row_stride + window.column * lines->column_stride;
}

INLINE void total_each_double(const Doubles sums[BUNDLE], double totals[BUNDLE]) {
    UNROLLED for (int k = 0; k < BUNDLE; k++) totals[k] = total_of_doubles(sums[k]);
}

/* Rough leading eigenpairs of a symmetric matrix: Householder's reduction to tridiagonal form in
   float32, then bisection and inverse iteration in float64. The caller checks and refines them. */

enum {
    SHIFT_VECTORS = 4, /* derived: independent divisions that hide the divider's latency */
    SHIFTS = SHIFT_VECTORS * HALF_LANES, /* eigenvalues that are found together */
    BISECTIONS = 34,        /* chosen: well past the precision of the reduction */
    INVERSE_ITERATIONS = 2, /* chosen: from a random start, one may not be enough */
    REFLECTED_VECTORS = SHIFTS / LANES,
    REFLECTED_TOGETHER = 4, /* derived: rows, whose sums hide the multiplier's latency */
};

/* Chosen: beside entries near 1, smaller squares count as zero, and smaller pivots as this. */
#define NEGLIGIBLE 1e-30

typedef struct {
    ptrdiff_t size, pitch;
    /* The lower triangle, with each LANES x LANES square on the diagonal in full. */
    float *matrix;
    /* Row i: the v of I - v v' that cleared row i. It takes the place of the matrix's next row. */
    float *reflectors;
    double *diagonal;
    double *beside; /* entry i lies between rows i - 1 and i */
} Reduction;

INLINE Floats *vector_at(const float *values) { return (Floats *)values; }

/* A -= u w' + w u', and image += A v, on the first rows, in one sweep. */
static void update_and_multiply(const Reduction *work, ptrdiff_t rows, const float *u,
                                const float *w, const float *v, float *image) {
    const ptrdiff_t pairs = (rows + 1) / 2;
    for (ptrdiff_t pair = 0; pair < pairs; pair++) {
        /* Each sweep starts with the rows that the last one left in the cache. */
        const ptrdiff_t row = 2 * (rows % 2 ? pair : pairs - 1 - pair);
        float *entries = work->matrix + row * work->pitch;
        const ptrdiff_t pitch = work->pitch;
        const ptrdiff_t square = row / LANES * LANES;
        const float u_of[2] = {u[row], u[row + 1]};
        const float w_of[2] = {w[row], w[row + 1]};
        const float v_of[2] = {v[row], v[row + 1]};
        Floats along[2] = {{0}};
        for (ptrdiff_t j = 0; j <= square; j += LANES) {
            const Floats us = *vector_at(u + j), ws = *vector_at(w + j), vs = *vector_at(v + j);
            Floats down = *vector_at(image + j);
            UNROLLED for (int k = 0; k < 2; k++) {
                Floats *at = vector_at(entries + k * pitch + j);
                const Floats updated = *at - ws * u_of[k] - us * w_of[k];
                *at = updated;
                along[k] += updated * vs;
                down += updated * v_of[k];
            }
            if (j < square) *vector_at(image + j) = down;
        }
        UNROLLED for (int k = 0; k < 2; k++) image[row + k] += lane_total(along[k]);
    }
}

static double dot_in_float64(const float *a, const float *b, ptrdiff_t count) {
    Doubles totals = {0};
    for (ptrdiff_t j = 0; j < count; j += HALF_LANES)
        totals += load_widened(a + j) * load_widened(b + j);
    return total_of_doubles(totals);
}

/* Clear the rows from the last to the first. Each step's update waits for the next one's sweep.
   Every vector is zero past its own row. */
static void tridiagonalize(const Reduction *work, float *w, float *image, const float *zeros) {
    const float *u = zeros;
    for (ptrdiff_t i = work->size - 1; i >= 0; i--) {
        const float *row = work->matrix + i * work->pitch;
        float *v = work->reflectors + i * work->pitch;
        work->diagonal[i] = row[i] - 2.0 * u[i] * w[i];
        if (i == 0) break;
        memset(v + i, 0, (smaller(i + 2 * LANES, work->pitch) - i) * sizeof(float));
        for (ptrdiff_t j = 0; j < i; j++) v[j] = row[j] - w[j] * u[i] - u[j] * w[i];
        const double squares = dot_in_float64(v, v, i);
        double scale = 0;
        if (squares > NEGLIGIBLE) {
            const double length = copysign(sqrt(squares), v[i - 1]);
            scale = 1 / sqrt(squares + length * v[i - 1]);
            work->beside[i] = -length;
            v[i - 1] = (float)(v[i - 1] + length);
        }
        for (ptrdiff_t j = 0; j < i; j++) v[j] = (float)(v[j] * scale);

        memset(image, 0, work->pitch * sizeof(float));
        update_and_multiply(work, i, u, w, v, image);
        const float half = (float)(dot_in_float64(v, image, i) / 2);
        for (ptrdiff_t j = 0; j < i; j++) w[j] = image[j] - half * v[j];
        w[i] = 0;
        u = v;
    }
}

/* The next pivot of T - shift, kept away from zero. */
INLINE Doubles next_pivot(const Reduction *work, ptrdiff_t i, Doubles shift, Doubles last) {
    const Doubles pivot = work->diagonal[i] - shift - work->beside[i] * work->beside[i] / last;
    const Longs is_tiny = (Longs)(pivot * pivot < NEGLIGIBLE * NEGLIGIBLE);
    const Doubles least = (Doubles){0} + NEGLIGIBLE;
    return choose(is_tiny, least, pivot);
}

/* SHIFTS eigenvalues, from the `first` largest on. T - shift has a negative pivot for each
   eigenvalue below the shift. */
static void bisect(const Reduction *work, ptrdiff_t first, Doubles shifts[SHIFT_VECTORS]) {
    double reach = 0;
    for (ptrdiff_t i = 0; i < work->size; i++) {
        double row = fabs(work->diagonal[i]) + fabs(work->beside[i]) + fabs(work->beside[i + 1]);
        if (row > reach) reach = row;
    }
    UNROLLED for (int k = 0; k < SHIFT_VECTORS; k++) shifts[k] = (Doubles){0};
    for (int round = 0; round < BISECTIONS; round++) {
        Doubles pivots[SHIFT_VECTORS];
        Longs above[SHIFT_VECTORS];
        UNROLLED for (int k = 0; k < SHIFT_VECTORS; k++) {
            pivots[k] = (Doubles){0} + 1;
            above[k] = (Longs){0} + work->size;
        }
        for (ptrdiff_t i = 0; i < work->size; i++) {
            /* A zero pivot makes the next one infinite, which counts rightly. */
            const double square = work->beside[i] * work->beside[i] + NEGLIGIBLE;
            UNROLLED for (int k = 0; k < SHIFT_VECTORS; k++) {
                pivots[k] = work->diagonal[i] - shifts[k] - square / pivots[k];
                above[k] += (Longs)(pivots[k] < 0);
            }
        }
        reach /= 2;
        for (int j = 0; j < SHIFTS; j++) {
            const int is_higher = above[j / HALF_LANES][j % HALF_LANES] > first + j;
            shifts[j / HALF_LANES][j % HALF_LANES] += is_higher ? reach : -reach;
        }
    }
}

/* Eigenvectors of T for HALF_LANES eigenvalues, one in each lane of z, with length 1. */
static void iterate_inverse(const Reduction *work, Doubles shift, uint64_t seed, Doubles *inverses,
                            Doubles *z) {
    const ptrdiff_t size = work->size;
    Doubles pivot = (Doubles){0} + 1;
    for (ptrdiff_t i = 0; i < size; i++) {
        pivot = next_pivot(work, i, shift, pivot);
        inverses[i] = 1 / pivot;
        for (int lane = 0; lane < HALF_LANES; lane++)
            z[i][lane] = (double)(scramble((seed + lane) * size + i) >> 40) - 0x1p23;
    }
    for (int round = 0; round < INVERSE_ITERATIONS; round++) {
        for (ptrdiff_t i = 1; i < size; i++) z[i] -= work->beside[i] * inverses[i - 1] * z[i - 1];
        Doubles later = {0}, squares = {0};
        for (ptrdiff_t i = size - 1; i >= 0; i--) {
            later = z[i] = (z[i] - work->beside[i + 1] * later) * inverses[i];
            squares += later * later;
        }
        for (int lane = 0; lane < HALF_LANES; lane++) squares[lane] = 1 / sqrt(squares[lane]);
        for (ptrdiff_t i = 0; i < size; i++) z[i] *= squares;
    }
}

/* Turn SHIFTS eigenvectors of T into those of the matrix. Row j holds entry j of each.
   One loop applies a reflector, and takes the next one's products with the result. */
static void reflect_back(const Reduction *work, Floats (*rows)[REFLECTED_VECTORS]) {
    Floats products[REFLECTED_VECTORS] = {{0}};
    const float *v = work->reflectors + work->pitch;
    for (ptrdiff_t i = 0; i < work->size; i++) {
        /* The last has no next, and any row will do in its place. */
        const float *next = work->reflectors + smaller(i + 1, work->size - 1) * work->pitch;
        Floats sums[REFLECTED_TOGETHER][REFLECTED_VECTORS] = {{{0}}};
        for (ptrdiff_t start = 0; start <= i; start += REFLECTED_TOGETHER) {
            UNROLLED for (int c = 0; c < REFLECTED_TOGETHER; c++) {
                const ptrdiff_t j = start + c;
                UNROLLED for (int k = 0; k < REFLECTED_VECTORS; k++) {
                    const Floats reflected = rows[j][k] - products[k] * v[j];
                    rows[j][k] = reflected;
                    sums[c][k] += reflected * next[j];
                }
            }
        }
        UNROLLED for (int k = 0; k < REFLECTED_VECTORS; k++)
            products[k] = (sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k]);
        v = next;
    }
}

/* Find the wanted eigenvalues, and say how many they are. */
static ptrdiff_t find_values(const Reduction *work, Wanted wanted, Doubles *values) {
    ptrdiff_t needed = isinf(wanted.total) ? wanted.count : PTRDIFF_MAX;
    double sum = 0;
    for (ptrdiff_t i = 0; i < smaller(needed, wanted.count); i++) {
        if (i % SHIFTS == 0) bisect(work, i, values + i / HALF_LANES);
        sum += values[i / HALF_LANES][i % HALF_LANES];
        if (sum > wanted.total) needed = smaller(needed, i + 1 + wanted.spare);
    }
    return needed <= wanted.count ? needed : 0;
}

static Status eigenpairs(const double *matrix, ptrdiff_t size, Wanted wanted, double *values,
                         double *vectors) {
    /* An odd number of vectors in a row keeps rows from falling on the same cache sets. */
    const ptrdiff_t pitch = round_up(size, 2 * LANES) + LANES;
    Workspace space = {0};
    Reduction work = {.size = size, .pitch = pitch};
    work.matrix = allocate(&space, (size + 1) * pitch, sizeof(float));
    work.diagonal = allocate(&space, size, sizeof(double));
    work.beside = allocate(&space, size + 1, sizeof(double));
    float *scratch = allocate(&space, 3 * pitch, sizeof(float));
    float *rows = allocate(&space, SHIFTS * pitch, sizeof(float));
    Doubles *z = allocate(&space, 2 * size, sizeof(Doubles));
    Doubles *all_shifts = allocate(&space, round_up(wanted.count, SHIFTS), sizeof(double));
    if (space.has_failed) return release(&space, NO_MEMORY);
    work.reflectors = work.matrix + pitch;
    for (ptrdiff_t i = 0; i < size; i++) {
        const ptrdiff_t end = smaller(size, round_up(i + 1, LANES));
        for (ptrdiff_t j = 0; j < end; j++)
            work.matrix[i * pitch + j] = (float)matrix[i * size + j];
    }
    tridiagonalize(&work, scratch, scratch + pitch, scratch + 2 * pitch);

    const ptrdiff_t count = find_values(&work, wanted, all_shifts);
    for (ptrdiff_t first = 0; first < count; first += SHIFTS) {
        const ptrdiff_t found = smaller(SHIFTS, count - first);
        const Doubles *shifts = all_shifts + first / HALF_LANES;
        for (ptrdiff_t k = 0; k < found; k++) {
            const int lane = k % HALF_LANES;
            if (lane == 0) iterate_inverse(&work, shifts[k / HALF_LANES], first + k, z + size, z);
            values[first + k] = shifts[k / HALF_LANES][lane];
            for (ptrdiff_t j = 0; j < size; j++) rows[j * SHIFTS + k] = (float)z[j][lane];
        }
        reflect_back(&work, (Floats(*)[REFLECTED_VECTORS])rows);
        for (ptrdiff_t k = 0; k < found; k++) {
            for (ptrdiff_t j = 0; j < size; j++)
                vectors[(first + k) * size + j] = rows[j * SHIFTS + k];
        }
    }
    return release(&space, DONE);
}

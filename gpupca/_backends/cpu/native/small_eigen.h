/* Every eigenpair of a small symmetric matrix, in float64: Householder's reduction to tridiagonal
   form, and the implicit QR algorithm with Wilkinson's shift. LAPACK is tuned for larger ones. */

enum { MOST_SWEEPS = 40 }; /* chosen: for one eigenvalue; two are usual */

/* Derived: half an ulp of the largest entry, which is scaled to 1. */
#define DECOUPLED 0x1p-53
/* Chosen: a row whose squares total less is clear already. */
#define CLEARED 1e-40

typedef struct {
    ptrdiff_t size, pitch;
    double *matrix;     /* in full; later the eigenvectors, as rows */
    double *reflectors; /* as in Reduction */
    double *diagonal, *beside;
} SmallReduction;

static double small_dot(const double *a, const double *b, ptrdiff_t count) {
    Doubles totals = {0};
    for (ptrdiff_t j = 0; j < count; j += HALF_LANES)
        totals += *doubles_at(a + j) * *doubles_at(b + j);
    return total_of_doubles(totals);
}

/* The same steps as tridiagonalize, on both triangles. */
static void reduce_small(const SmallReduction *work, double *w, double *image) {
    const ptrdiff_t pitch = work->pitch;
    const double *u = work->reflectors;
    for (ptrdiff_t i = work->size - 1; i >= 0; i--) {
        const double *row = work->matrix + i * pitch;
        double *v = work->reflectors + i * pitch;
        work->diagonal[i] = row[i] - 2 * u[i] * w[i];
        if (i == 0) break;
        for (ptrdiff_t j = 0; j < i; j++) v[j] = row[j] - w[j] * u[i] - u[j] * w[i];
        const double squares = small_dot(v, v, i);
        double scale = 0;
        if (squares > CLEARED) {
            const double length = copysign(sqrt(squares), v[i - 1]);
            scale = 1 / sqrt(squares + length * v[i - 1]);
            work->beside[i] = -length;
            v[i - 1] += length;
        }
        for (ptrdiff_t j = 0; j < i; j++) v[j] *= scale;

        for (ptrdiff_t j = 0; j < i; j += HALF_LANES) {
            const Doubles us = *doubles_at(u + j), ws = *doubles_at(w + j);
            Doubles down = {0};
            for (ptrdiff_t r = 0; r < i; r++) {
                Doubles *at = doubles_at(work->matrix + r * pitch + j);
                const Doubles updated = *at - ws * u[r] - us * w[r];
                down += updated * v[r];
                *at = updated;
            }
            *doubles_at(image + j) = down;
        }
        const double half = small_dot(v, image, i) / 2;
        for (ptrdiff_t j = 0; j < i; j++) w[j] = image[j] - half * v[j];
        w[i] = 0;
        u = v;
    }
}

/* Replace the matrix by the transposed product of the reflectors. */
static void multiply_reflectors(const SmallReduction *work) {
    const ptrdiff_t pitch = work->pitch;
    double *product = work->matrix;
    memset(product, 0, work->size * pitch * sizeof(double));
    for (ptrdiff_t i = 0; i < work->size; i++) {
        const double *v = work->reflectors + i * pitch;
        product[i * pitch + i] = 1;
        for (ptrdiff_t j = 0; j < i; j += HALF_LANES) {
            Doubles along = {0};
            for (ptrdiff_t r = 0; r < i; r++) along += *doubles_at(product + r * pitch + j) * v[r];
            for (ptrdiff_t r = 0; r < i; r++) *doubles_at(product + r * pitch + j) -= along * v[r];
        }
    }
    for (ptrdiff_t i = 0; i < work->size; i++) {
        for (ptrdiff_t j = 0; j < i; j++) {
            const double lower = product[i * pitch + j];
            product[i * pitch + j] = product[j * pitch + i];
            product[j * pitch + i] = lower;
        }
    }
}

/* One shifted QR step on the rows from `first` to `last`, by chasing a bulge down them. */
static void sweep(const SmallReduction *work, ptrdiff_t first, ptrdiff_t last) {
    double *d = work->diagonal, *e = work->beside;
    const double half_gap = (d[last - 1] - d[last]) / 2;
    const double root = copysign(sqrt(half_gap * half_gap + e[last] * e[last]), half_gap);
    double kept = d[first] - (d[last] - e[last] * e[last] / (half_gap + root));
    double bulge = e[first + 1];
    for (ptrdiff_t i = first; i < last; i++) {
        const double length = sqrt(kept * kept + bulge * bulge);
        const double cosine = length > 0 ? kept / length : 1;
        const double sine = length > 0 ? bulge / length : 0;
        if (i > first) e[i] = length;
        const double turned = (d[i + 1] - d[i]) * sine + 2 * cosine * e[i + 1];
        d[i] += sine * turned;
        d[i + 1] -= sine * turned;
        kept = e[i + 1] = cosine * turned - e[i + 1];
        if (i + 1 < last) {
            bulge = sine * e[i + 2];
            e[i + 2] *= cosine;
        }
        double *upper = work->matrix + i * work->pitch, *lower = upper + work->pitch;
        for (ptrdiff_t j = 0; j < work->size; j += HALF_LANES) {
            const Doubles a = *doubles_at(upper + j), b = *doubles_at(lower + j);
            *doubles_at(upper + j) = a * cosine + b * sine;
            *doubles_at(lower + j) = b * cosine - a * sine;
        }
    }
}

/* Whether the entry before this row's diagonal is lost in rounding. Between equal eigenvalues above
   1, no sweep could make it smaller. */
INLINE int is_decoupled(const SmallReduction *work, ptrdiff_t row) {
    const double neighbours = fabs(work->diagonal[row - 1]) + fabs(work->diagonal[row]);
    return fabs(work->beside[row]) <= DECOUPLED * (neighbours > 1 ? neighbours : 1);
}

static Status diagonalize(const SmallReduction *work) {
    for (ptrdiff_t last = work->size - 1; last > 0; last--) {
        for (int sweeps = 0; !is_decoupled(work, last); sweeps++) {
            if (sweeps == MOST_SWEEPS) return NOT_CONVERGED;
            ptrdiff_t first = last - 1;
            while (first > 0 && !is_decoupled(work, first)) first--;
            work->beside[first] = 0;
            sweep(work, first, last);
        }
    }
    return DONE;
}

/* `scratch` has room for two rows. */
static Status solve_small(const SmallReduction *work, double *scratch, const double *matrix,
                          double *values, double *vectors) {
    const ptrdiff_t size = work->size, pitch = work->pitch;
    memset(work->matrix, 0, size * pitch * sizeof(double));
    memset(work->reflectors, 0, size * pitch * sizeof(double));
    memset(work->beside, 0, size * sizeof(double));
    memset(scratch, 0, 2 * pitch * sizeof(double));
    double unit = 0; /* of a semidefinite matrix, the largest entry is on the diagonal */
    for (ptrdiff_t i = 0; i < size; i++) {
        if (matrix[i * size + i] > unit) unit = matrix[i * size + i];
    }
    if (unit == 0) unit = 1;
    for (ptrdiff_t i = 0; i < size; i++) {
        for (ptrdiff_t j = 0; j < size; j++)
            work->matrix[i * pitch + j] = matrix[i * size + j] / unit;
    }
    reduce_small(work, scratch, scratch + pitch);
    multiply_reflectors(work);
    const Status status = diagonalize(work);
    for (ptrdiff_t k = 0; k < size; k++) {
        ptrdiff_t largest = 0;
        for (ptrdiff_t i = 1; i < size; i++) {
            if (work->diagonal[i] > work->diagonal[largest]) largest = i;
        }
        values[k] = work->diagonal[largest] * unit;
        memcpy(vectors + k * size, work->matrix + largest * pitch, size * sizeof(double));
        work->diagonal[largest] = -INFINITY;
    }
    return status;
}

static Status small_eigh(const double *matrices, ptrdiff_t count, ptrdiff_t size, double *values,
                         double *vectors) {
    const ptrdiff_t pitch = round_up(size, 2 * HALF_LANES) + HALF_LANES;
    Workspace space = {0};
    SmallReduction work = {.size = size, .pitch = pitch};
    work.matrix = allocate(&space, size * pitch, sizeof(double));
    work.reflectors = allocate(&space, size * pitch, sizeof(double));
    work.diagonal = allocate(&space, size, sizeof(double));
    work.beside = allocate(&space, size, sizeof(double));
    double *scratch = allocate(&space, 2 * pitch, sizeof(double));
    Status status = space.has_failed ? NO_MEMORY : DONE;
    for (ptrdiff_t k = 0; k < count && status == DONE; k++) {
        const ptrdiff_t start = k * size * size;
        status = solve_small(&work, scratch, matrices + start, values + k * size, vectors + start);
    }
    return release(&space, status);
}

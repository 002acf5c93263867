/* Vector types of LANES 32-bit lanes, and the helpers that every kernel shares. */

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef double Doubles __attribute__((vector_size(4 * LANES)));
typedef int64_t Longs __attribute__((vector_size(4 * LANES)));
typedef float HalfFloats __attribute__((vector_size(2 * LANES)));
typedef float Four __attribute__((vector_size(16)));

enum { CACHE_LINE = 64, HALF_LANES = LANES / 2 };

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE ptrdiff_t round_up(ptrdiff_t count, ptrdiff_t unit) {
    return (count + unit - 1) / unit * unit;
}

INLINE Floats load_floats(const void *from) {
    Floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE Doubles *doubles_at(const double *values) { return (Doubles *)values; }

INLINE Doubles choose(Longs is_first, Doubles first, Doubles second) {
    return (Doubles)(((Longs)first & is_first) | ((Longs)second & ~is_first));
}

INLINE Four folded_to_four(Floats values) {
    Four fours[LANES / 4];
    memcpy(fours, &values, sizeof fours);
    UNROLLED for (int i = 1; i < LANES / 4; i++) fours[0] += fours[i];
    return fours[0];
}

INLINE float lane_total(Floats values) {
    const Four four = folded_to_four(values);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINE double total_of_doubles(Doubles values) {
    double total = 0;
    UNROLLED for (int lane = 0; lane < HALF_LANES; lane++) total += values[lane];
    return total;
}

INLINE float half_to_float(uint16_t half) {
    uint32_t bits = (uint32_t)(half & 0x7fff) << 13;
    float value;
    if ((half & 0x7c00) == 0) {
        value = (float)(half & 0x3ff) * 0x1p-24f;
    } else {
        int is_finite = (half & 0x7c00) != 0x7c00;
        bits = is_finite ? bits + ((127 - 15) << 23) : bits | 0x7f800000;
        memcpy(&value, &bits, sizeof value);
    }
    return half & 0x8000 ? -value : value;
}

/* The buffers of one kernel call, which are freed together. */
enum { MOST_BUFFERS = 12 };
typedef struct {
    void *buffers[MOST_BUFFERS];
    int count, has_failed;
} Workspace;

/* Zeros that start on a cache line. */
static void *allocate(Workspace *space, ptrdiff_t count, size_t bytes_each) {
    char *buffer = calloc((size_t)count + CACHE_LINE, bytes_each);
    if (!buffer) {
        space->has_failed = 1;
        return NULL;
    }
    space->buffers[space->count++] = buffer;
    return buffer + -(uintptr_t)buffer % CACHE_LINE;
}

static Status release(Workspace *space, Status status) {
    while (space->count) free(space->buffers[--space->count]);
    return status;
}

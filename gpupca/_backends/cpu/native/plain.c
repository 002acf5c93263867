/* The reference variant: each operation that the kernels need, lane by lane. */
#include "kernels.h"

#define KERNELS plain_kernels
#define LANES 4
#define GRAM_TILE_ROWS 4
#define PASS_TILE 3
/* With spare adders, so many rows of a tile of the Gram product use add_crossed_products. */
#define HAS_SPARE_ADDERS 0
#define CROSSED_ROWS 0
#define KEEP_IN_REGISTER(vector) (void)(vector)
#include "vectors.h"

#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

/* LANES adjacent values of 8 or 16 bits, each widened to a lane. */
#define DEFINE_LOAD(name, Stored, Result, widen)      \
    INLINE Result name(const char *from) {            \
        Stored stored[LANES];                         \
        Result result = {0};                          \
        memcpy(stored, from, sizeof stored);          \
        EACH_LANE result[lane] = widen(stored[lane]); \
        return result;                                \
    }
DEFINE_LOAD(load_int8, int8_t, Ints, (int32_t))
DEFINE_LOAD(load_uint8, uint8_t, Ints, (int32_t))
DEFINE_LOAD(load_int16, int16_t, Ints, (int32_t))
DEFINE_LOAD(load_uint16, uint16_t, Ints, (int32_t))
DEFINE_LOAD(load_float16, uint16_t, Floats, half_to_float)

INLINE Doubles load_widened(const float *from) { return (Doubles){from[0], from[1]}; }

/* Rounded toward zero. What is out of range, or NaN, gives an arbitrary value. */
INLINE Ints truncate_floats(Floats values) {
    Ints is_in_range = (values > -0x1p31f) & (values < 0x1p31f);
    return __builtin_convertvector((Floats)((Ints)values & is_in_range), Ints);
}

INLINE Ints larger_ints(Ints a, Ints b) { return (a & (a > b)) | (b & (a <= b)); }

/* The low 16 bits of one, and the high 16 bits of the other. */
INLINE Words join_halves(Words low, Words high) { return (low & 0xffff) | (high & 0xffff0000); }

/* The sum of the lanes of each. */
INLINE void total_each_float(const Floats four[4], float totals[4]) {
    UNROLLED for (int i = 0; i < 4; i++) totals[i] = lane_total(four[i]);
}

/* Each lane of a and b holds two int16. Both of their products are added to the total. */
INLINE Words add_pair_products(Words total, Words a, Words b) {
    Words first = (Words)((Ints)(a << 16) >> 16) * (Words)((Ints)(b << 16) >> 16);
    Words second = (Words)((Ints)a >> 16) * (Words)((Ints)b >> 16);
    return total + first + second;
}

/* add_pair_products of a0 + b1 and a1 + b0, which are added as pairs of int16. */
INLINE Words add_crossed_products(Words total, Words a0, Words a1, Words b0, Words b1) {
    const Words first = join_halves(a0 + b1, (a0 & 0xffff0000) + b1);
    const Words second = join_halves(a1 + b0, (a1 & 0xffff0000) + b0);
    return add_pair_products(total, first, second);
}

INLINE void transpose(Floats square[LANES]) {
    Floats before[LANES];
    memcpy(before, square, sizeof before);
    UNROLLED for (int row = 0; row < LANES; row++) {
        UNROLLED EACH_LANE square[row][lane] = before[lane][row];
    }
}

#include "variant.h"

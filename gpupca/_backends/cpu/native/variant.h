/* Every kernel, compiled with the operations of the file that includes this one. */

#include "read.h"

#include "csr.h"
#include "squares.h"

#include "gram_pack.h"

#include "gram.h"

#include "eigen.h"
#include "small_eigen.h"

#include "scatter.h"

#include "blocks.h"

#define REAL float
#define TYPED(name) name##_float
#include "csr_apply.h"
#include "dense_apply.h"
#undef REAL
#undef TYPED

#define REAL double
#define TYPED(name) name##_double
#include "csr_apply.h"
#include "dense_apply.h"
#undef REAL
#undef TYPED

/* The operands are volatile, so that the compiler can neither foresee nor drop the arithmetic. */
static double integer_peak(ptrdiff_t rounds) {
    volatile Words opaque = {0};
    Words left[GRAM_TILE_ROWS], totals[GRAM_TILE_ROWS][2] = {{{0}}};
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) left[i] = opaque;
    for (ptrdiff_t round = 0; round < rounds; round++) {
        UNROLLED for (int k = 0; k < 2; k++) {
            Words right = opaque;
            UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) {
#if TRADES_MULTIPLIES
                totals[i][k] = add_crossed_products(totals[i][k], left[i], left[i], right, right);
#else
                totals[i][k] = add_pair_products(totals[i][k], left[i], right);
#endif
            }
        }
    }
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) opaque = totals[i][0] + totals[i][1];
    const int per_lane = TRADES_MULTIPLIES ? 8 : 4; /* the multiplies and adds that it stands for */
    return (double)rounds * GRAM_TILE_ROWS * 2 * LANES * per_lane;
}

static double float_peak(ptrdiff_t rounds) {
    enum { CHAINS = 12 }; /* derived: enough to hide the latency of two multipliers */
    volatile Floats opaque = {0};
    Floats totals[CHAINS];
    Floats operand = opaque;
    UNROLLED for (int i = 0; i < CHAINS; i++) totals[i] = opaque;
    for (ptrdiff_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) totals[i] = totals[i] * operand + operand;
    }
    UNROLLED for (int i = 0; i < CHAINS; i++) opaque = totals[i];
    return (double)rounds * CHAINS * LANES * 2;
}

static double peak(int is_integer, ptrdiff_t rounds) {
    return is_integer ? integer_peak(rounds) : float_peak(rounds);
}

const Kernels KERNELS = {
    .gram = gram,
    .scatter = scatter,
    .apply_float = dense_apply_float,
    .apply_double = dense_apply_double,
    .squares = dense_squares,
    .csr_apply_float = csr_apply_float,
    .csr_apply_double = csr_apply_double,
    .csr_squares = csr_squares,
    .eigenpairs = eigenpairs,
    .small_eigh = small_eigh,
    .peak = peak,
};

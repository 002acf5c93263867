/* Every kernel, compiled with the operations of the file that includes this one. */

#include "windows.h"

#include "read_narrow.h"

#include "read_doubles.h"
#include "read_floats.h"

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
#include "project.h"
#undef REAL
#undef TYPED

#define REAL double
#define TYPED(name) name##_double
#include "csr_apply.h"
#include "dense_apply.h"
#include "project.h"
#undef REAL
#undef TYPED

/* The operands are volatile, so that the compiler can neither foresee nor drop the arithmetic. */
static double integer_peak(ptrdiff_t rounds) {
    const int is_crossed = HAS_SPARE_ADDERS;
    volatile Words opaque = {0};
    uint32_t left[2 * PANEL];
    TileSums totals = {{{0}}};
    UNROLLED for (int i = 0; i < 2 * PANEL; i++) left[i] = opaque[0];
    for (ptrdiff_t round = 0; round < rounds; round++) {
        const Words right[4] = {opaque, opaque, opaque, opaque};
        if (is_crossed) add_two_pairs(totals, left, right, 2, 1);
        else add_two_pairs(totals, left, right, 2, 0);
    }
    UNROLLED for (int i = 0; i < GRAM_TILE_ROWS; i++) opaque = totals[i][0] + totals[i][1];
    enum { PER_LANE = 8 }; /* derived: the multiplies and adds of two pairs */
    return (double)rounds * GRAM_TILE_ROWS * 2 * LANES * PER_LANE;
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
    .project_float = dense_project_float,
    .project_double = dense_project_double,
    .observe = observe,
    .squares = dense_squares,
    .csr_apply_float = csr_apply_float,
    .csr_apply_double = csr_apply_double,
    .csr_project_float = csr_project_float,
    .csr_project_double = csr_project_double,
    .csr_squares = csr_squares,
    .eigenpairs = eigenpairs,
    .small_eigh = small_eigh,
    .peak = peak,
};

/* What the kernels take and give. docs/kernels.md describes their methods. */
#ifndef GPUPCA_KERNELS_H
#define GPUPCA_KERNELS_H

#if !defined(__GNUC__) && !defined(__clang__)
#error "The kernels need the vector extensions of GCC or Clang. gpupca will use NumPy instead."
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels need a little-endian processor. gpupca will use NumPy instead."
#endif

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
/* For a loop that needs every register, and would lose some to a caller that inlined it. */
#define SEPARATE static __attribute__((noinline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)") /* or it would not wait for inlining */
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Chosen: the most vectors in one Krylov pass. As float32 they fill a cache line. */
enum { GROUP = 16 };

/* In the order of ELEMENTS in operands.py. Float32 holds those up to UINT16 exactly. */
typedef enum {
    FLOAT32, FLOAT16, BFLOAT16, BOOL, INT8, UINT8, INT16, UINT16,
    FLOAT64, INT32, UINT32, INT64, UINT64
} Element;

typedef enum { DONE, NO_MEMORY, BAD_INDPTR, BAD_INDEX, REPEATED_INDEX, NOT_CONVERGED } Status;

/* What is done to each value as it is read: a code or a NaN takes the fill, and then any finite
   value is kept within the bounds. The others stay not finite. See `_core/edits.py`. */
typedef struct {
    const double *codes;
    ptrdiff_t code_count;
    const double *fill;          /* for each column, or each row; NULL if there are no edits */
    const double *lower, *upper; /* both may be NULL */
    int by_rows;
} Edits;

/* The matrix B = (edited values - shift) * factors[:, None]. Strides are in bytes. */
typedef struct {
    const char *values;
    Element element;
    ptrdiff_t rows, width, row_stride, column_stride;
    const double *column_shift, *row_shift, *factors; /* each may be NULL */
    Edits edits;
} Dense;

/* The same for a CSR matrix, whose indices and indptr are not trusted. */
typedef struct {
    const void *values, *indices, *indptr;
    Element element;
    ptrdiff_t rows, width, entries, index_bytes, indptr_bytes;
    const double *column_shift, *factors; /* each may be NULL */
} Csr;

/* Every kernel adds to totals that start at zero. */
typedef struct {
    double *sums;    /* width */
    double *product; /* width x width */
    double *squares; /* width: the diagonal, without the rounding to int16 */
    double *steps;   /* width: the largest spacing of the grid that a column was rounded to */
} GramTotals;

typedef struct {
    ptrdiff_t count;       /* of the vectors: at most GROUP */
    const double *vectors; /* count x width */
    const double *center;  /* count */
    double *sums;          /* count */
    double *product;       /* count x width */
} Pass;

/* scores = B matrix - minus. All three are of floats, or all of doubles. */
typedef struct {
    ptrdiff_t count;
    const void *matrix; /* width x count */
    const void *minus;  /* count */
    void *scores;       /* rows x count */
} Projection;

/* Of each column's values that are not NaN, with the factors for weights. They start at zero. */
typedef struct {
    double *weight, *mean, *lowest, *highest, *gaps;
} Observed;

/* `count` eigenpairs. Or, if `total` is finite, those whose values add up to more and `spare`
   others, but none if that is more than `count`. */
typedef struct {
    ptrdiff_t count, spare;
    double total;
} Wanted;

typedef struct {
    Status (*gram)(const Dense *, int is_exact, uint64_t seed, const GramTotals *);
    /* Of `count` equal matrices, one below another, each with a row of `column_shift`. */
    Status (*scatter)(const Dense *, ptrdiff_t count, double *sums, double *product);
    Status (*apply_float)(const Dense *, const Pass *);
    Status (*apply_double)(const Dense *, const Pass *);
    Status (*project_float)(const Dense *, const Projection *);
    Status (*project_double)(const Dense *, const Projection *);
    Status (*observe)(const Dense *, const Observed *);
    Status (*squares)(const Dense *, double *sums, double *squares);
    Status (*csr_apply_float)(const Csr *, const Pass *);
    Status (*csr_apply_double)(const Csr *, const Pass *);
    Status (*csr_project_float)(const Csr *, const Projection *);
    Status (*csr_project_double)(const Csr *, const Projection *);
    Status (*csr_squares)(const Csr *, double *sums, double *squares);
    /* The largest of a size x size matrix with entries of at most 1. Vectors are rows. */
    Status (*eigenpairs)(const double *, ptrdiff_t size, Wanted, double *values, double *vectors);
    Status (*small_eigh)(const double *, ptrdiff_t count, ptrdiff_t size, double *values,
                         double *vectors);
    /* Arithmetic on registers alone, for benchmarks. It returns the operations done. */
    double (*peak)(int is_integer, ptrdiff_t rounds);
} Kernels;

extern const Kernels plain_kernels, avx2_kernels, avx512_kernels;

/* NULL if there is no such variant, or this processor cannot run it. */
const Kernels *find_kernels(const char *name);

INLINE ptrdiff_t element_bytes(Element element) {
    switch (element) {
    case BOOL: case INT8: case UINT8: return 1;
    case FLOAT16: case BFLOAT16: case INT16: case UINT16: return 2;
    case FLOAT32: case INT32: case UINT32: return 4;
    default: return 8;
    }
}

#endif

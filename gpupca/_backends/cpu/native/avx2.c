/* The variant for AVX2 with FMA and F16C. plain.c defines each operation. */
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define KERNELS avx2_kernels
#define LANES 8
#define GRAM_TILE_ROWS 4 /* derived: 8 totals and their operands fit in 16 registers */
#define PASS_TILE 3      /* derived: the same for 12 totals */
#define KEEP_IN_REGISTER(vector) __asm__("" : "+x"(vector)) /* or GCC loads it for each use */
#define HAS_SPARE_ADDERS 1
#define CROSSED_ROWS GRAM_TILE_ROWS /* derived: a direct product needs an add of its own too */
#include "vectors.h"

INLINE __m128i load_bytes(const char *from) { return _mm_loadl_epi64((const void *)from); }
INLINE __m128i load_shorts(const char *from) { return _mm_loadu_si128((const void *)from); }

INLINE Ints load_int8(const char *from) { return (Ints)_mm256_cvtepi8_epi32(load_bytes(from)); }
INLINE Ints load_uint8(const char *from) { return (Ints)_mm256_cvtepu8_epi32(load_bytes(from)); }
INLINE Ints load_int16(const char *from) { return (Ints)_mm256_cvtepi16_epi32(load_shorts(from)); }
INLINE Ints load_uint16(const char *from) { return (Ints)_mm256_cvtepu16_epi32(load_shorts(from)); }
INLINE Floats load_float16(const char *from) { return _mm256_cvtph_ps(load_shorts(from)); }
INLINE Doubles load_widened(const float *from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }

INLINE Ints truncate_floats(Floats values) { return (Ints)_mm256_cvttps_epi32(values); }

INLINE Ints larger_ints(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE Words join_halves(Words low, Words high) {
    return (Words)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
}

INLINE Words add_pair_products(Words total, Words a, Words b) {
    Words products;
    /* Given intrinsics, GCC regroups the sums and copies them between registers at every step. */
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(total), "=x"(products)
            : "x"(a), "x"(b));
    return total;
}

INLINE Words add_crossed_products(Words total, Words a0, Words a1, Words b0, Words b1) {
    Words first, second;
    /* All 16 registers are in use, and given intrinsics GCC would move a total to memory. */
    __asm__("vpaddw %6, %3, %1\n\tvpaddw %5, %4, %2\n\tvpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(total), "=&x"(first), "=x"(second)
            : "x"(a0), "x"(a1), "x"(b0), "x"(b1));
    return total;
}

INLINE void total_each_float(const Floats four[4], float totals[4]) {
    const Floats halves =
        _mm256_hadd_ps(_mm256_hadd_ps(four[0], four[1]), _mm256_hadd_ps(four[2], four[3]));
    _mm_storeu_ps(totals, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

INLINE void transpose(Floats square[LANES]) {
    Floats pairs[LANES], fours[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        fours[i] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
        fours[i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xee);
        fours[i + 2] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0x44);
        fours[i + 3] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

#include "variant.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif

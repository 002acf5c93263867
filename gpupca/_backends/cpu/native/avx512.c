/* The variant for AVX-512 with VNNI. plain.c defines each operation. */
#include "kernels.h"

#ifdef __x86_64__
#ifdef EMULATE_AVX512
#include "emulated_avx512.h"
#else
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512vl,avx512vnni,fma")
#endif
#endif

#define KERNELS avx512_kernels
#define LANES 16
#define GRAM_TILE_ROWS 8 /* derived: 16 totals and their operands fit in 32 registers */
#define PASS_TILE 6      /* derived: the same for 24 totals */
#define CROSSED_ROWS 6   /* measured: with more the adders hold it up, with fewer the multipliers */
#ifdef EMULATE_AVX512
#define HAS_SPARE_ADDERS 1
#define KEEP_IN_REGISTER(vector) (void)(vector)
#else
#define HAS_SPARE_ADDERS __builtin_cpu_is("amd") /* Intel's adds take a multiplier's turn */
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector)) /* or GCC copies it at every use */
#endif
#include "vectors.h"

INLINE __m128i load_bytes(const char *from) { return _mm_loadu_si128((const void *)from); }
INLINE __m256i load_shorts(const char *from) { return _mm256_loadu_si256((const void *)from); }

INLINE Ints load_int8(const char *from) { return (Ints)_mm512_cvtepi8_epi32(load_bytes(from)); }
INLINE Ints load_uint8(const char *from) { return (Ints)_mm512_cvtepu8_epi32(load_bytes(from)); }
INLINE Ints load_int16(const char *from) { return (Ints)_mm512_cvtepi16_epi32(load_shorts(from)); }
INLINE Ints load_uint16(const char *from) { return (Ints)_mm512_cvtepu16_epi32(load_shorts(from)); }
INLINE Floats load_float16(const char *from) { return _mm512_cvtph_ps(load_shorts(from)); }
INLINE Doubles load_widened(const float *from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }

INLINE Ints truncate_floats(Floats values) { return (Ints)_mm512_cvttps_epi32(values); }

INLINE Ints larger_ints(Ints a, Ints b) { return (a & (a > b)) | (b & (a <= b)); }

INLINE Words join_halves(Words low, Words high) { return (low & 0xffff) | (high & 0xffff0000); }

/* The first halves of a and b, interleaved, plus their second halves. */
INLINE Floats add_interleaved(Floats a, Floats b) {
    const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    const Ints high = low + LANES / 2;
    const Floats first = _mm512_permutex2var_ps(a, (__m512i)low, b);
    const Floats second = _mm512_permutex2var_ps(a, (__m512i)high, b);
    return first + second;
}

INLINE void total_each_float(const Floats four[4], float totals[4]) {
    const Floats mixed =
        add_interleaved(add_interleaved(four[0], four[2]), add_interleaved(four[1], four[3]));
    const Four folded = folded_to_four(mixed);
    memcpy(totals, &folded, sizeof folded);
}

INLINE Words add_pair_products(Words total, Words a, Words b) {
    total = (Words)_mm512_dpwssd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
    KEEP_IN_REGISTER(total);
    return total;
}

INLINE Words add_crossed_products(Words total, Words a0, Words a1, Words b0, Words b1) {
    const __m512i first = _mm512_add_epi16((__m512i)a0, (__m512i)b1);
    const __m512i second = _mm512_add_epi16((__m512i)a1, (__m512i)b0);
    return add_pair_products(total, (Words)first, (Words)second);
}

/* Four perfect shuffles of 16 rows transpose them. */
INLINE void transpose(Floats square[LANES]) {
    const Ints low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    const Ints high = low + LANES / 2;
    UNROLLED for (int round = 0; round < 4; round++) {
        Floats mixed[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            Floats other = square[i + LANES / 2];
            mixed[2 * i] = _mm512_permutex2var_ps(square[i], (__m512i)low, other);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(square[i], (__m512i)high, other);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
}

#include "variant.h"

#if defined(__clang__) && !defined(EMULATE_AVX512)
#pragma clang attribute pop
#endif
#endif

/* AVX-512 on an AVX2 processor, for tests: SIMDe, and the conversions that its 0.7.4 lacks. */
#include <immintrin.h>

#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/permutex2var.h>

#define __m512i simde__m512i
#define _mm512_add_epi16 simde_mm512_add_epi16
#define _mm512_dpwssd_epi32 simde_mm512_dpwssd_epi32
#define _mm512_permutex2var_ps simde_mm512_permutex2var_ps

/* Each lane converted as C converts it. */
#define CONVERTED(values, From, To, lanes)                                 \
    __builtin_convertvector(                                               \
        (From __attribute__((vector_size(lanes * sizeof(From)))))(values), \
        To __attribute__((vector_size(lanes * sizeof(To)))))

#define _mm512_cvtepi8_epi32(values) CONVERTED(values, int8_t, int32_t, 16)
#define _mm512_cvtepu8_epi32(values) CONVERTED(values, uint8_t, int32_t, 16)
#define _mm512_cvtepi16_epi32(values) CONVERTED(values, int16_t, int32_t, 16)
#define _mm512_cvtepu16_epi32(values) CONVERTED(values, uint16_t, int32_t, 16)
#define _mm512_cvttps_epi32(values) CONVERTED(values, float, int32_t, 16)
#define _mm512_cvtps_pd(values) CONVERTED(values, float, double, 8)
#define _mm512_cvtph_ps emulated_cvtph_ps

static inline simde__m512 emulated_cvtph_ps(__m256i halves) {
    union { __m256 parts[2]; simde__m512 whole; } result;
    result.parts[0] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 0));
    result.parts[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    return result.whole;
}

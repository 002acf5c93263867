/* Which variants this processor can run. */
#include "kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

static int has_avx2(void) {
    unsigned eax, ebx, ecx, edx;
    /* Older compilers' __builtin_cpu_supports does not know F16C. */
    int has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static int has_avx512(void) {
#ifdef EMULATE_AVX512
    return 1;
#else
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
}
#endif

const Kernels *find_kernels(const char *name) {
    if (strcmp(name, "plain") == 0) return &plain_kernels;
#ifdef __x86_64__
    /* Asked once, since a virtual machine takes microseconds over CPUID. */
    static int runs_avx2 = -1;
    if (runs_avx2 < 0) runs_avx2 = has_avx2();
    if (strcmp(name, "avx2") == 0 && runs_avx2) return &avx2_kernels;
    if (strcmp(name, "avx512") == 0 && runs_avx2 && has_avx512()) return &avx512_kernels;
#endif
    return NULL;
}

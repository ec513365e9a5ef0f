#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

/* The intrinsics that SIMDe 0.7 lacks, each as a loop over lanes. */
#define MODEL static __attribute__((unused))
typedef union {
    simde__m512i whole;
    simde__m512 real;
    int8_t bytes[64];
    int32_t words[16];
    float floats[16];
} model_lanes;

#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 model_widen
MODEL simde__m512i model_widen(__m128i from)
{
    model_lanes to;
    int8_t bytes[16];
    memcpy(bytes, &from, 16);
    for (int i = 0; i < 16; i++) to.words[i] = bytes[i];
    return to.whole;
}

#undef _mm512_srav_epi32
#undef _mm512_srai_epi32
#define _mm512_srav_epi32 model_shift
#define _mm512_srai_epi32(values, count) model_shift(values, _mm512_set1_epi32((int)(count)))
MODEL simde__m512i model_shift(simde__m512i values, simde__m512i counts)
{
    model_lanes a = {values}, b = {counts};
    for (int i = 0; i < 16; i++) a.words[i] >>= (uint32_t)b.words[i] > 31 ? 31 : b.words[i];
    return a.whole;
}

#undef _mm512_mask_cmplt_epi32_mask
#define _mm512_mask_cmplt_epi32_mask(mask, a, b) ((mask) & _mm512_cmpgt_epi32_mask(b, a))

#undef _mm512_maskz_loadu_epi8
#define _mm512_maskz_loadu_epi8 model_load_bytes
MODEL simde__m512i model_load_bytes(uint64_t mask, const void *from)
{
    model_lanes to;
    for (int i = 0; i < 64; i++) to.bytes[i] = mask >> i & 1 ? ((const int8_t *)from)[i] : 0;
    return to.whole;
}

#undef _mm512_mask_storeu_epi8
#define _mm512_mask_storeu_epi8 model_store_bytes
MODEL void model_store_bytes(void *to, uint64_t mask, simde__m512i values)
{
    const model_lanes from = {values};
    for (int i = 0; i < 64; i++) if (mask >> i & 1) ((int8_t *)to)[i] = from.bytes[i];
}

#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps model_store_floats
MODEL void model_store_floats(float *to, uint16_t mask, simde__m512 values)
{
    const model_lanes from = {.real = values};
    for (int i = 0; i < 16; i++) if (mask >> i & 1) to[i] = from.floats[i];
}

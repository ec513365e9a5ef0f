#include "neon_int8.c"

/* A lane sums four products of bytes. */
typedef int8x16_t neon_dot_values;
typedef neon_int8_bytes neon_dot_filter;

PLANISH_HOOK neon_dot_filter neon_dot_load_filter(const int8_t *from)
{
    const neon_dot_filter filter = {vld1q_s8(from), vld1q_s8(from + 16)};
    return filter;
}

PLANISH_HOOK int8x16_t neon_dot_broadcast(const int8_t *from)
{
    int32_t four;
    memcpy(&four, from, sizeof four);
    return vreinterpretq_s8_s32(vdupq_n_s32(four));
}

PLANISH_HOOK neon_int8_sums neon_dot_multiply_add(neon_int8_sums sums, int8x16_t values, neon_dot_filter filter)
{
    return neon_int8_pair(vdotq_s32(sums.low, values, filter.low), vdotq_s32(sums.high, values, filter.high));
}

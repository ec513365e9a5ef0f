#include "neon_int8.c"

/* A lane sums two products of bytes, each of which fits 16 bits. */
typedef int8x16_t neon_pairs_values, neon_pairs_filter;

PLANISH_HOOK int8x16_t neon_pairs_load_filter(const int8_t *from) { return vld1q_s8(from); }

PLANISH_HOOK int8x16_t neon_pairs_broadcast(const int8_t *from)
{
    int16_t pair;
    memcpy(&pair, from, sizeof pair);
    return vreinterpretq_s8_s16(vdupq_n_s16(pair));
}

PLANISH_HOOK neon_int8_sums neon_pairs_multiply_add(neon_int8_sums sums, int8x16_t values, int8x16_t filter)
{
    return neon_int8_pair(vpadalq_s16(sums.low, vmull_s8(vget_low_s8(values), vget_low_s8(filter))),
                          vpadalq_s16(sums.high, vmull_high_s8(values, filter)));
}

#include <stdint.h>

/* (value * multiplier + 2^30) >> 31, for a multiplier that is not negative. */
static inline int32_t planish_scale_q31(int32_t value, int32_t multiplier)
{
#ifdef __thumb2__
    return (int32_t)(((int64_t)value * multiplier + (INT32_C(1) << 30)) >> 31);
#else
    /* Without a long multiply, the compiler would call its library for all 64 bits. */
    const uint32_t low = (uint16_t)value, factor_low = (uint16_t)multiplier;
    const int32_t high = value >> 16, factor_high = multiplier >> 16;
    const int32_t cross = high * (int32_t)factor_low + (int32_t)(low * factor_low >> 16);
    const uint32_t rest = (low * (uint32_t)factor_high + (uint16_t)cross) >> 14;
    return (int32_t)(2 * (uint32_t)(high * factor_high + (cross >> 16)) + ((rest + 1) >> 1));
#endif
}

/* Requantizes sums to int8. A channel has three words: its bias, its multiplier, and as bytes its shift,
 * the zero point and the two bounds. */
static __attribute__((noinline)) void planish_finish_sums(
    int8_t *result, const int32_t *sums, const int32_t *channel, int32_t count)
{
    for (const int8_t *const end = result + count; result != end; channel += 3) {
        const int8_t *const bytes = (const int8_t *)(channel + 2);
        int32_t value = (int32_t)((uint32_t)*sums++ + (uint32_t)channel[0]);
        const int32_t shift = bytes[0];
        if (shift < 0) {
            if (value <= 0 && bytes[1] == bytes[2]) {
                *result++ = bytes[2];
                continue;
            }
            value = planish_scale_q31(value, channel[1]);
            value = (((value + (value >> 31)) >> ~shift) + 1) >> 1;
        } else {
            value = planish_scale_q31((int32_t)((uint32_t)value << shift), channel[1]);
            if (value > 255) value = 255;
            if (value < -255) value = -255;
        }
        value += bytes[1];
        *result++ = (int8_t)(value < bytes[2] ? bytes[2] : value > bytes[3] ? bytes[3] : value);
    }
}

#include "clamp.c"
#include "rescale.c"

/* Requantizes sums to int8. A channel has three words: its bias, its multiplier, and as bytes its shift,
 * the zero point and the two bounds. */
static __attribute__((noinline)) void planish_finish_sums(
    int8_t *result, const int32_t *sums, const int32_t *channels, int32_t count)
{
    for (int32_t i = 0; i < count; i++, channels += 3) {
        const int8_t *const bytes = (const int8_t *)(channels + 2);
        const int32_t sum = (int32_t)((uint32_t)sums[i] + (uint32_t)channels[0]), zero_point = bytes[1];
        const int32_t value = planish_rescale(sum, channels[1], bytes[0]);
        result[i] = (int8_t)(planish_clamp(value, bytes[2] - zero_point, bytes[3] - zero_point) + zero_point);
    }
}

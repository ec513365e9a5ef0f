#include <stdint.h>

/* start + the sum of values times weights, wrapping. */
static inline int32_t planish_dot_int8(int32_t start, const int8_t *values, const int8_t *weights, int32_t depth)
{
    uint32_t sum = (uint32_t)start;
    for (int32_t i = 0; i < depth; i++) {
        sum += (uint32_t)(values[i] * weights[i]);
    }
    return (int32_t)sum;
}

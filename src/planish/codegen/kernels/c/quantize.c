#include <stdint.h>

/* The whole number nearest to `steps`, within low..high. NaN gives 0. */
static inline int32_t planish_quantize(float steps, int32_t low, int32_t high, int ties_away)
{
    const float bounded = steps < (float)low ? (float)low : steps > (float)high ? (float)high : steps;
    const float number = bounded == bounded ? bounded : 0.0f;
    const int32_t whole = (int32_t)number;
    const float rest = number - (float)whole;
    const int tie_moves = ties_away | (whole & 1);
    return whole + ((rest > 0.5f) | ((rest == 0.5f) & tie_moves)) - ((rest < -0.5f) | ((rest == -0.5f) & tie_moves));
}

#include <math.h>

#include "carried.c"

/* The sigmoid of one row's input product and carried sum. */
static inline float planish_gate(const float *given, const float *weights, const float *bias, const float *state,
                                 int32_t row, int32_t size)
{
    return 1.0f / (1.0f + expf(-(given[row] + planish_carried(weights, bias, state, row, size))));
}

#include <math.h>

#include "carried.c"

static void planish_rnn_step(const float *given, const float *weights, const float *bias, const float *state,
                             float *next, int32_t size)
{
    for (int32_t i = 0; i < size; i++) {
        next[i] = tanhf(given[i] + planish_carried(weights, bias, state, i, size));
    }
}

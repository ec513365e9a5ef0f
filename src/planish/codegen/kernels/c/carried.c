#include <stdint.h>

/* One row of a recurrent layer's weights times its state, plus that row's bias. */
static inline float planish_carried(const float *weights, const float *bias, const float *state, int32_t row,
                                    int32_t size)
{
    float sum = bias[row];
    for (int32_t i = 0; i < size; i++) {
        sum += weights[row * size + i] * state[i];
    }
    return sum;
}

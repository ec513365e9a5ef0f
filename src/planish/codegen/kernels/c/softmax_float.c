#include <math.h>
#include <stdint.h>

static void planish_softmax_float(const float *input, float *output, int32_t depth, float beta, int logarithm)
{
    float top = input[0] * beta, sum = 0.0f;
    for (int32_t i = 1; i < depth; i++) {
        top = input[i] * beta > top ? input[i] * beta : top;
    }
    for (int32_t i = 0; i < depth; i++) {
        output[i] = expf(input[i] * beta - top);
        sum += output[i];
    }
    const float log_sum = logarithm ? logf(sum) : 0.0f;
    for (int32_t i = 0; i < depth; i++) {
        output[i] = logarithm ? input[i] * beta - top - log_sum : output[i] / sum;
    }
}

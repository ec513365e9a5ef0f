#include <stddef.h>

#include "gate.c"

/* With `gated`, which holds `size` floats, the reset gate scales the state; without, it scales the product. */
static void planish_gru_step(const float *given, const float *weights, const float *bias, const float *state,
                             float *next, int32_t size, float *gated)
{
    for (int32_t i = 0; gated != NULL && i < size; i++) {
        gated[i] = state[i] * planish_gate(given, weights, bias, state, size + i, size);
    }
    for (int32_t i = 0; i < size; i++) {
        const float update = planish_gate(given, weights, bias, state, i, size);
        float kept = planish_carried(weights, bias, gated != NULL ? gated : state, 2 * size + i, size);
        if (gated == NULL) {
            kept *= planish_gate(given, weights, bias, state, size + i, size);
        }
        next[i] = (1.0f - update) * tanhf(given[2 * size + i] + kept) + update * state[i];
    }
}

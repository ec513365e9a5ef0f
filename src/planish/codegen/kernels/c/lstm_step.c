#include "clamp_float.c"
#include "gate.c"

static void planish_lstm_step(const float *given, const float *weights, const float *bias, const float *state,
                              float *next, int32_t size, float *memory, float bound)
{
    for (int32_t i = 0; i < size; i++) {
        const float admitted = planish_gate(given, weights, bias, state, i, size);
        const float shown = planish_gate(given, weights, bias, state, size + i, size);
        const float kept = planish_gate(given, weights, bias, state, 2 * size + i, size);
        const float candidate = given[3 * size + i] + planish_carried(weights, bias, state, 3 * size + i, size);
        memory[i] = planish_clamp_float(kept * memory[i] + admitted * tanhf(candidate), -bound, bound);
        next[i] = shown * tanhf(memory[i]);
    }
}

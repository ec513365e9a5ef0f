#include <stdint.h>

#include "clamp.c"
#include "dot_int8.c"
#include "rescale.c"
#include "sigmoid16.c"

typedef struct {
    int32_t depth, size;
    /* A row for each gate and unit: gates are input, forget, candidate and output. */
    const int8_t *weights, *state_weights;
    /* For each row, what its two sums start from: the bias and the zero points' share. */
    const int32_t *starts;
    /* Pairs of multiplier and shift: each gate's two sums, then the kept memory, the admitted candidate
       and the new state. */
    const int32_t *scalings;
    const uint16_t *knots;
    int32_t memory_low, memory_high, memory_factor, memory_shift, state_zero_point;
} planish_lstm_int8;

static inline int32_t planish_lstm_scaled(int32_t value, const int32_t *scaling)
{
    return planish_clamp(planish_rescale(value, scaling[0], (int)scaling[1]), INT16_MIN, INT16_MAX);
}

/* One step of one sequence. `memory` is updated in place; `next` must not overlap `state`. */
static void planish_lstm_int8_step(const planish_lstm_int8 *layer, const int8_t *input, const int8_t *state,
                                   int8_t *next, int16_t *memory)
{
    const int32_t depth = layer->depth, size = layer->size, *const products = layer->scalings + 16;
    for (int32_t unit = 0; unit < size; unit++) {
        int32_t gates[4];
        for (int gate = 0; gate < 4; gate++) {
            const int32_t row = gate * size + unit, *const start = layer->starts + 2 * row;
            const int32_t given = planish_dot_int8(start[0], input, layer->weights + row * depth, depth);
            const int32_t carried = planish_dot_int8(start[1], state, layer->state_weights + row * size, size);
            const int32_t sum = planish_lstm_scaled(given, layer->scalings + 4 * gate) +
                                planish_lstm_scaled(carried, layer->scalings + 4 * gate + 2);
            gates[gate] = planish_sigmoid16(layer->knots, planish_clamp(sum, INT16_MIN, INT16_MAX), 3, 0, gate == 2);
        }
        const int32_t updated = planish_lstm_scaled(gates[1] * memory[unit], products) +
                                planish_lstm_scaled(gates[0] * gates[2], products + 2);
        memory[unit] = (int16_t)planish_clamp(updated, layer->memory_low, layer->memory_high);
        const int32_t squashed =
            planish_sigmoid16(layer->knots, memory[unit], layer->memory_factor, (int)layer->memory_shift, 1);
        const int32_t shown = planish_lstm_scaled(gates[3] * squashed, products + 4);
        next[unit] = (int8_t)planish_clamp(shown + layer->state_zero_point, -128, 127);
    }
}

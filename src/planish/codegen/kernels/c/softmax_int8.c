#include <stdint.h>

static inline int32_t planish_softmax_multiply(int32_t left, int32_t right)
{
    return (int32_t)(((int64_t)left * right + (INT32_C(1) << 30)) >> 31);
}

/* Softmax of one row, as `bits`-bit probabilities. `exponentials` holds, in Q31, the exponential of
   each distance below the maximum; it ends with the zero that all greater distances share. */
static void planish_softmax_int8(const int8_t *input, void *output, int32_t depth,
                                 const int32_t *exponentials, int32_t farthest, int bits)
{
    const int32_t levels = INT32_C(1) << bits;
    int32_t top = -128;
    uint32_t sum = 0;
    int headroom = 0;
    for (int32_t i = 0; i < depth; i++) {
        top = input[i] > top ? input[i] : top;
    }
    for (int32_t i = 0; i < depth; i++) {
        const int32_t distance = top - input[i];
        const uint32_t term = ((uint32_t)exponentials[distance < farthest ? distance : farthest] + 2048) >> 12;
        sum = sum > UINT32_MAX - term ? UINT32_MAX : sum + term;
    }
    while (sum >> 31 == 0) {
        sum <<= 1;
        headroom++;
    }
    /* The reciprocal of the sum, now in [1, 2), by three Newton steps in Q29. */
    const int32_t half = (int32_t)(sum >> 1);
    int32_t reciprocal = INT32_C(1515870810) + planish_softmax_multiply(half, INT32_C(-1010580540));
    for (int step = 0; step < 3; step++) {
        const int32_t error = (INT32_C(1) << 29) - planish_softmax_multiply(half, reciprocal);
        reciprocal += 4 * planish_softmax_multiply(reciprocal, error);
    }
    reciprocal = reciprocal >= INT32_C(1) << 30 ? INT32_MAX : 2 * reciprocal;
    const int shift = 12 - headroom + 31 - bits;
    for (int32_t i = 0; i < depth; i++) {
        const int32_t distance = top - input[i];
        const int32_t share = planish_softmax_multiply(reciprocal, exponentials[distance < farthest ? distance : farthest]);
        const int32_t level = shift > 31 ? 0 : ((share >> (shift - 1)) + 1) >> 1;
        const int32_t stored = (level < levels ? level : levels - 1) - levels / 2;
        if (bits == 8) {
            ((int8_t *)output)[i] = (int8_t)stored;
        } else {
            ((int16_t *)output)[i] = (int16_t)stored;
        }
    }
}

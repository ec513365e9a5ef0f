#include <stdint.h>

/* Appends two pixels' bytes, plus 128, as the two halves of words, and adds them to each pixel's total. */
static __attribute__((noinline)) uint32_t *planish_pair_bytes(
    uint32_t *slot, const int8_t *a, const int8_t *b, int32_t count, int32_t *totals)
{
    while (count > 0) {
        /* A half can hold the sum of 256 bytes. */
        const uint32_t *const end = slot + (count < 256 ? count : 256);
        uint32_t sum = 0;
        do {
            const uint32_t word = ((uint32_t)(uint8_t)*b++ << 16 | (uint8_t)*a++) ^ 0x800080u;
            *slot++ = word;
            sum += word;
        } while (slot != end);
        totals[0] += (int32_t)(sum & 0xffff);
        totals[1] += (int32_t)(sum >> 16);
        count -= 256;
    }
    return slot;
}

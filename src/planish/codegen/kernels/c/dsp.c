#include <stdint.h>

/* Instructions of the DSP extension. Older compilers' arm_acle.h lacks them, and none folds the rotation. */
#define PLANISH_INLINE static inline __attribute__((always_inline, unused))

typedef int16_t __attribute__((may_alias)) planish_half;

PLANISH_INLINE uint32_t planish_load(const void *address)
{
    uint32_t word;
    __builtin_memcpy(&word, address, 4);
    return word;
}

PLANISH_INLINE void planish_store(void *address, uint32_t word) { __builtin_memcpy(address, &word, 4); }

/* Bytes 0 and 2, or 1 and 3, as two signed halves. */
PLANISH_INLINE uint32_t planish_even(uint32_t bytes)
{
    __asm__("sxtb16 %0, %1" : "=r"(bytes) : "r"(bytes));
    return bytes;
}

PLANISH_INLINE uint32_t planish_odd(uint32_t bytes)
{
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(bytes) : "r"(bytes));
    return bytes;
}

/* Adds both signed halves to a sum. */
PLANISH_INLINE int32_t planish_add_halves(int32_t sum, uint32_t halves)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(halves), "r"(0x10001));
    return sum;
}

/* Adds the product of the two low halves, or of the two high halves, to a sum. */
PLANISH_INLINE int32_t planish_add_low(int32_t sum, uint32_t left, uint32_t right)
{
    __asm__("smlabb %0, %1, %2, %0" : "+r"(sum) : "r"(left), "r"(right));
    return sum;
}

PLANISH_INLINE int32_t planish_add_high(int32_t sum, uint32_t left, uint32_t right)
{
    __asm__("smlatt %0, %1, %2, %0" : "+r"(sum) : "r"(left), "r"(right));
    return sum;
}

/* The greater of each two signed bytes. */
PLANISH_INLINE uint32_t planish_max_bytes(uint32_t left, uint32_t right)
{
    uint32_t result;
    __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(result) : "r"(left), "r"(right) : "cc");
    return result;
}

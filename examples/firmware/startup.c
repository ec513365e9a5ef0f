/* What a vendor's start-up file does, and a console through semihosting. */
#include <stdint.h>
#include <string.h>

#include "startup.h"

extern char stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];

static void ask_debugger(int request, const void *argument)
{
    __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xAB"
                     : : "r"(request), "r"(argument) : "r0", "r1", "memory");
}

void print(const char *text) { ask_debugger(0x04, text); }

static void halt(int failed)
{
    for (;;) ask_debugger(0x18, (const void *)(failed ? 0x20023 : 0x20026));
}

void on_reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns the FPU on. */
    __asm__ volatile("dsb; isb");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    halt(main());
}

static void on_fault(void) { halt(1); }

__attribute__((section(".vectors"), used))
static void *const vectors[] = {stack_top, on_reset, on_fault, on_fault};

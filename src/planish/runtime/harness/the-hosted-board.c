/* The board under an operating system: this machine's, or Linux as qemu-aarch64 presents it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "the-board.h"

static FILE *request, *reply;
static uint64_t started;

void board_fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(1);
}

void board_open_files(void)
{
    request = fopen("request.bin", "rb");
    reply = fopen("reply.bin", "wb");
    if (!request || !reply) board_fail("the files of samples cannot be opened");
}

void board_read(void *data, size_t size)
{
    if (fread(data, 1, size, request) != size) board_fail("the samples cannot be read");
}

void board_write(const void *data, size_t size)
{
    if (fwrite(data, 1, size, reply) != size) board_fail("the results cannot be written");
}

#ifdef COUNT_INSTRUCTIONS
/* The emulator's plugin, the-counter.c, stores its count in this file just before each pread. */
static uint64_t now(void)
{
    static int file = -1;
    uint64_t count;
    if (file < 0) file = open("count.bin", O_RDWR | O_CREAT, 0600);
    if (pread(file, &count, sizeof count, 0) != sizeof count) board_fail("QEMU did not count instructions");
    return count;
}

static __attribute__((noinline)) uint64_t cost_of_loop(uint64_t turns)
{
    board_start();
    __asm__ volatile("1: subs %0, %0, #1\n\tb.ne 1b" : "+r"(turns) : : "cc");
    return board_stop();
}

void board_check_stopwatch(void)
{
    static volatile uint64_t turns = 1000;
    now();
    if (cost_of_loop(turns + 12345) - cost_of_loop(turns) != 2 * 12345)
        board_fail("this QEMU miscounts a loop of known length");
}
#else
static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

void board_check_stopwatch(void) {}
#endif

__attribute__((noinline)) void board_start(void) { started = now(); }

__attribute__((noinline)) uint64_t board_stop(void) { return now() - started; }

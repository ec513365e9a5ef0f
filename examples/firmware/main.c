/* Two networks that take turns in one arena. */
#include <stdint.h>

#include "fast.h"
#include "pictures.h"
#include "small.h"
#include "startup.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* Only state must survive between runs, and neither network has any. */
_Static_assert(FAST_STATE_BYTES == 0 && SMALL_STATE_BYTES == 0, "a network with state needs its own arena");
_Alignas(LARGER(FAST_ARENA_ALIGN, SMALL_ARENA_ALIGN))
static uint8_t arena[LARGER(FAST_ARENA_BYTES, SMALL_ARENA_BYTES)];

static int last_layer;

void feed_watchdog(int layer) { last_layer = layer; }

/* All scores share one scale, so the greatest integer is the greatest score. */
static int best(const int8_t *scores, int count)
{
    int found = 0;
    for (int i = 1; i < count; ++i)
        if (scores[i] > scores[found]) found = i;
    return found;
}

static void report(const char *label, int shape)
{
    print(label);
    print(shape_names[shape]);
}

int main(void)
{
    if (fast_selftest(arena) || small_selftest(arena) || last_layer != FAST_LAYER_COUNT - 1) return 1;
    print("Both self-tests passed.\n");

    fast_reset(arena);
    small_reset(arena);
    for (unsigned i = 0; i < sizeof pictures / sizeof *pictures; ++i) {
        report("drawn ", pictures[i].shape);

        fast_set_pixels(arena, pictures[i].pixels, PICTURE_SIDE);
        fast_run(arena);
        report(", fast ", best(fast_output0(arena), FAST_OUTPUT0_DIM1));

        small_set_pixels(arena, pictures[i].pixels, PICTURE_SIDE);
        small_run(arena);
        report(", small ", best(small_output0(arena), SMALL_OUTPUT0_DIM1));
        print("\n");
    }
    return 0;
}

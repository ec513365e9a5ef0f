/* Feeds 16 kHz 16-bit audio from stdin to a streaming network, a frame at a time. */
#include <stdint.h>
#include <stdio.h>

#include "detector.h"

enum { RATE = 16000, FRAME = DETECTOR_INPUT0_DIM1 };

/* The network's memory of earlier frames lives in the arena's first DETECTOR_STATE_BYTES. */
static _Alignas(DETECTOR_ARENA_ALIGN) uint8_t arena[DETECTOR_ARENA_BYTES];

int main(void)
{
    int16_t samples[FRAME];
    int heard = 0;

    detector_reset(arena); /* Once for each stream, and not for each frame. */
    for (long frames = 1; fread(samples, sizeof *samples, FRAME, stdin) == FRAME; ++frames) {
        float frame[FRAME], probability;
        for (int i = 0; i < FRAME; ++i) frame[i] = samples[i] / 32768.0f;
        detector_run_float(arena, frame, &probability);
        if (heard != (probability > 0.5f)) {
            heard = !heard;
            printf("%.2f s: the tone %s\n", (double)frames * FRAME / RATE, heard ? "starts" : "stops");
        }
    }
    return 0;
}

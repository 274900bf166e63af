/* A library for stacks.c. Builds with another INNER and FRAME_BYTES have other names and rules. */
#include "spin.h"

#ifndef INNER
#define INNER library_inner
#define FRAME_BYTES 256
#endif

void library_entry(void (*callee)(void));

FRAME static void INNER(void (*callee)(void))
{
    char frame[FRAME_BYTES];

    __asm__ volatile("" : : "r"(frame) : "memory");
    callee();
}

FRAME void library_entry(void (*callee)(void))
{
    INNER(callee);
}

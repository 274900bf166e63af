/*
 * inlined SECONDS [far]: spins in main > near_host > near_outer > near_inner > inlined_leaf > spin,
 * or in the same chain of "far" functions, whose code lies elsewhere. Only main, the hosts and the
 * leaf are not inlined.
 */
#include "spin.h"

#include <stdlib.h>

#define INLINED __attribute__((always_inline)) static inline
#define HOST(order) FRAME __attribute__((section(".text.sorted." #order))) static void

static volatile int calls;

FRAME static void inlined_leaf(double seconds)
{
    spin(seconds);
}

/* The instruction to which the leaf returns belongs to this one. */
INLINED void afterwards(void)
{
    calls++;
}

#define CHAIN(place, order)                    \
    INLINED void place##_inner(double seconds) \
    {                                          \
        inlined_leaf(seconds);                 \
    }                                          \
    INLINED void place##_outer(double seconds) \
    {                                          \
        place##_inner(seconds);                \
        afterwards();                          \
    }                                          \
    HOST(order) place##_host(double seconds)   \
    {                                          \
        place##_outer(seconds);                \
    }

CHAIN(near, 1)
CHAIN(far, 3)

/* The linker orders these sections by name. */
__asm__(".pushsection .text.sorted.2, \"ax\"; .skip 1 << 17; .popsection\n"
        ".pushsection .text.sorted.4, \"ax\"; .skip 1 << 17; .popsection");

FRAME int main(int argc, char **argv)
{
    (argc > 2 ? far_host : near_host)(argc > 1 ? strtod(argv[1], NULL) : 0.1);
    return 0;
}

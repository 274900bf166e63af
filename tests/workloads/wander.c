/* wander SECONDS: spins at the end of ever new paths of calls, so that few stacks repeat. */
#include "spin.h"

#include <stdlib.h>

#define DEPTH 40

static void go_left(unsigned long path, int depth);
static void go_right(unsigned long path, int depth);

FRAME static void wander_leaf(void)
{
    spin(0);
}

/* NOLINTBEGIN(misc-no-recursion) */
__attribute__((always_inline)) static inline void step(unsigned long path, int depth)
{
    if (!depth)
        wander_leaf();
    else if (path >> 63)
        go_left(path << 1, depth - 1);
    else
        go_right(path << 1, depth - 1);
}

FRAME static void go_left(unsigned long path, int depth)
{
    step(path, depth);
}

FRAME static void go_right(unsigned long path, int depth)
{
    step(path, depth);
}
/* NOLINTEND(misc-no-recursion) */

FRAME int main(int argc, char **argv)
{
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 600;

    for (unsigned long path = 1; thread_cpu_seconds() < seconds;) {
        path = path * 6364136223846793005UL + 1442695040888963407UL;
        step(path, DEPTH);
    }
    return 0;
}

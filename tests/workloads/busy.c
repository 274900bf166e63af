/* busy [SECONDS]: spins in main > busy_outer > busy_inner for that much CPU time, or 10 minutes. */
#include "spin.h"

#include <stdlib.h>

FRAME static void busy_inner(double seconds)
{
    spin(seconds);
}

FRAME static void busy_outer(double seconds)
{
    busy_inner(seconds);
}

FRAME int main(int argc, char **argv)
{
    busy_outer(argc > 1 ? strtod(argv[1], NULL) : 600);
    return 0;
}

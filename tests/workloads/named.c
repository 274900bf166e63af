/*
 * named [SECONDS]: spins in main > named_outer > HOT, where -DHOT=name makes builds that differ in
 * their names alone. With SECONDS "ask" it prints a line, and then spins for each number it reads.
 */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef HOT
#define HOT named_hot
#endif

const char named_data[] = "data that must not reach the store";

FRAME static void HOT(double seconds)
{
    spin(seconds);
}

FRAME static void named_outer(double seconds)
{
    HOT(seconds);
}

FRAME int main(int argc, char **argv)
{
    char line[32];

    if (argc < 2 || strcmp(argv[1], "ask") != 0) {
        named_outer(argc > 1 ? strtod(argv[1], NULL) : 0.1);
        return 0;
    }
    while (puts(named_data) >= 0 && fflush(stdout) == 0 && fgets(line, sizeof(line), stdin))
        named_outer(strtod(line, NULL));
    return 0;
}

/*
 * interrupted SECONDS: reads the clock in a tight loop, and prints the part of the time that was
 * taken from it in short interruptions. That is where the kernel's work on a sample shows.
 */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHORTEST_NS 500   /* well above one reading of the clock */
#define LONGEST_NS 100000 /* anything longer is another task, or the hypervisor */

static long long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

FRAME static double interrupted_part(long long length_ns)
{
    long long last = now_ns(), end = last + length_ns, taken = 0;

    while (last < end) {
        long long now = now_ns();

        if (now - last >= SHORTEST_NS && now - last <= LONGEST_NS)
            taken += now - last;
        last = now;
    }
    return (double)taken / (double)length_ns;
}

int main(int argc, char **argv)
{
    char stack[64 * 1024]; /* the worst case: the kernel finds as much stack as it may copy */

    if (argc != 2)
        return 2;
    memset(stack, 1, sizeof(stack));
    __asm__ volatile("" : : "r"(stack) : "memory");
    printf("%f\n", interrupted_part((long long)(strtod(argv[1], NULL) * 1e9)));
    return 0;
}

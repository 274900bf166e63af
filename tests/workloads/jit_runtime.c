/*
 * Runs code in anonymous memory, as a JIT compiler's would. It prints the address of a page that
 * has a small function at every 256th byte. For each line "INDEX SECONDS" that it reads, it spins
 * in that function and prints the address again. The test writes the perf map.
 */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE_BYTES 4096
#define FUNCTION_BYTES 256

#ifdef __aarch64__
/* again: subs x0, x0, 1; b.ne again; ret */
static const unsigned count_down[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#else
/* again: dec %rdi; jnz again; ret */
static const unsigned char count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#endif

int main(void)
{
    char *page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char line[64], *rest;

    if (page == MAP_FAILED)
        return 1;
    for (size_t at = 0; at < PAGE_BYTES; at += FUNCTION_BYTES)
        memcpy(page + at, count_down, sizeof(count_down));
    if (mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) < 0)
        return 1;
    while (printf("%p\n", page) > 0 && fflush(stdout) == 0 && fgets(line, sizeof(line), stdin)) {
        void (*function)(long) = (void (*)(long))(page + strtol(line, &rest, 10) * FUNCTION_BYTES);
        double end = thread_cpu_seconds() + strtod(rest, NULL);

        while (thread_cpu_seconds() < end)
            function(2000000);
    }
    return 0;
}
